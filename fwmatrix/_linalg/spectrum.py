"""The rank of a matrix of any shape."""

import math
from typing import Any, NamedTuple

import numpy as np

from fwmatrix._linalg.careful import is_regular
from fwmatrix._linalg.normal_equations import has_full_rank
from fwmatrix._linalg.scaling import Scaled, by_largest, by_matching
from fwmatrix._linalg.verdicts import EPS64, Array, doubtful_from
from fwmatrix._matrix.matrix import Matrix, where

LEVEL = 64  # elements within this factor of the largest count as large


class Spectrum(NamedTuple):
    """What the singular values of a scaled matrix show."""

    scaled: Scaled
    rank: int
    condition: float  # the largest singular value over the last that counts
    noise: float  # the size of singular value that rounding alone could make
    eps: float  # the data's precision


def ranks_of(a: Matrix, eps: float) -> Any:
    """Of a plain float64 matrix; or an array, for a stack."""
    m, n = a.shape[-2:]
    if has_full_rank(a, eps):
        return np.full(len(a), min(m, n)) if a.ndim == 3 else min(m, n)
    if a.ndim == 3:
        return np.array([ranks_of(each, eps) for each in a])
    array = np.asarray(a)
    found = clear_rank(a, np.linalg.svdvals(array), eps)
    if found is not None:
        return found
    return n if m == n and is_regular(array, eps) else spectrum_of(array, eps).rank


def _is_level(a: Matrix) -> bool:
    """Whether most of each row and column is large. Only a block of small elements that takes up
    half of one can hide rank, so no scaling would then show more."""
    sizes = abs(a)
    large = where(sizes > sizes.max() / LEVEL, 1, 0)
    return bool(large.mean(0).min() > 0.5 and large.mean(1).min() > 0.5)


def clear_rank(a: Matrix, values: Array, eps: float) -> int | None:
    """The rank, if a wide gap in the matrix's own singular values leaves no doubt of it."""
    (m, n), ordered = a.shape, values.tolist()
    if not (_is_level(a) and 1e-150 < ordered[0] < 1e150):
        return None
    whole = math.hypot(*ordered)
    noise = _noise(eps, m, n) * whole
    rank = sum(value > noise for value in ordered)
    if ordered[rank - 1] * doubtful_from(eps) < LEVEL * ordered[0]:
        return None
    # `inv` refuses a matrix from about 16 eps of a typical element, and the two must agree.
    return rank if m != n or ordered[-1] <= 4 * eps * whole / n or rank == n else None


@np.errstate(all="ignore")
def spectrum_of(a: Array, eps: float, limit: float = math.inf) -> Spectrum:
    """For one matrix that is not empty, and that is known to be singular if it is square.

    Only singular values that keep the condition number below `limit` count.
    """
    m, n = a.shape
    if m > n:
        wide = spectrum_of(a.T, eps, limit)
        return wide._replace(scaled=wide.scaled.transposed())
    most = m - (m == n)
    # A scaling can hide rank but cannot invent it, so the one that shows more is right.
    quick = _measure(by_largest(a), eps, most, limit)
    if quick.rank == most and quick.condition < math.sqrt(doubtful_from(eps)):
        return quick
    careful = _measure(by_matching(a)[0], eps, most, limit)
    better = (careful.rank, quick.condition) > (quick.rank, 16 * careful.condition)
    return careful if better else quick


def _measure(scaled: Scaled, eps: float, most: int, limit: float) -> Spectrum:
    values = _singular_values(scaled.matrix.T)
    noise = _noise(eps, *scaled.matrix.shape) * float(np.linalg.norm(values))
    rank = min(int((values > max(noise, values[0] / limit)).sum()), most)
    return Spectrum(scaled, rank, values[0] / values[rank - 1] if rank else 1.0, noise, eps)


def _noise(eps: float, m: int, n: int) -> float:
    """As a share of the Frobenius norm. Relative errors of 2 eps move a singular value by at most
    that, and the SVD's own error grows as the root of the length of its sums."""
    return 2 * eps + math.sqrt(min(max(m, n), _block(min(m, n)))) * EPS64


def _singular_values(tall: Array) -> Array:
    """Shortens the matrix block by block, since long sums of like terms drift in one direction."""
    n = tall.shape[1]
    while len(tall) > _block(n):
        padded = np.pad(tall, [(0, -len(tall) % _block(n)), (0, 0)])
        tall = np.reshape(np.linalg.qr(padded.reshape(-1, _block(n), n), "r"), (-1, n))
    return np.linalg.svdvals(tall)


def _block(n: int) -> int:
    return max(256, 4 * n)
