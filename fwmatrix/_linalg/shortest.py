"""The shortest x that minimises |A x - b|, for one doubtful matrix.

Scaling rows would change what is minimised, and scaling columns what is shortest. So the scaled
matrix only tells which columns depend on which: A = C G, where C is some of A's columns and G is
the identity beside modest coefficients. Then A⁺ = G⁺ C⁺, and G is well-conditioned.
"""

from typing import Any

import numpy as np

from fwmatrix._linalg.basis import column_basis
from fwmatrix._linalg.careful import residual, solve
from fwmatrix._linalg.operands import as_array
from fwmatrix._linalg.scaling import right_side
from fwmatrix._linalg.spectrum import Spectrum, clear_rank, spectrum_of
from fwmatrix._linalg.verdicts import EPS64, Array, singular_from
from fwmatrix._matrix.matrix import Matrix

PLAIN_BELOW = 1e3  # a condition number at which a plain SVD or QR keeps 13 digits
REFINABLE_BELOW = 1e12  # one at which each step of refinement still gains 3 digits


def shortest_solution(a: Matrix, b: Matrix | None, eps: float, limit: float) -> tuple[Any, float]:
    """A⁺ b, or A⁺ itself if b is None, and the condition number, which is kept below `limit`."""
    (m, n), array, sides = a.shape, as_array(a, "lstsq"), None if b is None else np.asarray(b)
    if a.norm() == 0 or (b is not None and b.size == 0):
        return np.zeros((n, m if b is None else b.shape[1])), 1
    factors = np.linalg.svd(array, full_matrices=False)
    rank = clear_rank(a, factors.S, eps) or n
    if rank < min(m, n) and factors.S[0] / PLAIN_BELOW < factors.S[rank - 1]:
        return _fit_by_svd(factors, rank, sides), 1
    return _with_care(array, sides, factors, eps, limit)


@np.errstate(all="ignore")
def _with_care(
    a: Array, b: Array | None, factors: Any, eps: float, limit: float
) -> tuple[Any, float]:
    m, n = a.shape
    if m == n:
        x, conditions = solve(a, np.eye(m) if b is None else b, eps)
        if conditions[0] < singular_from(eps):
            return x, conditions[0]
    spectrum = spectrum_of(a, eps, limit)
    rank = spectrum.rank
    if rank == n:
        return _fit_columns(a, b, spectrum), spectrum.condition
    if spectrum.scaled.is_mild() and factors.S[0] / PLAIN_BELOW < factors.S[rank - 1]:
        return _fit_by_svd(factors, rank, b), spectrum.condition
    chosen, g = column_basis(spectrum)
    c = a[:, chosen]
    # C needs a scaling of its own: A's may rest on the columns that were left out.
    y = _fit_columns(c, b, spectrum if rank == m else spectrum_of(c, eps)._replace(rank=rank))
    return g.T @ solve(g @ g.T, y)[0], spectrum.condition


def _fit_by_svd(factors: Any, rank: int, b: Array | None) -> Any:
    u, values, vh = factors
    left, right = Matrix.from_numpy(u)[:, :rank].T, Matrix.from_numpy(vh)[:rank].T
    return right * (left if b is None else left * b).divide(values[:rank, None])


def _fit_columns(a: Array, b: Array | None, spectrum: Spectrum) -> Array:
    """A⁺ b, where A's columns are independent."""
    m, n = a.shape
    if m == n:
        return solve(a, np.eye(m) if b is None else b)[0]
    columns = np.frexp(np.abs(a).max(0, keepdims=True))[1]
    scaled = np.ldexp(a, -columns)
    q, r = np.linalg.qr(scaled)
    limit = PLAIN_BELOW if b is None else REFINABLE_BELOW
    if np.linalg.cond(r) < max(limit, 16 * spectrum.condition):
        if b is None:
            y, shifts = np.linalg.solve(r, q.T), np.zeros(m, np.int32)
        else:
            sides, shifts = right_side(b, np.zeros((1, 1), np.int32))
            y = _fit_by_qr(scaled, q, r, sides)
        x: Array = np.ldexp(y, shifts - columns.T)
        return x
    # Some rows so outweigh the others that QR loses those. Factor the rows as well: A = Gᵀ R.
    chosen, g = column_basis(spectrum._replace(scaled=spectrum.scaled.transposed()))
    return solve(a[chosen], solve(g @ g.T, g if b is None else g @ b)[0])[0]


def _fit_by_qr(a: Array, q: Array, r: Array, b: Array) -> Array:
    """Solves, then refines x and the residual e together, on e + A x = b and Aᵀ e = 0."""
    x = np.linalg.solve(r, q.T @ b)
    e = b - a @ x
    for _ in range(4):
        gap = residual(a, x, b) - e
        along = q.T @ gap - np.linalg.solve(r.T, residual(a.T, e))
        step = np.linalg.solve(r, along)
        x += step
        e += gap - q @ along
        if (np.abs(step).max(0) <= 1e-12 * np.abs(x).max(0)).all():
            break
    # Refinement only nears a zero. Where zeros make the fit exact, they are the answer.
    cleared = np.where(np.abs(x) < EPS64 * np.abs(x).max(0), 0, x)
    if (cleared != x).any():
        x = np.where(residual(a, cleared, b).any(0), x, cleared)
    return x
