"""The `fwmatrix` command: arguments in, a task called, lines out."""

from .program import main

__all__ = ["main"]
