"""The trace, norms and the condition number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.least_squares import shortest_solution
from fwmatrix._linalg.operands import as_result, as_stack, check_matrix, epsilon, finite
from fwmatrix._linalg.precision import Array, singular_from
from fwmatrix._linalg.square import solve_stack
from fwmatrix._linalg.systems import ranks_of

if TYPE_CHECKING:
    from fwmatrix import Matrix

MATRIX_NORMS = (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


@np.errstate(all="ignore")
def trace(self: Matrix, offset: int = 0) -> Any:
    """The sum of the diagonal, or of the one `offset` places above it; a vector for a stack."""
    check_matrix(self, "trace")
    return as_result(self, np.linalg.trace(np.asarray(self), offset=offset, dtype=np.float64))


@np.errstate(all="ignore")
def norm(self: Matrix, ord: Any = None, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The root of the sum of squares, or the norm that `ord` names in `numpy.linalg.norm`.

    One `axis` gives the norms of vectors, and two give those of matrices.

    >>> from fwmatrix import Matrix
    >>> Matrix([3, 4]).norm(), Matrix([[1, 2], [3, 4]]).norm(1)
    (5.0, 6.0)
    """
    a = np.asarray(self, np.float64)
    if ord is not None and axis is None and a.ndim == 3:
        raise ValueError(f"for the norm {ord!r} of each matrix of a stack, give axis=(1, 2)")
    if (a.ndim if axis is None else np.size(axis)) == 2:
        _check_norm(ord)
        if ord in (2, -2, "nuc"):
            finite(a, "the matrix")
    norms = _norms(a, ord, axis)
    return as_result(self, norms if keepdims else norms.squeeze(axis))


@np.errstate(all="ignore")
def cond(self: Matrix, p: Any = None) -> Any:
    """The condition number as the matrix stands, A.norm(p) * A.inv().norm(p). `p` defaults to 2.

    It is infinite if the rank is not full. A matrix that is not square has one only for p = ±2.
    """
    _check_norm(p)
    p = 2 if p is None else p
    a, eps = as_stack(self, f"cond with p={p!r}", square=p not in (2, -2)), epsilon(self)
    if 0 in a.shape[1:]:
        raise LinAlgError(f"an empty matrix, of shape {self.shape}, has no condition number")
    if a.shape[1] == a.shape[2]:
        inverses, conditions = solve_stack(a, np.broadcast_to(np.eye(a.shape[1]), a.shape), eps)
        full = conditions < singular_from(eps)
    else:
        inverses = np.array([shortest_solution(m, None, eps)[0] for m in a]).reshape(a.mT.shape)
        full = ranks_of(a, eps) == min(a.shape[1:])
    full &= np.isfinite(inverses).all((1, 2))
    # Through the inverse, since an SVD gets small singular values only to eps of the largest.
    order = 2 if p == -2 else p
    values = np.full(len(a), np.inf)
    values[full] = (_norms(a[full], order, (1, 2)) * _norms(inverses[full], order, (1, 2))).ravel()
    values = 1 / values if p == -2 else values
    return as_result(self, values if self.ndim == 3 else values[0])


def _check_norm(order: Any) -> None:
    if order not in MATRIX_NORMS:
        raise ValueError(f"a matrix norm is 'fro', 'nuc', ±1, ±2 or ±math.inf, not {order!r}")


def _norms(a: Array, order: Any, axis: Any) -> Any:
    """NumPy's, with the axes kept, and scaled so that no power overflows or underflows."""
    if order in (0, 1, -1, np.inf, -np.inf):
        return np.linalg.norm(a, order, axis, keepdims=True)
    if order in (None, 2, "fro") and a.size:
        norms = np.linalg.norm(a, order, axis, keepdims=True)
        if ((norms > 1e-140) & (norms < np.inf)).all():
            return norms
    of_vectors = (a.ndim if axis is None else np.size(axis)) == 1
    if of_vectors and not isinstance(order, str | None) and order < 0:
        leading = np.abs(a).min(axis, keepdims=True, initial=np.inf)
    else:
        leading = np.abs(a).max(axis, keepdims=True, initial=0)
    units = np.where((leading > 0) & (leading < np.inf), leading, 1)
    return np.linalg.norm(a / units, order, axis, keepdims=True) * units
