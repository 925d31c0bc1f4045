"""The methods that solve equations, or count their solutions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.basis import null_vectors
from fwmatrix._linalg.least_squares import shortest_solution
from fwmatrix._linalg.operands import (
    as_result,
    as_stack,
    check_range,
    epsilon,
    finite,
    from_stack,
    subject,
    warn,
    warn_if_doubtful,
)
from fwmatrix._linalg.precision import Array, doubtful_from, singular_from
from fwmatrix._linalg.spectrum import spectrum_of
from fwmatrix._linalg.square import conditions_of, solve_stack

if TYPE_CHECKING:
    from fwmatrix import Matrix


@np.errstate(all="ignore")
def inv(self: Matrix) -> Any:
    """The inverse. A singular matrix raises LinAlgError; one that is only badly scaled does not.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2], [3, 4]]).inv().tolist()
    [[-2.0, 1.0], [1.5, -0.5]]
    """
    a = as_stack(self, "inv", square=True)
    x, conditions = solve_stack(a, np.broadcast_to(np.eye(a.shape[1]), a.shape), epsilon(self))
    _check_regular(self, conditions, "it has no inverse; A.pinv() is the pseudo-inverse")
    return from_stack(self, x)


@np.errstate(all="ignore")
def solve(self: Matrix, b: Any) -> Any:
    """The x for which A * x == b, where b is a vector or has a right side in each column.

    >>> from fwmatrix import Matrix
    >>> Matrix([[2, 1], [1, 3]]).solve([4, 7]).tolist()
    [1.0, 2.0]
    """
    given = type(self)(b)
    a, sides = _pair(self, as_stack(self, "solve", square=True), given)
    x, conditions = solve_stack(a, sides, epsilon(self))
    _check_regular(
        self, conditions, "there is no solution or there are many; A.lstsq(b) finds the best fit"
    )
    return _solution(self, given, x)


@np.errstate(all="ignore")
def lstsq(self: Matrix, b: Any, *, rcond: float | None = None) -> Any:
    """The x that minimises the norm of A * x - b; the shortest, if several do.

    The rank is that of `rank()`. With `rcond`, singular values up to that share of the largest
    count as zero instead, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [1, 1], [1, 2]]).lstsq([6, 0, 0]).tolist()
    [5.0, -3.0]
    """
    given = type(self)(b)
    a, sides = _pair(self, as_stack(self, "lstsq"), given)
    if rcond is not None:
        return _solution(self, given, np.linalg.pinv(a, _cutoff(rcond, "rcond")) @ sides)
    x, conditions = np.empty((len(a), a.shape[2], sides.shape[2])), np.empty(len(a))
    for i in range(len(a)):
        x[i], conditions[i] = shortest_solution(a[i], sides[i], epsilon(self))
    warn_if_doubtful(self, conditions)
    return _solution(self, given, x)


@np.errstate(all="ignore")
def pinv(self: Matrix, *, rcond: float | None = None) -> Any:
    """The pseudo-inverse: A.pinv() * b is A.lstsq(b), and `rcond` means the same."""
    a = as_stack(self, "pinv")
    if rcond is not None:
        return from_stack(self, np.linalg.pinv(a, _cutoff(rcond, "rcond")))
    x, conditions = np.empty(a.mT.shape), np.empty(len(a))
    for i in range(len(a)):
        x[i], conditions[i] = shortest_solution(a[i], None, epsilon(self))
    warn_if_doubtful(self, conditions)
    return from_stack(self, x)


@np.errstate(all="ignore")
def rank(self: Matrix, *, tol: float | None = None, rtol: float | None = None) -> Any:
    """The number of independent rows, whatever their scales: an int, or a list for a stack.

    With `tol` or `rtol`, it is the number of singular values above `tol`, or above that share of
    the largest, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).rank(), Matrix.diag([1, 1e-20]).rank()
    (2, 2)
    """
    a = as_stack(self.reshape(1, self.size) if self.ndim == 1 else self, "rank")
    if tol is not None and rtol is not None:
        raise ValueError("give tol or rtol, not both")
    if tol is not None:
        ranks = (np.linalg.svdvals(a) > _cutoff(tol, "tol")).sum(1)
    elif rtol is not None:
        values = np.linalg.svdvals(a)
        ranks = (values > _cutoff(rtol, "rtol") * values[:, :1]).sum(1)
    else:
        ranks = ranks_of(a, epsilon(self))
    return (ranks if self.ndim == 3 else ranks[0]).tolist()


@np.errstate(all="ignore")
def null_space(self: Matrix, *, rcond: float | None = None) -> Any:
    """Orthonormal columns that span the solutions of A * x == 0. `rcond` is as in `lstsq`.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [2, 0]]).null_space().tolist()
    [[0.0], [1.0]]
    """
    if self.ndim == 3:
        raise LinAlgError("null_space takes one matrix, since a stack's may differ in dimension")
    a, eps = as_stack(self, "null_space")[0], epsilon(self)
    m, n = a.shape
    if rcond is not None:
        _, values, vh = np.linalg.svd(a, full_matrices=m < n)
        return as_result(self, vh[(values > _cutoff(rcond, "rcond") * values[:1]).sum() :].T)
    if a.size == 0:
        return as_result(self, np.eye(n))
    if m == n and (condition := conditions_of(a[None], eps)[0]) < singular_from(eps):
        if condition >= doubtful_from(eps):
            warn(
                f"the null space is empty, but the matrix is nearly singular (condition number "
                f"{condition:.1e} after scaling); rcond= says how small a singular value is zero"
            )
        return as_result(self, np.zeros((n, 0)))
    return as_result(self, null_vectors(spectrum_of(a, eps)))


def ranks_of(a: Array, eps: float) -> Array:
    count, m, n = a.shape
    ranks = np.full(count, min(m, n))
    unsettled = conditions_of(a, eps) >= singular_from(eps) if m == n else ranks > 0
    for i in np.flatnonzero(unsettled):
        ranks[i] = spectrum_of(a[i], eps).rank
    return ranks


def _cutoff(value: float, name: str) -> float:
    if not value >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")
    return value


def _pair(matrix: Matrix, a: Array, b: Matrix) -> tuple[Array, Array]:
    """The matrices and their right sides, as stacks of one length."""
    sides = finite(np.asarray(b, np.float64), "b")
    sides = sides[None, :, None] if b.ndim == 1 else sides[None] if b.ndim == 2 else sides
    if sides.shape[1] != a.shape[1]:
        raise LinAlgError(
            f"a matrix of shape {matrix.shape} needs a b with {a.shape[1]} "
            f"{'elements' if b.ndim == 1 else 'rows'}, not shape {b.shape}"
        )
    if len(a) == len(sides):
        return a, sides
    if 1 not in (len(a), len(sides)):
        raise LinAlgError(f"stacks of shapes {matrix.shape} and {b.shape} differ in length")
    count = len(sides) if len(a) == 1 else len(a)
    return (
        np.broadcast_to(a, (count, *a.shape[1:])),
        np.broadcast_to(sides, (count, *sides.shape[1:])),
    )


def _solution(matrix: Matrix, b: Matrix, x: Array) -> Any:
    x = x if 3 in (matrix.ndim, b.ndim) else x[0]
    dtype = np.promote_types(matrix.dtype, b.dtype)
    return check_range(as_result(matrix, x[..., 0] if b.ndim == 1 else x, dtype))


def _check_regular(matrix: Matrix, conditions: Array, consequence: str) -> None:
    singular = conditions >= singular_from(epsilon(matrix))
    if singular.any():
        raise LinAlgError(
            f"{subject(matrix, singular.argmax())} is singular to {matrix.dtype} precision, so "
            + consequence
        )
    warn_if_doubtful(matrix, conditions)
