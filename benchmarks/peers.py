"""Peers are imported only when a row needs them, so that one that is missing costs only itself."""

from typing import Any

import fwmatrix


def torch() -> Any:
    import torch

    torch.set_num_threads(fwmatrix.get_num_threads())
    return torch


def jax() -> Any:
    """In float64, which is not its default."""
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax
