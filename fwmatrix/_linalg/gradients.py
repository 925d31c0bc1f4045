"""The gradient rules of linear algebra.

Each takes the gradient of the method's result, that result, and the method's own arguments, and
returns the gradient of each Matrix among them. `cholesky` and `eigh` give a symmetric one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fwmatrix._linalg.operands import epsilon
from fwmatrix._linalg.precision import Array

if TYPE_CHECKING:
    from fwmatrix import Matrix


def inv(d: Matrix, inverse: Matrix, a: Matrix) -> Matrix:
    return -inverse.T @ d @ inverse.T


def solve(d: Matrix, x: Matrix, a: Matrix, b: Any) -> tuple[Array, Array]:
    """d_b = a' \\ d, and d_a = -d_b x'. Where one of them is a stack, the other's is summed."""
    sides = np.asarray(b, np.float64)
    d_x, solution = np.asarray(d, np.float64), np.asarray(x, np.float64)
    if sides.ndim == 1:
        d_x, solution = d_x[..., None], solution[..., None]
    d_b = np.asarray(a.astype(np.float64).T.solve(d_x))
    d_a = -d_b @ solution.mT
    return _summed(d_a, a.shape), _summed(d_b[..., 0] if sides.ndim == 1 else d_b, sides.shape)


@np.errstate(all="ignore")
def det(d: Any, value: Any, a: Matrix) -> Array:
    """d times the cofactors."""
    stack = np.asarray(a, np.float64).reshape(len(a) if a.ndim == 3 else 1, *a.shape[-2:])
    cofactors = np.array([_cofactors(matrix) for matrix in stack]).reshape(a.shape)
    gradient: Array = np.asarray(d)[..., None, None] * cofactors
    return gradient


def trace(d: Any, value: Any, a: Matrix, offset: int = 0) -> Array:
    gradient: Array = np.asarray(d)[..., None, None] * np.eye(a.shape[-2], a.shape[-1], offset)
    return gradient


def cholesky(d: Matrix, factor: Matrix, a: Matrix, *, upper: bool = False) -> Array:
    """L' \\ P / L, where P is the lower triangle of L' d, with half its diagonal."""
    lower, d_lower = (np.asarray(m.T if upper else m, np.float64) for m in (factor, d))
    middle = np.tril(lower.mT @ d_lower) * (1 - np.eye(a.shape[-1]) / 2)
    inverse = np.linalg.inv(lower)
    return _symmetric(inverse.mT @ middle @ inverse)


@np.errstate(all="ignore")
def eigh(d_values: Matrix, d_vectors: Matrix, result: Any, a: Matrix) -> Array:
    """V (diag(d_values) + V' d_vectors / gaps) V', where gaps[i, j] = values[j] - values[i]."""
    values, vectors = (np.asarray(part, np.float64) for part in result)
    d_v, identity = np.asarray(d_vectors, np.float64), np.eye(a.shape[-1], dtype=bool)
    gaps = values[..., None, :] - values[..., :, None]
    rounding = 4 * a.shape[-1] * epsilon(a) * np.abs(values).max(-1, initial=0)[..., None, None]
    repeated = np.abs(gaps) <= rounding
    if (repeated & ~identity & d_v.any(-2, keepdims=True)).any():
        raise RuntimeError(
            "an eigenvalue is repeated, so its eigenvectors are not unique and have no gradient; "
            "use only the eigenvalues, or fwmatrix.detach(vectors)"
        )
    middle = np.where(repeated, 0, vectors.mT @ d_v / gaps)
    middle += identity * np.asarray(d_values)[..., None]
    return _symmetric(vectors @ middle @ vectors.mT)


@np.errstate(all="ignore")
def norm(
    d: Any, value: Any, a: Matrix, ord: Any = None, axis: Any = None, *, keepdims: bool = False
) -> Array:
    """Where a norm is 0, so is its gradient."""
    x = np.asarray(a, np.float64)
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.ravel(axis))
    kept = [1 if place in np.mod(axes, x.ndim) else n for place, n in enumerate(x.shape)]
    norms = np.reshape(value, kept)
    if ord in (None, "fro"):
        slopes = x / norms
    elif len(axes) == 1:
        slopes = _vector_norm_slopes(x, norms, ord, axes[0])
    else:
        slopes = np.moveaxis(
            _matrix_norm_slopes(np.moveaxis(x, axes, (-2, -1)), ord), (-2, -1), axes
        )
    gradient: Array = np.where(norms == 0, 0, np.reshape(d, kept) * slopes)
    return gradient


def _vector_norm_slopes(x: Array, norms: Array, order: float, axis: int) -> Any:
    if order == 0 or x.size == 0:
        return np.zeros_like(x)
    if np.isinf(order):
        return np.sign(x) * _shares_of_extreme(np.abs(x), order, axis)
    return np.where(x == 0, 0, np.sign(x) * (np.abs(x) / norms) ** (order - 1))


def _matrix_norm_slopes(x: Array, order: Any) -> Any:
    if x.size == 0:
        return x
    if order in (2, -2, "nuc"):
        u, values, vh = np.linalg.svd(x, full_matrices=False)
        weights = np.ones_like(values) if order == "nuc" else _shares_of_extreme(values, order, -1)
        return u * weights[..., None, :] @ vh
    summed, compared = (-2, -1) if abs(order) == 1 else (-1, -2)
    return np.sign(x) * _shares_of_extreme(np.abs(x).sum(summed, keepdims=True), order, compared)


def _shares_of_extreme(values: Array, sign: float, axis: int) -> Any:
    """1 at the largest, or for a negative sign the smallest; a tie shares it."""
    hits = values == (np.max if sign > 0 else np.min)(values, axis, keepdims=True)
    return hits / hits.sum(axis, keepdims=True)


def _cofactors(a: Array) -> Any:
    determinant = np.linalg.det(a)
    if determinant and np.isfinite(found := determinant * np.linalg.inv(a).T).all():
        return found
    # A singular matrix has them too: each singular value gives way to the product of the others.
    u, values, vh = np.linalg.svd(a)
    others = np.where(np.eye(len(a), dtype=bool), 1, values).prod(1)
    return np.linalg.det(u @ vh) * (u * others) @ vh


def _symmetric(a: Array) -> Array:
    half: Array = a / 2
    return half + half.mT


def _summed(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Over the stack, if the operand of that shape was shared by all of it."""
    shared: Array = gradient if gradient.shape == shape else gradient.sum(0).reshape(shape)
    return shared
