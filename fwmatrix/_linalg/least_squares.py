"""The methods that find the best fit."""

from typing import Any

import numpy as np

from fwmatrix._linalg import normal_equations
from fwmatrix._linalg.operands import as_plain, as_result, as_sides, epsilon, like_sides
from fwmatrix._linalg.shortest import shortest_solution
from fwmatrix._linalg.verdicts import check_cutoff, warn, warn_if_doubtful
from fwmatrix._matrix.matrix import Matrix, asmatrix

ROUNDING_BITS = 12


def lstsq(self: Matrix, b: Any, *, rcond: float | None = None) -> Any:
    """The x that minimises the norm of A * x - b; the shortest, if several do.

    The rank is that of `rank()`. With `rcond`, singular values up to that share of the largest
    count as zero instead, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [1, 1], [1, 2]]).lstsq([6, 0, 0]).tolist()
    [5.0, -3.0]
    """
    a, given = as_plain(self, "lstsq"), asmatrix(b)
    x = _best_fit(self, a, as_sides(a, given), rcond)
    return like_sides(as_result(x, max(self.dtype, given.dtype)), given)


def pinv(self: Matrix, *, rcond: float | None = None) -> Any:
    """The pseudo-inverse: A.pinv() * b is A.lstsq(b), and `rcond` means the same."""
    return as_result(_best_fit(self, as_plain(self, "pinv"), None, rcond), self.dtype)


def _best_fit(matrix: Matrix, a: Matrix, b: Matrix | None, rcond: float | None) -> Any:
    """A⁺ b, or A⁺ itself if b is None, where a is the matrix in float64."""
    if rcond is not None:
        inverse = Matrix.from_numpy(np.linalg.pinv(np.asarray(a), check_cutoff(rcond, "rcond")))
        return inverse if b is None else inverse * b
    eps = epsilon(matrix)
    if a.size and abs(a).max(-2).min() < eps**0.5:
        _warn_of_rounding(np.asarray(a), eps)
    if a.size and (b is None or (b.size and b.shape[:-2] == a.shape[:-2])):
        x = normal_equations.solve(a, b, eps)
        if x is not None:
            return x
    if a.ndim == 2 and (b is None or b.ndim == 2):
        solutions, condition = shortest_solution(a, b, eps)
        warn_if_doubtful(matrix, [condition])
        return solutions
    (length,) = np.broadcast_shapes(a.shape[:-2], () if b is None else b.shape[:-2])
    solutions = np.empty((length, a.shape[-1], a.shape[-2] if b is None else b.shape[-1]))
    conditions = [1.0] * length
    for i in range(length):
        sides = None if b is None else _sheet(b, i)
        solutions[i], conditions[i] = shortest_solution(_sheet(a, i), sides, eps)
    warn_if_doubtful(matrix, conditions)
    return solutions


def _sheet(stack: Matrix, place: int) -> Any:
    return stack[place % len(stack)] if stack.ndim == 3 else stack


def _warn_of_rounding(a: Any, eps: float) -> None:
    """What is left of a difference of near numbers is tiny, and has only a few bits. So has a
    small whole number in other units, but not in a constant column, or beside computed ones."""
    sizes = np.abs(a).max(-2, keepdims=True)
    is_tiny = (sizes > 0) & (sizes < eps**0.5 * np.minimum(sizes.max(-1, keepdims=True), 1))
    units = np.ldexp(a, ROUNDING_BITS - np.frexp(sizes)[1])
    is_short = (units == np.rint(units)).all(-2, keepdims=True)
    is_constant = (a == a[..., :1, :]).all(-2, keepdims=True) & (a.shape[-2] > 2)
    is_computed = (np.ldexp(np.frexp(a)[0], ROUNDING_BITS) % 1).any((-2, -1), keepdims=True)
    suspects = np.argwhere(is_tiny & is_short & (is_constant | is_computed))
    if len(suspects):
        warn(
            f"column {suspects[0, -1]} looks like nothing but rounding error, yet is fitted as "
            f"data in small units; rcond={eps**0.5:.0e} would count it as zero"
        )
