"""The short path for least squares: the inverse of AᵀA, or of AAᵀ if A is wide.

That squares the condition number, so it is taken only where the square is modest. Refinement with
accurate residuals then wins the digits back. Operands are plain float64, and may be stacks.
"""

from fwmatrix._linalg import screening
from fwmatrix._linalg.verdicts import doubtful_from
from fwmatrix._matrix.matrix import Matrix

ONE_STEP_BELOW = 1e5  # each step multiplies the error by the Gram matrix's condition times eps
TWO_STEPS_BELOW = 1e8


def has_full_rank(a: Matrix, eps: float) -> bool:
    """Whether that is beyond doubt."""
    if a.shape[-2] == a.shape[-1]:
        return screening.judge(a).worst < doubtful_from(eps)
    return screening.judge(_gram(a)).worst < _limit(eps)


def has_condition_below(a: Matrix, limit: float) -> bool:
    """Whether it is beyond doubt that one matrix's singular values, unscaled, differ by less."""
    m, n = a.shape
    screened = screening.judge(a if m == n else _gram(a))
    bound = min(m, n) * screened.worst * screened.spread
    return bound < (limit if m == n else min(limit, 1e6) ** 2)


def solve(a: Matrix, b: Matrix | None, eps: float) -> Matrix | None:
    """A⁺ b, or A⁺ itself if b is None; or None if there is any doubt."""
    m, n = a.shape[-2:]
    if m == n:
        screened = screening.solve(a, b)
        return screened.x if screened.worst < doubtful_from(eps) else None
    screened = screening.solve(_gram(a), refine=False)
    if screened.worst >= _limit(eps):
        return None
    inverse, steps = screened.x, 1 + (screened.worst >= ONE_STEP_BELOW)
    if b is None:
        tall = a if m > n else a.T
        x = inverse * tall.T
        for _ in range(steps):  # Newton's
            x += (Matrix.identity(min(m, n)) - x * tall) * x
        return x if m > n else x.T

    x = step = inverse * (a.T * b) if m > n else a.T * (inverse * b)
    for _ in range(steps):
        left = screening.residual(a, x, b)
        step = inverse * -screening.residual(a.T, left) if m > n else a.T * (inverse * left)
        x += step
    # An element that is still moving, or that is near underflow, may be a true zero.
    return x if (abs(x) - 2.0**20 * abs(step)).min() > 1e-200 else None


def _gram(a: Matrix) -> Matrix:
    return a.T * a if a.shape[-2] > a.shape[-1] else a * a.T


def _limit(eps: float) -> float:
    return min(TWO_STEPS_BELOW, (doubtful_from(eps) / 16) ** 2)
