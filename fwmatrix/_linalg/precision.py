"""What a condition number means for data of a given precision, and accurate residuals."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

EPS64 = 2.0**-52


def doubtful_from(eps: float) -> float:
    """The condition number that leaves a third of the digits."""
    return float(eps ** (-2 / 3))


def singular_from(eps: float) -> float:
    """The condition number at which errors of 16 eps, a short computation's, leave no digit."""
    return 1 / (16 * eps)


def residual(a: Array, x: Array, b: Array | float) -> Array:
    """b - a x, with about 20 more bits than the plain product keeps."""
    # Each column of a takes over the size of its row of x, so that small rows keep their bits too.
    fractions, powers = np.frexp(np.abs(x).max(-1, keepdims=True))
    a, x = np.ldexp(a, powers.mT) * (fractions.mT != 0), np.ldexp(x, -powers)
    # The heads are so short that their product is exact: 2 bits + log2(terms) <= 53.
    bits = (53 - a.shape[-1].bit_length()) // 2
    a_head, x_head = _head(a, -1, bits), _head(x, -2, bits)
    difference: Array = (b - a_head @ x_head) - (a_head @ (x - x_head) + (a - a_head) @ x)
    return difference


def _head(a: Array, axis: int, bits: int) -> Array:
    """`a` rounded to `bits` places below the largest element along `axis`."""
    shift = np.ldexp(1.5, np.frexp(np.abs(a).max(axis, keepdims=True))[1] + (52 - bits))
    head: Array = (a + shift) - shift
    return head
