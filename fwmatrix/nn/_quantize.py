"""The narrow formats of a weight: bfloat16, int8 and int4.

The integer ones hold w[p, j] = means[p] + factors[p] q[p, j] scales[j]. A trained network meets an
input that is always huge, as some of GPT-2's are, with a row of weights that is small or nearly
constant. Taking out each row's mean and spread keeps that row's digits, and the same factor shrinks
the input before it is rounded. That needs no sample of the inputs, but `balanced` can use one.

Everything here works on a slab, which has a few of the weight's columns as its rows.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

RUN = 32  # int4 weights that share a grid
_TINY = np.float32(1e-30)
_MARGINS = -0.15, 0.3  # in steps, by which a first grid's end may lie within its run's range


class Quantized(NamedTuple):
    """As files and pickles hold a weight. bfloat16 has only values."""

    values: Any  # (height, n)
    scales: Any = None  # float32 (n,)
    factors: Any = None  # float32 (k,)
    means: Any = None  # float32 (k,)


class Format(NamedTuple):
    dtype: str  # of the values
    height: Callable[[int], int]  # the values in a column of k weights
    encode: Callable[[Any], tuple[Any, Any]]  # a slab to its values and its scales
    is_scaled: bool = True
    flip: int = 0  # the bits of each value that are inverted in the panels

    def lines(self, k: int) -> int:
        """A line of a panel has four bytes of each column."""
        return -(-self.height(k) * np.dtype(self.dtype).itemsize // 4)

    def to_lines(self, values: Any, k: int) -> Any:
        """A slab's values, four bytes at a time as float32, which is how they are moved."""
        lines = np.zeros((len(values), self.lines(k)), np.float32)
        wide = lines.view(self.dtype)
        wide[:, : values.shape[1]] = values
        wide ^= self.flip
        return lines

    def from_lines(self, lines: Any, k: int) -> Any:
        return lines.view(self.dtype)[:, : self.height(k)] ^ self.flip

    def checked(self, parts: Iterable[Any]) -> tuple[int, Any, list[Any]]:
        """k, the values, and the vectors."""
        values, *vectors = (np.asarray(part) for part in parts if part is not None)
        height, n = values.shape if values.ndim == 2 else (0, 0)
        k = vectors[-1].size if vectors else height
        fits = [vector.shape for vector in vectors] == [(n,), (k,), (k,)] * self.is_scaled
        if not fits or values.dtype != self.dtype or not k * n or height != self.height(k):
            raise ValueError("the parts of a packed weight do not fit one another")
        return k, values, vectors


def spreads(slabs: Iterable[Any], k: int, n: int) -> tuple[Any, Any]:
    """The factors and the means: each row's standard deviation, and its mean."""
    sums, squares = np.zeros(k), np.zeros(k)
    origin: Any = None
    with np.errstate(all="ignore"):
        for slab in slabs:
            origin = slab[0].copy() if origin is None else origin  # so that no digits cancel
            moved = slab - origin
            sums += moved.sum(axis=0)
            own = np.einsum("jp,jp->p", moved, moved).astype(np.float64)
            if (is_faint := own < _TINY).any():  # so float32's squares may have underflowed
                own[is_faint] = np.square(moved[:, is_faint], dtype=np.float64).sum(axis=0)
            squares += own
        factors = np.sqrt(np.maximum(squares / n - (sums / n) ** 2, 0)).astype(np.float32)
    if not np.isfinite(factors).all():
        raise ValueError("weights that hold NaN, infinity or huge numbers cannot be integers")
    return factors, (origin + sums / n).astype(np.float32)


def balanced(deviations: Any, inputs: Any) -> Any:
    """The factors sqrt(deviation / size of the input), with which the product errs least.

    A feature that is quiet in the sample may not be so in use, so the median is added to each.
    """
    squares = np.square(inputs, dtype=np.float64).reshape(-1, len(deviations)).sum(axis=0)
    if not 0 < squares.sum() < np.inf:
        return deviations
    sizes = np.sqrt(squares / np.median(squares[squares > 0]) + 1)
    return np.sqrt(deviations / sizes).astype(np.float32)


def standardized(slab: Any, factors: Any, means: Any) -> Any:
    least = np.finfo(np.float32).smallest_normal
    return (slab - means) * np.where(factors > least, 1 / np.maximum(factors, least), 0)


def _bfloat16(slab: Any) -> tuple[Any, None]:
    """The upper halves, rounded to the nearest, and a tie to the even one."""
    bits = slab.view(np.uint32)
    halves = (bits + (0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)
    halves[np.isnan(slab)] = 0x7FC0
    return halves, None


def _int8(slab: Any) -> tuple[Any, Any]:
    scales = np.maximum(np.abs(slab).max(axis=1) / 127, _TINY)
    return np.rint(slab / scales[:, None]).astype(np.int8), scales


def _int4(slab: Any) -> tuple[Any, Any]:
    """q = step (16 nibble - zero), where each run has a step up to 127 and a zero up to 255.

    Two runs take 36 bytes. Byte 4 i + j of the first 32 has the nibbles of weights 8 i + j and, in
    its upper half, 8 i + 4 + j. Then come each run's step and zero.
    """
    n, k = slab.shape
    padded = np.pad(slab, [(0, 0), (0, -k % (2 * RUN))])
    runs = np.ascontiguousarray(padded.reshape(n, -1, RUN).transpose(2, 0, 1))
    steps, centres = _best_grids(runs)
    unit = np.maximum(steps.max(axis=1, keepdims=True) / 127, _TINY)
    steps = np.clip(np.rint(steps / unit), 1, 127)
    zeros = np.clip(np.rint(16 * (7.5 - centres / (steps * unit))), 0, 255)
    nibbles = _nearest(runs / (steps * unit) + zeros / 16).astype(np.uint8)
    groups = nibbles.reshape(4, 2, 4, n, -1, 2)  # line, half, byte, column, pair, run
    pairs = (groups[:, 0] | groups[:, 1] << 4).transpose(2, 3, 4, 0, 1).reshape(n, -1, RUN)
    grids = np.stack([steps, zeros], axis=-1).astype(np.uint8).reshape(n, -1, 4)
    return np.concatenate([pairs, grids], axis=-1).reshape(n, -1), unit[:, 0] / 16


def _best_grids(runs: Any) -> tuple[Any, Any]:
    """The step and the centre of 16 even levels for each run, which lies along the first axis.

    Each first grid assigns the levels, and least squares then moves it. The best fit is kept.
    """
    low, high, mean = runs.min(axis=0, initial=0), runs.max(axis=0, initial=0), runs.mean(axis=0)
    best, steps, centres = np.zeros_like(mean), (high - low) / 15, (high + low) / 2
    above_low, centred = runs - low, runs - mean
    for below, above in product(_MARGINS, repeat=2):
        levels = _nearest(above_low * ((15 + below + above) / (high - low + _TINY)) - below)
        mean_level = levels.mean(axis=0)
        squares = np.einsum("i...,i...->...", levels, levels) - RUN * mean_level**2
        products = np.einsum("i...,i...->...", levels, centred)
        step = products / np.maximum(squares, 0.5)
        is_better = step * products > best  # the part of the run's squares that it explains
        best, steps = np.where(is_better, step * products, best), np.where(is_better, step, steps)
        centres = np.where(is_better, mean + step * (7.5 - mean_level), centres)
    return steps, centres


def _nearest(levels: Any) -> Any:
    return np.clip(np.rint(levels, out=levels), 0, 15, out=levels)


FORMATS = {
    "bfloat16": Format("uint16", lambda k: k, _bfloat16, is_scaled=False),
    "int8": Format("int8", lambda k: k, _int8, flip=-128),
    "int4": Format("uint8", lambda k: -(-k // (2 * RUN)) * (RUN + 4), _int4),
}
PRECISIONS = ("float32", *FORMATS)
