"""The one training loop, with its losses, optimisers, checkpoints and processes."""

from .model import Model

__all__ = ["Model"]
