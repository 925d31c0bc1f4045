"""Checks of values and of gradients, and Hypothesis strategies for matrices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fwmatrix._extras import require
from fwmatrix.testing._compare import assert_close
from fwmatrix.testing._gradient import assert_gradient

if TYPE_CHECKING:
    from fwmatrix.testing._strategies import (
        LAYOUTS,
        chains,
        invertible,
        matrices,
        orthogonal,
        positive_definite,
        shapes,
        with_layout,
    )

__all__ = [
    "LAYOUTS",
    "assert_close",
    "assert_gradient",
    "chains",
    "invertible",
    "matrices",
    "orthogonal",
    "positive_definite",
    "shapes",
    "with_layout",
]


def __getattr__(name: str) -> Any:
    """Only the strategies need Hypothesis."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("hypothesis", "test")
    return getattr(import_module(f"{__name__}._strategies"), name)


def __dir__() -> list[str]:
    return __all__
