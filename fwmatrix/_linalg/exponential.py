"""The matrix exponential, by scaling and squaring. It has the gradient of its steps."""

import math
from typing import Any

from fwmatrix._linalg import screening
from fwmatrix._linalg.operands import as_result, check_finite, check_matrix
from fwmatrix._matrix.matrix import Matrix, asmatrix, detach, where

DEGREE = 13  # of Padé's approximant p(x) / p(-x), whose coefficients follow
PADE = [math.comb(DEGREE, k) / math.perm(2 * DEGREE, k) for k in range(DEGREE + 1)]
REACH = 4.25  # the size of matrix up to which it is exact to float64 (Al-Mohy and Higham, 2009)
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
    a = asmatrix(self, "float64")
    second = a * a
    fourth = second * second
    sixth = fourth * second
    # The roots of the powers' norms can be far below the norm, and each needless halving costs a bit.
    sizes = _norms(fourth).power(1 / 4).maximum(_norms(sixth).power(1 / 6))
    if sizes.max() < 1e40:
        halvings = _halvings(sizes)
        step = Matrix([0.25]).power(halvings)
        powers = (
            second.hadamard(step),
            fourth.hadamard(step.power(2)),
            sixth.hadamard(step.power(3)),
        )
        even, odd = _pade(a.hadamard(step.sqrt()), *powers)
        below = even - odd
    if not (sizes.max() < 1e40 and screening.judge(below).worst < MILD_CONDITION):
        halvings = _halvings(_norms(a / len(a[0])), math.log2(len(a[0])))
        a = a.hadamard(Matrix([0.5]).power(halvings))
        even, odd = _pade(a, a**2, a**4, a**6)
        below = even - odd
    x = below.solve(even + odd)
    for done in range(int(halvings.max())):
        x = x * x if done < halvings.min() else where(halvings > done, x * x, x)
    return as_result(x, self.dtype)


def _norms(a: Matrix) -> Matrix:
    return abs(detach(a)).sum(-2, keepdims=True).max(-1, keepdims=True)


def _halvings(sizes: Matrix, extra: float = 0) -> Matrix:
    return (sizes.log() / math.log(2) + (extra - math.log2(REACH))).ceil().maximum(0)


def _pade(a: Matrix, second: Matrix, fourth: Matrix, sixth: Matrix) -> tuple[Matrix, Matrix]:
    """The even and the odd part of p(A)."""
    identity = Matrix.identity(a.shape[-1])

    def polynomial(c: list[float]) -> Matrix:
        high = c[6] * sixth + c[5] * fourth + c[4] * second
        return sixth * high + c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity

    return polynomial(PADE[0::2]), a * polynomial(PADE[1::2])
