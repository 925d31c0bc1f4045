"""The determinant of a doubtful matrix: exact where that is cheap, or where it is zero."""

import math
from typing import Any

import numpy as np

from fwmatrix._linalg import screening
from fwmatrix._linalg.careful import examine
from fwmatrix._linalg.verdicts import Array, doubtful_from, singular_from

LARGEST_EXACT = 16  # the exact determinant takes n ** 4 products of long integers
# Sums of 2 ** 15 products of their residues are exact in float64. That all four divide a
# determinant that is not zero, of a matrix that is also singular to rounding, is left to chance.
PRIMES = (524287, 524269, 524261, 524257)


@np.errstate(all="ignore")
def with_care(a: Array, dtype: Any) -> tuple[float, float, float]:
    """Fraction, power and condition number. A zero that is certain has the condition number 1."""
    from fractions import Fraction  # slow to import

    eps = float(np.finfo(dtype).eps)
    condition, scaled, rows, columns = examine(a)
    if condition >= singular_from(eps) and all(_is_singular_modulo(a, p) for p in PRIMES):
        return 0, 0, 1
    if len(a) > LARGEST_EXACT or condition < doubtful_from(eps):
        _, fraction, power = screening.judge(scaled.matrix).columns()[:, 0]
        sign = np.linalg.det(np.eye(len(a))[rows[np.argsort(columns)]])
        return sign * fraction, power + scaled.rows.sum() + scaled.columns.sum(), condition
    # Whoever typed 0.1 meant the decimal, so a matrix that is singular as printed gives 0 too.
    printed = [Fraction(str(x)) for x in a.astype(dtype).flat]
    if condition >= singular_from(eps) and _exactly(printed) == 0:
        return 0, 0, 1
    value = _exactly([Fraction(x) for x in a.flat])
    power = value.numerator.bit_length() - value.denominator.bit_length()
    return float(value / Fraction(2) ** power), power, condition


def _is_singular_modulo(a: Array, prime: int) -> bool:
    """Every float is a whole number times a power of two, and so has a residue."""
    fractions, powers = np.frexp(a)
    of_powers = np.array([pow(2, e, prime) for e in range(powers.max() - powers.min() + 1)])
    wholes = (fractions * 2.0**53).astype(np.int64)
    lu = (wholes % prime * of_powers[powers - powers.min()] % prime).astype(np.float64)
    for k in range(len(lu)):  # Crout's order, in which each step is two products with a vector
        lu[k:, k] = (lu[k:, k] - lu[k:, :k] @ lu[:k, k]) % prime
        pivot = k + lu[k:, k].argmax()
        if lu[pivot, k] == 0:
            return True
        lu[[k, pivot]] = lu[[pivot, k]]
        row = (lu[k, k + 1 :] - lu[k, :k] @ lu[:k, k + 1 :]) % prime
        lu[k, k + 1 :] = row * pow(int(lu[k, k]), -1, prime) % prime
    return False


def _exactly(elements: list[Any]) -> Any:
    """Of fractions, by the Faddeev-LeVerrier recurrence for the characteristic polynomial."""
    n, unit = math.isqrt(len(elements)), math.lcm(*(x.denominator for x in elements))
    a = np.array([int(x * unit) for x in elements], object).reshape(n, n)
    product, coefficient = np.zeros((n, n), object), 1
    for k in range(1, n + 1):
        product = a @ product + coefficient * a
        coefficient = -product.trace() // k
    return type(elements[0])(coefficient, (-unit) ** n)
