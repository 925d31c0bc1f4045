"""The rank of a matrix of any shape."""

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
    eps: float  # the data's precision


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


def _measure(scaled: Scaled, eps: float, most: int) -> Spectrum:
    values = _singular_values(scaled.matrix.T)
    # Relative errors of 2 eps move a singular value by at most 2 eps times the Frobenius norm.
    # The SVD's own error grows as the root of the length of its sums.
    share = 2 * eps + math.sqrt(min(scaled.matrix.shape[1], _block(len(values)))) * EPS64
    noise = share * float(np.linalg.norm(values))
    rank = min(int((values > noise).sum()), most)
    return Spectrum(scaled, rank, values[0] / values[rank - 1] if rank else 1.0, noise, eps)


def _singular_values(tall: Array) -> Array:
    """Shortens the matrix block by block, since long sums of like terms drift in one direction."""
    n = tall.shape[1]
    while len(tall) > _block(n):
        padded = np.pad(tall, [(0, -len(tall) % _block(n)), (0, 0)])
        tall = np.reshape(np.linalg.qr(padded.reshape(-1, _block(n), n), "r"), (-1, n))
    return np.linalg.svdvals(tall)


def _block(n: int) -> int:
    return max(256, 4 * n)
