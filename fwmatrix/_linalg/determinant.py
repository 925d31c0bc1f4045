"""The determinant: LAPACK's, made exact where that is cheap or where rounding would decide it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fwmatrix._linalg.operands import as_result, as_stack, epsilon, subject, warn, warn_if_doubtful
from fwmatrix._linalg.precision import Array, doubtful_from, singular_from
from fwmatrix._linalg.scaling import Scaled, by_largest
from fwmatrix._linalg.square import examine, screen

if TYPE_CHECKING:
    from fractions import Fraction

    from fwmatrix import Matrix

LARGEST_EXACT = 16  # the exact determinant takes n ** 4 products of long integers


@np.errstate(all="ignore")
def det(self: Matrix) -> Any:
    """The determinant: a float, or a vector for a stack.

    Whole numbers give a whole number. A matrix that `inv` refuses gives 0.0, or a warning.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2], [3, 4]]).det(), Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).det()
    (-2.0, 0.0)
    """
    a, eps = as_stack(self, "det", square=True), epsilon(self)
    fractions, powers = np.ones(len(a)), np.zeros(len(a), np.int64)
    if a.size:
        scaled = by_largest(a)
        fractions, powers = _by_lu(scaled)
        conditions, _ = screen(scaled.matrix)
        # With scales far apart, digits may be lost to the quick scaling and not to the matrix.
        misled = (conditions > 16 * a.shape[1]) & ~scaled.is_mild()
        for i in np.flatnonzero(misled | (conditions >= doubtful_from(eps))):
            fractions[i], powers[i], conditions[i] = _with_care(a[i], self.dtype, eps)
        warn_if_doubtful(self, conditions)
    values = np.ldexp(fractions, powers).astype(self.dtype)
    lost = np.isinf(values) | (values == 0) & (fractions != 0)
    if lost.any():
        i = lost.argmax()
        size = math.log10(abs(fractions[i])) + powers[i] * math.log10(2)
        warn(
            f"the determinant of {subject(self, i)}, about 1e{size:.0f} in size, "
            f"{'overflows' if size > 0 else 'underflows'} {self.dtype}; numpy.linalg.slogdet(A) "
            "gives its logarithm"
        )
    return as_result(self, values if self.ndim == 3 else values[0])


def _by_lu(scaled: Scaled) -> tuple[Array, Array]:
    """Each determinant of a stack as fraction * 2 ** power, which cannot overflow."""
    signs, logs = np.linalg.slogdet(scaled.matrix)
    powers = np.rint(np.where(signs == 0, 0, logs) / math.log(2)).astype(np.int64)
    fractions = signs * np.exp(logs - powers * math.log(2))
    # Every term of a determinant is a multiple of the product of each row's lowest bit, and of
    # each column's lowest in what is left. So the nearest such multiple is the best guess.
    mantissas, places = np.frexp(scaled.matrix)
    whole = (mantissas * 2.0**53).astype(np.int64)
    lowest = np.where(whole == 0, 2048, places - 54 + np.frexp(whole & -whole)[1])
    grains = []
    for axis in (1, 2):
        first = lowest.min(axis, keepdims=True)
        grains.append(first.sum((1, 2)) + (lowest - first).min(3 - axis).sum(1))
    bits = np.clip(powers - np.maximum(*grains), 0, 60)
    fractions = np.ldexp(np.rint(np.ldexp(fractions, bits)), -bits)
    return fractions, powers + scaled.rows.sum((1, 2)) + scaled.columns.sum((1, 2))


def _with_care(a: Array, dtype: Any, eps: float) -> tuple[float, int, float]:
    """Fraction, power and condition number. A zero that is certain has the condition number 1."""
    from fractions import Fraction  # slow to import

    condition, scaled, rows, columns = examine(a)
    if not (a.any(0).all() and a.any(1).all()):
        return 0, 0, 1
    if len(a) > LARGEST_EXACT or condition < doubtful_from(eps):
        fractions, powers = _by_lu(Scaled(*(part[None] for part in scaled)))
        sign = np.linalg.det(np.eye(len(a))[rows[np.argsort(columns)]])
        return sign * fractions[0], powers[0], condition
    value = _exactly([Fraction(x) for x in a.flat])
    # Whoever typed 0.1 meant the decimal, so a matrix that is singular as printed gives 0 too.
    if value == 0 or (
        condition >= singular_from(eps)
        and _exactly([Fraction(str(x)) for x in a.astype(dtype).flat]) == 0
    ):
        return 0, 0, 1
    power = value.numerator.bit_length() - value.denominator.bit_length()
    return float(value / Fraction(2) ** power), power, condition


def _exactly(elements: list[Fraction]) -> Fraction:
    """By the Faddeev-LeVerrier recurrence for the characteristic polynomial, in integers."""
    from fractions import Fraction

    n, unit = math.isqrt(len(elements)), math.lcm(*(x.denominator for x in elements))
    a = np.array([int(x * unit) for x in elements], object).reshape(n, n)
    product, coefficient = np.zeros((n, n), object), 1
    for k in range(1, n + 1):
        product = a @ product + coefficient * a
        coefficient = -product.trace() // k
    return Fraction(coefficient, (-unit) ** n)
