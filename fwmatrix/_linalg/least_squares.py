"""The methods that find the best fit."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg import gradients, normal_equations
from fwmatrix._linalg.operands import (
    as_columns,
    as_plain,
    as_result,
    as_sides,
    check_matrix,
    epsilon,
    has_faint_line,
    like_sides,
)
from fwmatrix._linalg.shortest import shortest_solution
from fwmatrix._linalg.spectrum import ranks_of
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import Array, check_cutoff, singular_from, subject, warn_if_doubtful
from fwmatrix._matrix.matrix import Matrix, asmatrix, differentiable, where

ROUNDING_BITS = 12
LARGEST_ROUNDING = 2.0**-7  # so that a column of ones is data beside any other


def lstsq(self: Matrix, b: Any, *, rcond: float | None = None) -> Any:
    """The x that minimises the norm of A * x - b; the shortest, if several do.

    The rank is that of `rank()`, less any direction in which x would keep no digit. With `rcond`,
    singular values up to that share of the largest count as zero instead, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [1, 1], [1, 2]]).lstsq([6, 0, 0]).tolist()
    [5.0, -3.0]
    """
    check_matrix(self, "lstsq")
    given = asmatrix(b)
    if self.ndim > 3 or given.ndim > 3:
        as_columns(self, given)  # whose error has the user's shapes
        return as_one_stack(lstsq, self, given, rcond=rcond)
    return like_sides(_fitted_columns(self, given, rcond), given)


@differentiable(gradients.lstsq)
def _fitted_columns(matrix: Matrix, b: Matrix, rcond: float | None) -> Any:
    a = as_plain(matrix, "lstsq")
    return as_result(_best_fit(matrix, a, as_sides(a, b), rcond), max(matrix.dtype, b.dtype))


@differentiable(gradients.pinv)
def pinv(self: Matrix, *, rcond: float | None = None) -> Any:
    """The pseudo-inverse: A.pinv() * b is A.lstsq(b), and `rcond` means the same."""
    if isinstance(self, Matrix) and self.ndim > 3:
        return as_one_stack(pinv, self, rcond=rcond)
    return as_result(_best_fit(self, as_plain(self, "pinv"), None, rcond), self.dtype)


def _best_fit(matrix: Matrix, a: Matrix, b: Matrix | None, rcond: float | None) -> Any:
    """A⁺ b, or A⁺ itself if b is None, where a is the matrix in float64."""
    if rcond is not None:
        inverse = Matrix.from_numpy(np.linalg.pinv(np.asarray(a), check_cutoff(rcond, "rcond")))
        return inverse if b is None else inverse * b
    eps = epsilon(matrix)
    if has_faint_line(a, eps**0.5, LARGEST_ROUNDING):
        _refuse_rounding_error(a, eps)
    if a.size and (b is None or (b.size and b.shape[:-2] == a.shape[:-2])):
        x = normal_equations.solve(a, b, eps)
        if x is not None:
            return x
    if a.ndim == 2 and (b is None or b.ndim == 2):
        solutions, condition = shortest_solution(a, b, eps, singular_from(eps))
        warn_if_doubtful(matrix, [condition])
        return solutions
    (length,) = np.broadcast_shapes(a.shape[:-2], () if b is None else b.shape[:-2])
    solutions = np.empty((length, a.shape[-1], a.shape[-2] if b is None else b.shape[-1]))
    conditions = [1.0] * length
    for i in range(length):
        sides = None if b is None else _sheet(b, i)
        solutions[i], conditions[i] = shortest_solution(
            _sheet(a, i), sides, eps, singular_from(eps)
        )
    warn_if_doubtful(matrix, conditions)
    return solutions


def _sheet(stack: Matrix, place: int) -> Any:
    return stack[place % len(stack)] if stack.ndim == 3 else stack


def _refuse_rounding_error(a: Matrix, eps: float) -> None:
    """Scaling would fit a column of rounding error as data in small units, if it adds to the rank.
    A row can do the same, where rows are not in surplus."""
    for name, axis in [("column", -2), ("row", -1)][: 1 + (a.shape[-2] <= a.shape[-1])]:
        suspects = _looks_like_rounding(np.asarray(a), axis, eps)
        if not suspects.any():
            continue
        for k in np.flatnonzero(ranks_of(where(suspects, 0, a), eps) != ranks_of(a, eps)):
            line = (suspects[k] if a.ndim == 3 else suspects).argmax()
            raise LinAlgError(
                f"in {subject(a, k)}, {name} {line} looks like nothing but rounding error, and "
                f"would be fitted as data; rcond={eps**0.5:.0e} counts it as zero. If it is data, "
                "give it in larger units"
            )


def _looks_like_rounding(a: Array, axis: int, eps: float) -> Array:
    """Of each line along the axis. What is left of a difference of near numbers is tiny, and has
    few bits. So has a small whole number in other units, but not in a constant line, or beside
    computed ones. Centring leaves a constant, whose bits a later scaling may have filled."""
    sizes = np.abs(a).max(axis, keepdims=True)
    shares = sizes / np.maximum(sizes.max((-2, -1), keepdims=True), 1e-300)
    is_tiny = (sizes > 0) & (sizes < LARGEST_ROUNDING) & (shares < eps**0.5)
    units = np.ldexp(a, ROUNDING_BITS - np.frexp(sizes)[1])
    is_short = (units == np.rint(units)).all(axis, keepdims=True)
    is_constant = (a == a.take([0], axis)).all(axis, keepdims=True) & (a.shape[axis] > 2)
    is_computed = (np.ldexp(np.frexp(a)[0], ROUNDING_BITS) % 1).any((-2, -1), keepdims=True)
    is_faint = is_constant & (shares < 256 * eps)
    suspects: Array = is_tiny & np.where(is_short, is_constant | is_computed, is_faint)
    return suspects
