"""The `fwmatrix` command: arguments in, a task called, lines out."""

from .cli import main

__all__ = ["main"]
