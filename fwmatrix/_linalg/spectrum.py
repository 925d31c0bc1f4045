"""The rank of a matrix of any shape, and which of its columns depend on which."""

import math
from typing import NamedTuple

import numpy as np

from fwmatrix._linalg.precision import EPS64, Array, doubtful_from
from fwmatrix._linalg.scaling import Scaled, by_largest, by_matching


class Spectrum(NamedTuple):
    """What the singular values of a scaled matrix show."""

    scaled: Scaled
    rank: int
    condition: float  # the largest singular value over the last that counts
    noise: float  # the size of singular value that rounding alone could make


def spectrum_of(a: Array, eps: float) -> Spectrum:
    """For one matrix that is not empty, and that is known to be singular if it is square."""
    m, n = a.shape
    if m > n:
        wide = spectrum_of(a.T, eps)
        return wide._replace(scaled=wide.scaled.transposed())
    most = m - (m == n)
    # A scaling can hide rank but cannot invent it, so the one that shows more is right.
    quick = _measure(by_largest(a), eps, most)
    if quick.rank == most and quick.condition < math.sqrt(doubtful_from(eps)):
        return quick
    careful = _measure(by_matching(a)[0], eps, most)
    better = (careful.rank, quick.condition) > (quick.rank, 16 * careful.condition)
    return careful if better else quick


def independent_columns(spectrum: Spectrum) -> Array:
    """A mask of `rank` columns that span the rest, the largest before scaling preferred.

    The rest then need no large coefficients, in the original's units.
    """
    (a, _, weights), rank, _, noise = spectrum
    _, values, directions = np.linalg.svd(a, full_matrices=False)
    left = directions[:rank].copy()  # the part of each column that those chosen do not span
    chosen = np.zeros(a.shape[1], bool)
    for _ in range(rank):
        lengths = np.where(chosen, 0, np.linalg.norm(left, axis=0))
        real = lengths > min(4 * noise / values[rank - 1], lengths.max() / 2)
        best = np.where(real, np.log2(lengths) + weights[0], -np.inf).argmax()
        unit = left[:, best] / lengths[best]
        left -= np.outer(unit, unit @ left)
        chosen[best] = True
    return chosen


def _measure(scaled: Scaled, eps: float, most: int) -> Spectrum:
    values = np.linalg.svd(scaled.matrix, compute_uv=False)
    # Relative errors of 2 eps move a singular value by at most 2 eps times the Frobenius norm.
    # The SVD's own error grows as the root of the length of its sums.
    share = 2 * eps + math.sqrt(max(scaled.matrix.shape)) * EPS64
    noise = share * float(np.linalg.norm(values))
    rank = min(int((values > noise).sum()), most)
    return Spectrum(scaled, rank, values[0] / values[rank - 1] if rank else 1.0, noise)
