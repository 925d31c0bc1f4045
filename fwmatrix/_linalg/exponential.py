"""The matrix exponential, by scaling and squaring. It has the gradient of its steps."""

import math
from typing import Any, NamedTuple

from fwmatrix._linalg import screening
from fwmatrix._linalg.operands import as_result, check_finite, check_matrix
from fwmatrix._matrix.matrix import Matrix, asmatrix, detach, where


class Pade(NamedTuple):
    """The approximant p(x) / p(-x) of the exponential."""

    coefficients: list[float]  # of p
    reach: float  # the size of matrix up to which it is exact to the dtype (Al-Mohy and Higham)

    @staticmethod
    def of_degree(degree: int, reach: float) -> "Pade":
        terms = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
        return Pade(terms, reach)


BY_ITEMSIZE = {4: Pade.of_degree(7, 3.0), 8: Pade.of_degree(13, 4.25)}
MILD_CONDITION = 1e4  # of p(-A); a higher one shows that A's powers hid its size


def expm(self: Matrix) -> Any:
    """The matrix exponential, I + A + A² / 2 + ...; `exp` is element by element.

    >>> from fwmatrix import Matrix
    >>> Matrix([[0, 2], [0, 0]]).expm().tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    check_matrix(self, "expm", True)
    check_finite(self)
    if self.size == 0:
        return self.copy()
    a, pade = asmatrix(self, "float64"), BY_ITEMSIZE[self.dtype.itemsize]
    # The roots of its powers' norms can be far below its norm, and a needless halving costs a bit.
    powers = _even_powers(a)
    sizes = _norms(powers[1]).power(1 / 4).maximum(_norms(powers[2]).power(1 / 6))
    halvings = _halvings(sizes.minimum(1e40), pade)
    even, odd = _parts(a, powers, Matrix([0.5]).power(halvings), pade)
    is_hidden = not sizes.max() < 1e40 or a.norm() > 16 * a.shape[-1] * max(sizes.min(), 1)
    if is_hidden and not (
        sizes.max() < 1e40 and screening.judge(even - odd).worst < MILD_CONDITION
    ):
        halvings = _halvings(_norms(a / 2**30), pade, 30)
        a = a.hadamard(Matrix([0.5]).power(halvings))
        even, odd = _parts(a, _even_powers(a), Matrix([1]), pade)
    x = (even - odd).solve(even + odd)
    fewest = halvings.min()
    for done in range(int(halvings.max())):
        x = x * x if done < fewest else where(halvings > done, x * x, x)
    return as_result(x, self.dtype)


def _even_powers(a: Matrix) -> list[Matrix]:
    second = a * a
    fourth = second * second
    return [second, fourth, fourth * second]


def _norms(a: Matrix) -> Matrix:
    return abs(detach(a)).sum(-2, keepdims=True).max(-1, keepdims=True)


def _halvings(sizes: Matrix, pade: Pade, done: int = 0) -> Matrix:
    return (sizes.log() / math.log(2) + (done - math.log2(pade.reach))).ceil().maximum(0)


def _parts(a: Matrix, powers: list[Matrix], step: Matrix, pade: Pade) -> tuple[Matrix, Matrix]:
    """The even and the odd part of p(step A), given A's even powers."""
    second, fourth, sixth = (x.hadamard(step.power(2 * k)) for k, x in enumerate(powers, 1))
    identity = Matrix.identity(a.shape[-1])

    def polynomial(c: list[float]) -> Matrix:
        low = c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity
        return low if len(c) == 4 else sixth * (c[6] * sixth + c[5] * fourth + c[4] * second) + low

    return polynomial(pade.coefficients[::2]), a.hadamard(step) * polynomial(
        pade.coefficients[1::2]
    )
