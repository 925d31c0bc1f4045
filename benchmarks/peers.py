"""Peers are imported only when a row needs them, so that one that is missing costs only itself."""

from typing import Any

import fwmatrix


def torch() -> Any:
    import torch

    torch.set_num_threads(fwmatrix.get_num_threads())
    return torch
