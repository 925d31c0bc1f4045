"""Hypothesis strategies for matrices, and a comparison that shows the worst element."""

from fwmatrix._extras import require

require("hypothesis", "test")

from fwmatrix.testing._compare import assert_close  # noqa: E402
from fwmatrix.testing._strategies import (  # noqa: E402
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
    "chains",
    "invertible",
    "matrices",
    "orthogonal",
    "positive_definite",
    "shapes",
    "with_layout",
]
