"""The first two derivatives of a determinant, from an SVD, so that the matrix may be singular."""

from typing import Any

import numpy as np

from fwmatrix._linalg.gradients import as_diagonal, last_derivative
from fwmatrix._linalg.verdicts import Array
from fwmatrix._matrix.matrix import Matrix, asmatrix, detach, differentiable


@np.errstate(all="ignore")
def cofactors_of(a: Matrix) -> Matrix:
    """An SVD would lose a row or a column far smaller than the rest, so those are scaled."""
    sizes = np.abs(np.asarray(detach(a), np.float64))
    rows = _outlying_powers(sizes.max(-1, keepdims=True))
    columns = _outlying_powers(np.ldexp(sizes, -rows).max(-2, keepdims=True))
    total = rows.sum(-2, keepdims=True) + columns.sum(-1, keepdims=True)
    scaled = asmatrix(a, "float64").hadamard(np.ldexp(1.0, -rows - columns))
    cofactors: Matrix = _cofactors(scaled).hadamard(np.ldexp(1.0, total - rows - columns))
    return cofactors


def _outlying_powers(sizes: Array) -> Array:
    """Of two, over their median; 0 for those near it, so that the determinant keeps its size."""
    powers = np.frexp(sizes)[1]
    powers -= np.median(powers, (-2, -1), keepdims=True).astype(powers.dtype)
    return np.where(np.abs(powers) > 4, powers, 0)


def _minors(a: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """U, Vh, and at [i, j] det(U Vh) times all the singular values but those two."""
    u, values, vh = np.linalg.svd(np.asarray(detach(a)))
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :])
    products = np.ones(others.shape) * np.sign(np.linalg.det(u @ vh))[..., None, None]
    products[..., 1:] *= others[..., :-1].cumprod(-1)
    products[..., :-1] *= others[..., :0:-1].cumprod(-1)[..., ::-1]
    return Matrix(u), Matrix(vh), Matrix(products)


@np.errstate(all="ignore")
def _rule(d: Matrix, cofactors: Matrix, a: Matrix) -> Matrix:
    """With G = U' d V, each pair i, j adds its minor times G[j, j] at [i, i], and times -G[j, i]
    at [i, j]."""
    u, vh, minors = _minors(a)
    pairs, turned = minors.triu(1) + minors.tril(-1), u.T * d * vh.T
    middle = as_diagonal(pairs.hadamard(turned.diagonal()[..., None, :]).sum(-1))
    gradient = u * (middle - pairs.hadamard(turned.T)) * vh
    return last_derivative(gradient, a, "det has no third derivative near a singular matrix")


@differentiable(_rule)
def _cofactors(a: Matrix) -> Any:
    u, vh, minors = _minors(a)
    return u.hadamard(minors.diagonal()[..., None, :]) * vh
