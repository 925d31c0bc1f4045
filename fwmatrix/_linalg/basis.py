"""Which columns of a matrix depend on which."""

import numpy as np

from fwmatrix._linalg.careful import solve
from fwmatrix._linalg.spectrum import Spectrum
from fwmatrix._linalg.verdicts import Array

LARGEST_COEFFICIENT = 8


def column_basis(spectrum: Spectrum) -> tuple[Array, Array]:
    """A mask of `rank` columns, and the G, of modest elements, for which A = A[:, mask] G."""
    rows, directions, blur = _row_space(spectrum)
    chosen = _independent(directions, spectrum.scaled.columns[0], blur)
    for swaps_left in reversed(range(8 * spectrum.rank)):
        g = _in_terms_of(chosen, rows, spectrum)
        i, j = np.unravel_index(np.abs(g).argmax(), g.shape)
        if not (abs(g[i, j]) > LARGEST_COEFFICIENT and swaps_left):
            break
        # The swap multiplies the volume that the basis spans by that coefficient.
        chosen[[np.flatnonzero(chosen)[i], j]] = False, True
    return chosen, g


@np.errstate(all="ignore")
def echelon_rows(spectrum: Spectrum) -> Array:
    """That G, where the columns are the leftmost that will do."""
    rows, directions, blur = _row_space(spectrum)
    places = np.arange(rows.shape[1])
    chosen = _independent(directions, -64 * places, blur)  # which passes over short columns
    while True:
        g, pivots = _in_terms_of(chosen, rows, spectrum), places[chosen]
        needs_later = (g != 0) & (places < pivots[:, None])
        if not needs_later.any():
            return g
        j = needs_later.any(0).argmax()
        chosen[[pivots[needs_later[:, j]][-1], j]] = False, True


def _row_space(spectrum: Spectrum) -> tuple[Array, Array, float]:
    """Independent rows of the scaled matrix, orthonormal rows that span the same, and how far
    rounding can have turned those."""
    a, rank = spectrum.scaled.matrix, spectrum.rank
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    blur = 4 * spectrum.noise / values[rank - 1]
    return a[_independent(u[:, :rank].T, 0, blur)], vh[:rank], blur


def _in_terms_of(chosen: Array, rows: Array, spectrum: Spectrum) -> Array:
    g, weights = np.zeros(rows.shape), spectrum.scaled.columns
    g[:, chosen] = np.eye(len(rows))
    g[:, ~chosen] = _coefficients(rows[:, chosen], rows[:, ~chosen], spectrum.eps)
    unscaled: Array = np.ldexp(g, weights - weights[:, chosen].T)
    return unscaled


def _independent(directions: Array, weights: Array | int, blur: float) -> Array:
    """A mask of one column for each orthonormal row, greedily by length * 2 ** weight."""
    left = directions.copy()  # the part of each column that those chosen do not span
    chosen = np.zeros(left.shape[1], bool)
    for _ in range(len(left)):
        lengths = np.where(chosen, 0, np.sqrt(np.einsum("ij,ij->j", left, left)))
        real = lengths > min(max(blur, 1e-3 * lengths.max()), lengths.max() / 2)
        best = np.where(real, np.log2(lengths) + weights, -np.inf).argmax()
        unit = left[:, best] / lengths[best]
        left -= np.outer(unit, unit @ left)
        chosen[best] = True
    return chosen


def _coefficients(basis: Array, rest: Array, eps: float) -> Array:
    """basis⁻¹ rest, with zeros where rounding in the data could explain the whole coefficient.

    Undoing the scaling could otherwise magnify such a coefficient past all the true ones.
    """
    solved, _ = solve(basis, np.hstack([np.eye(len(basis)), rest]))
    inverse, found = np.hsplit(solved, [len(basis)])
    slack = 4 * eps * (np.abs(basis) @ np.abs(found) + np.abs(rest))
    cleared = np.where(np.abs(found) <= np.abs(inverse) @ slack, 0, found)
    still_fits = (np.abs(basis @ (found - cleared)) <= 16 * slack).all(0)
    return np.where(still_fits, cleared, found)
