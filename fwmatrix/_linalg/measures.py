"""Norms, which have the gradients of their steps, and the condition number."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from fwmatrix._linalg import careful, normal_equations
from fwmatrix._linalg.decompositions import singular_values
from fwmatrix._linalg.operands import as_array, as_plain, epsilon, squeezed
from fwmatrix._linalg.shortest import shortest_solution
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.subspaces import rank
from fwmatrix._linalg.verdicts import singular_from
from fwmatrix._matrix.matrix import Matrix, asmatrix, detach, length, where

MATRIX_NORMS = (None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def norm(self: Matrix, ord: Any = None, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The root of the sum of squares, or the norm that `ord` names in `numpy.linalg.norm`.

    One `axis` gives the norms of vectors, and two give those of matrices.

    >>> from fwmatrix import Matrix
    >>> Matrix([3, 4]).norm(), Matrix([[1, 2], [3, 4]]).norm(1)
    (5.0, 6.0)
    """
    if ord is None and type(axis) is not tuple:
        return length(self, axis, keepdims)
    axes = tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)
    if axis is None and len(axes) > 2:
        raise ValueError(f"for the norm {ord!r} of each matrix of a stack, give axis={axes[-2:]}")
    if len(axes) == 2:
        _check_norm(ord)
    elif len(axes) != 1 or isinstance(ord, str):
        raise ValueError(f"there is no norm {ord!r} over the axes {axes}")
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return length(self, axes, keepdims)
    if self.size == 0:
        norms = Matrix(np.linalg.norm(self._shown(), ord, axes, keepdims=True))
    elif len(axes) == 1:
        norms = _vector_norms(asmatrix(abs(self), "float64"), ord, axes[0])
    else:
        norms = _matrix_norms(self, ord, *axes)
    return squeezed(norms, () if keepdims else axes, self.dtype)


def cond(self: Matrix, p: Any = None) -> Any:
    """The condition number as the matrix stands, A.norm(p) * A.inv().norm(p). `p` defaults to 2.

    It is infinite if the rank is not full. A matrix that is not square has one only for p = ±2.
    """
    _check_norm(p)
    p = 2 if p is None else p
    a = as_plain(self, f"cond with p={p!r}", p not in (2, -2))
    m, n = a.shape[-2:]
    if 0 in (m, n):
        raise LinAlgError(f"an empty matrix, of shape {self.shape}, has no condition number")
    if self.ndim > 3:
        return as_one_stack(cond, self, p=p)
    values = _ratios(a, epsilon(self)) if p in (2, -2) else None
    if values is None:
        values = _by_inverses(self, a if a.ndim == 3 else a[None], 2 if p == -2 else p)
    return squeezed(values.power(-1) if p == -2 else values, (0,) * (self.ndim == 2), self.dtype)


def _check_norm(order: Any) -> None:
    if order not in MATRIX_NORMS:
        raise ValueError(f"a matrix norm is 'fro', 'nuc', ±1, ±2 or ±math.inf, not {order!r}")


def _extreme(values: Matrix, sign: float, axis: int) -> Matrix:
    return values.max(axis, keepdims=True) if sign > 0 else values.min(axis, keepdims=True)


def _vector_norms(sizes: Matrix, order: float, axis: int) -> Matrix:
    if order == 1:
        return sizes.sum(axis, keepdims=True)
    if math.isinf(order):
        return _extreme(sizes, order, axis)
    if order > 1:
        totals = sizes.power(order).sum(axis, keepdims=True)
        if totals.min() > 1e-280 and totals.max() < math.inf:
            return totals.power(1 / order)
    is_zero = sizes.equal(0)
    if order == 0:
        return where(is_zero, 0, 1).sum(axis, keepdims=True)
    # Scaled, so that no power overflows or underflows. A 0 or an infinity that leads is the norm.
    leading = _extreme(sizes, order, axis)
    is_usual = (leading > 0) & leading.isfinite()
    units = where(is_usual, detach(leading), 1)
    terms = where(is_zero, 0, where(is_zero, 1, sizes.divide(units)).power(order))
    totals = where(is_usual, terms.sum(axis, keepdims=True), 1)
    return where(is_usual, totals.power(1 / order).hadamard(units), leading)


def _matrix_norms(matrix: Matrix, order: Any, row_axis: int, column_axis: int) -> Matrix:
    if order not in (2, -2, "nuc"):
        summed, compared = (row_axis, column_axis) if abs(order) == 1 else (column_axis, row_axis)
        return _extreme(
            asmatrix(abs(matrix), "float64").sum(summed, keepdims=True), order, compared
        )
    stacked = [axis for axis in range(matrix.ndim) if axis not in (row_axis, column_axis)]
    values = singular_values(asmatrix(matrix, "float64").transpose(*stacked, row_axis, column_axis))
    norms = values.sum(-1, keepdims=True) if order == "nuc" else _extreme(values, order, -1)
    return norms.reshape([n if axis in stacked else 1 for axis, n in enumerate(matrix.shape)])


def _ratios(a: Matrix, eps: float) -> Matrix | None:
    """An SVD gets small singular values only to eps of the largest. So its ratios are taken only
    where they are no higher than is usual for the size."""
    values = Matrix.from_numpy(np.linalg.svd(as_array(a, "cond"), compute_uv=False))
    ratios = values[..., :1].divide(values[..., -1:]).reshape(-1)
    limit = min(16 * max(values.shape[-1], 8) ** 2, singular_from(eps))
    return ratios if ratios.size and ratios.max() < limit else None


def _by_inverses(matrix: Matrix, stack: Matrix, order: Any) -> Any:
    eps, (m, n) = epsilon(matrix), stack.shape[1:]
    inverses = normal_equations.solve(stack, None, eps) if len(stack) else stack.T
    if inverses is not None:
        return stack.norm(order, (1, 2)).hadamard(inverses.norm(order, (1, 2)))
    if m == n:
        found, conditions = careful.solve(np.asarray(stack), np.eye(n), eps)
        full = conditions < singular_from(eps)
    else:
        found = np.array([shortest_solution(a, None, eps, math.inf)[0] for a in stack])
        full = np.reshape(rank(matrix), -1) == min(m, n)
    full &= np.isfinite(found).all((1, 2))
    norms = where(full[:, None, None], found, 0).norm(order, (1, 2))
    return where(full, stack.norm(order, (1, 2)).hadamard(norms), math.inf)
