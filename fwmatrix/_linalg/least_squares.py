"""The shortest x that minimises |A x - b|, for one matrix.

Scaling rows would change what is minimised, and scaling columns what is shortest. So the scaled
matrix only tells which columns depend on which: A = C G, where C is some of A's columns and G is
the identity beside modest coefficients. Then A⁺ = G⁺ C⁺, and G is well-conditioned.
"""

import numpy as np

from fwmatrix._linalg.precision import EPS64, Array, residual, singular_from
from fwmatrix._linalg.scaling import Scaled, right_side
from fwmatrix._linalg.spectrum import Spectrum, independent_columns, spectrum_of
from fwmatrix._linalg.square import solve_stack

PLAIN_SVD_BELOW = 1e3  # a condition number, unscaled, at which the SVD keeps 13 digits
REFINABLE_BELOW = 1e12  # one at which each step of refinement still gains 3 digits


def shortest_solution(a: Array, b: Array | None, eps: float) -> tuple[Array, float]:
    """A⁺ b, or A⁺ itself if b is None, and the condition number."""
    m, n = a.shape
    if not a.any() or (b is not None and b.size == 0):
        return np.zeros((n, m if b is None else b.shape[1])), 1
    if m == n:
        x, conditions = solve_stack(a[None], (np.eye(m) if b is None else b)[None], eps)
        if conditions[0] < singular_from(eps):
            return x[0], conditions[0]
    spectrum = spectrum_of(a, eps)
    rank = spectrum.rank
    if rank == n:
        return _fit_columns(a, b, spectrum), spectrum.condition
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    if values[0] / PLAIN_SVD_BELOW < values[rank - 1]:
        projected = u[:, :rank].T if b is None else u[:, :rank].T @ b
        return vh[:rank].T @ (projected / values[:rank, None]), spectrum.condition
    chosen, g = _factor(spectrum)
    scaled, rows, columns = spectrum.scaled
    narrowed = spectrum._replace(scaled=Scaled(scaled[:, chosen], rows, columns[:, chosen]))
    y = _fit_columns(a[:, chosen], b, narrowed)
    return g.T @ _solve(g @ g.T, y), spectrum.condition


def null_vectors(spectrum: Spectrum) -> Array:
    """Orthonormal columns that span the solutions of A x = 0."""
    n = spectrum.scaled.matrix.shape[1]
    if spectrum.rank in (0, n):
        return np.eye(n, n - spectrum.rank)
    chosen, g = _factor(spectrum)
    # The free variables come first, so that each reflection pivots on one of their ones.
    q = np.linalg.qr(np.vstack([np.eye(n - spectrum.rank), -g[:, ~chosen]])).Q
    vectors = np.empty(q.shape)
    vectors[np.argsort(chosen, kind="stable")] = q * np.sign(q.diagonal())
    return vectors


def _fit_columns(a: Array, b: Array | None, spectrum: Spectrum) -> Array:
    """A⁺ b, where A's columns are independent."""
    m, n = a.shape
    if m == n:
        return _solve(a, np.eye(m) if b is None else b)
    columns = np.frexp(np.abs(a).max(0, keepdims=True))[1]
    scaled = np.ldexp(a, -columns)
    q, r = np.linalg.qr(scaled)
    if np.linalg.cond(r) < max(REFINABLE_BELOW, 16 * spectrum.condition):
        if b is None:
            return np.ldexp(np.linalg.solve(r, q.T), -columns.T)
        sides, shifts = right_side(b, np.zeros((1, 1), np.int32))
        return np.ldexp(_fit_by_qr(scaled, q, r, sides), shifts - columns.T)
    # Some rows so outweigh the others that QR loses those. Factor the rows as well: A = Gᵀ R.
    chosen, g = _factor(spectrum._replace(scaled=spectrum.scaled.transposed()))
    return _solve(a[chosen], _solve(g @ g.T, g if b is None else g @ b))


def _fit_by_qr(a: Array, q: Array, r: Array, b: Array) -> Array:
    """Solves, then refines x and the residual e together, on e + A x = b and Aᵀ e = 0."""
    x = np.linalg.solve(r, q.T @ b)
    e = b - a @ x
    for _ in range(4):
        gap = residual(a, x, b) - e
        along = q.T @ gap - np.linalg.solve(r.T, residual(a.T, e, 0))
        step = np.linalg.solve(r, along)
        x += step
        e += gap - q @ along
        if (np.abs(step).max(0) <= 1e-12 * np.abs(x).max(0)).all():
            break
    return x


def _factor(spectrum: Spectrum) -> tuple[Array, Array]:
    """The mask of C's columns, and G, in the original's units."""
    a, _, weights = spectrum.scaled
    chosen = independent_columns(spectrum)
    basis, rest = a[:, chosen], a[:, ~chosen]
    q, r = np.linalg.qr(basis)
    found = _fit_by_qr(basis, q, r, rest)
    # Undoing the scaling may magnify a coefficient that is only rounding error past all the true
    # ones. So those within their error of zero are cleared, if the column is still spanned.
    allowed = spectrum.noise * (1 + np.linalg.norm(found, axis=0))
    errors = np.linalg.norm(np.linalg.inv(r), axis=1, keepdims=True) * allowed
    cleared = np.where(np.abs(found) <= errors, 0, found)
    spanned = np.linalg.norm(rest - basis @ cleared, axis=0) <= 4 * allowed
    g = np.zeros((spectrum.rank, len(chosen)))
    g[:, chosen] = np.eye(spectrum.rank)
    g[:, ~chosen] = np.where(spanned, cleared, found)
    return chosen, np.ldexp(g, weights - weights[:, chosen].T)


def _solve(a: Array, b: Array) -> Array:
    x: Array = solve_stack(a[None], b[None], EPS64)[0][0]
    return x
