"""The rarer gradient rules, for `differentiable`.

Each takes the gradients of the method's results, those results, and the method's own arguments.
"""

from typing import Any

import numpy as np

from fwmatrix._linalg.operands import epsilon
from fwmatrix._linalg.verdicts import Array
from fwmatrix._matrix.matrix import Matrix, concatenate


def lu(d_p: Matrix, d_l: Matrix, d_u: Matrix, result: Any, a: Matrix) -> Matrix:
    """For a square matrix, P (L' \\ (tril(L' d_l, -1) + triu(d_u U')) / U'). The rows or columns
    beyond the square come from one triangular solve each, and pass their gradients into it."""
    p, lower, upper = result
    k = upper.shape[-2]
    square_l, square_u = lower[..., :k, :], upper[..., :k]
    below = square_u.solve_triangular(d_l[..., k:, :].T).T
    beside = square_l.T.solve_triangular(d_u[..., k:])
    d_l = d_l[..., :k, :] - beside * upper[..., k:].T
    d_u = d_u[..., :k] - lower[..., k:, :].T * below
    middle = (square_l.T * d_l.tril(-1)).tril(-1) + (d_u.triu() * square_u.T).triu()
    square = square_u.solve_triangular(square_l.T.solve_triangular(middle).T).T
    gradient: Matrix = p * (
        concatenate([square, below], -2) if below.size else concatenate([square, beside], -1)
    )
    return gradient


def singular_values(d: Matrix, values: Matrix, a: Matrix) -> Matrix:
    """U diag(d) V'"""
    u, _, vh = a.svd()
    return u.hadamard(d[..., None, :]) * vh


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
    half: Array = vectors @ middle @ vectors.mT / 2
    return half + half.mT


@np.errstate(all="ignore")
def cofactors(a: Array) -> Any:
    """For any matrices, singular ones too: each singular value gives way to the others' product."""
    u, values, vh = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    return np.linalg.det(u @ vh)[..., None, None] * (u * others[..., None, :]) @ vh
