"""The matrix exponential, by scaling and squaring. It has the gradient of its steps."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.operands import as_result, check_finite, check_matrix
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import EPS64, singular_from, subject, warn_if_doubtful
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
HALF = Matrix([0.5])
PLAIN_SQUARINGS = 6  # each can double the error of an element that is near 1


def expm(self: Matrix) -> Any:
    """The matrix exponential, I + A + A² / 2 + ...; `exp` is element by element.

    >>> from fwmatrix import Matrix
    >>> Matrix([[0, 2], [0, 0]]).expm().tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    check_matrix(self, "expm", True)
    if self.ndim > 3:
        return as_one_stack(expm, self)
    check_finite(self)
    if self.size == 0:
        return self.copy()
    a, pade = asmatrix(self, "float64"), BY_ITEMSIZE[self.dtype.itemsize]
    identity, powers = Matrix.identity(a.shape[-1]), _even_powers(a)
    # The roots of its powers' norms can be well below its norm, and save halvings. Where they are
    # far below it, they hide a size at which p(-A) is ill-conditioned, and the norm decides.
    sizes = _norms(powers[1]).power(1 / 4).maximum(_norms(powers[2]).power(1 / 6))
    halvings, slack = _halvings(sizes, pade), 16 * a.shape[-1]
    if sizes.max() < 1e40 and a.norm() <= slack * max(sizes.min(), 1):
        even, odd = _parts(a, [identity, *powers], HALF.power(halvings), pade)
    else:
        norms = detach(a).norm(axis=(-2, -1), keepdims=True)
        is_plain = (sizes < 1e40) & (norms <= slack * sizes.maximum(1))
        halvings = where(is_plain, halvings, _halvings(_norms(a / 2**30), pade, 30))
        small = a.hadamard(HALF.power(halvings))
        even, odd = _parts(small, [identity, *_even_powers(small)], Matrix([1]), pade)
    fewest, most = halvings.min(), int(halvings.max())
    y = (even - odd).solve(odd + odd)  # the approximant, less I
    x = _square_near_identity(a, y, halvings) if most > PLAIN_SQUARINGS else y + identity
    for left in reversed(range(min(most, PLAIN_SQUARINGS))):
        x = x * x if left < fewest else where(halvings > left, x * x, x)
    return as_result(x, self.dtype)


def _square_near_identity(matrix: Matrix, y: Matrix, halvings: Matrix) -> Matrix:
    """Takes I + y through all but the plain squarings.

    A slow rate beside a fast one would be lost in a sum with 1. So X is held as S + y, where the
    diagonal S keeps each 1 until its element of X has halved, and X² is S + S y + y S + y².
    """
    identity = Matrix.identity(y.shape[-1])
    ones, sizes = identity, abs(detach(matrix)).T
    conditions = np.zeros(halvings.size)
    for left in reversed(range(PLAIN_SQUARINGS, int(halvings.max()))):
        is_due, kept = halvings > left, ones.sum(-1, keepdims=True)
        y = where(is_due, y * y + y.hadamard(kept + kept.T), y)
        given_up = where(is_due & (y < -0.5), ones, 0)
        y, ones = y + given_up, ones - given_up
        # Relative errors of eps in A move the trace of X = exp(t A) by up to eps t sum |A' ∘ X|.
        # That is watched at each step, since errors can grow until they wipe X out.
        x = abs(detach(y) + ones)
        moves = x.divide(x.max((-2, -1), keepdims=True)).hadamard(sizes) * 2.0**-left
        conditions = np.fmax(conditions, 2**PLAIN_SQUARINGS * np.ravel(moves.sum((-2, -1))))
    if conditions.max() >= singular_from(EPS64):
        raise LinAlgError(
            f"the exponential of {subject(matrix, conditions.argmax())} would be rounding error: "
            "it hangs on a small difference between large elements"
        )
    warn_if_doubtful(matrix, conditions)
    return y + ones


def _even_powers(a: Matrix) -> list[Matrix]:
    second = a * a
    fourth = second * second
    return [second, fourth, fourth * second]


def _norms(a: Matrix) -> Matrix:
    return abs(detach(a)).sum(-2, keepdims=True).max(-1, keepdims=True)


def _halvings(sizes: Matrix, pade: Pade, done: int = 0) -> Matrix:
    return (sizes.log() / math.log(2) + (done - math.log2(pade.reach))).ceil().maximum(0)


def _parts(a: Matrix, powers: list[Matrix], step: Matrix, pade: Pade) -> tuple[Matrix, Matrix]:
    """The even and the odd part of p(step A), given A's even powers from I to the sixth."""
    identity, second, fourth, sixth = powers
    square = step.hadamard(step)
    second, fourth = second.hadamard(square), fourth.hadamard(square.hadamard(square))
    sixth = sixth.hadamard(square.hadamard(square).hadamard(square))

    def polynomial(c: list[float]) -> Matrix:
        low = c[3] * sixth + c[2] * fourth + c[1] * second + c[0] * identity
        return low if len(c) == 4 else sixth * (c[6] * sixth + c[5] * fourth + c[4] * second) + low

    even, odd = polynomial(pade.coefficients[::2]), polynomial(pade.coefficients[1::2])
    return even, a.hadamard(step) * odd
