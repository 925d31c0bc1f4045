"""Weights as bytes: w[p, j] = means[p] + factors[p] values[p, j] scales[j].

A trained network meets an input that is always huge, as some of GPT-2's are, with a row of weights
that is small or nearly constant. Taking out each row's mean and spread keeps that row's digits, and
the same factor shrinks the input before it is quantised. No sample data is needed.
"""

from typing import Any, NamedTuple

import numpy as np

_COLUMNS_AT_ONCE = 256  # so that the temporaries stay in the cache


class Quantized(NamedTuple):
    values: Any  # int8 (k, n)
    scales: Any  # float32 (n,)
    factors: Any  # float32 (k,)
    means: Any  # float32 (k,)

    def checked(self) -> "Quantized":
        values, *vectors = map(np.asarray, self)
        k, n = values.shape if values.ndim == 2 else (0, 0)
        if values.dtype != np.int8 or not k * n or [v.shape for v in vectors] != [(n,), (k,), (k,)]:
            raise ValueError("the parts of an int8 weight do not fit one another")
        return Quantized(values, *(np.array(vector, np.float32) for vector in vectors))


def quantize(w: Any) -> Quantized:
    k, n = w.shape
    parts = [slice(start, start + _COLUMNS_AT_ONCE) for start in range(0, n, _COLUMNS_AT_ONCE)]
    with np.errstate(all="ignore"):
        means = w.mean(axis=1, dtype=np.float64, keepdims=True).astype(np.float32)
        squares = sum(np.square(w[:, part] - means).sum(axis=1, keepdims=True) for part in parts)
        factors = np.sqrt(squares / n)
        if not np.isfinite(factors).all():
            raise ValueError("weights that hold NaN, infinity or huge numbers cannot be int8")
        values, scales = np.empty((k, n), np.int8), np.empty(n, np.float32)
        inverses = np.where(factors > 0, 1 / factors, 0)
    for part in parts:
        even = (w[:, part] - means) * inverses
        scales[part] = np.maximum(np.abs(even).max(axis=0) / 127, 1e-30)
        even /= scales[part]
        values[:, part] = np.rint(even, out=even)
    return Quantized(values, scales, factors[:, 0], means[:, 0])


def to_panels(values: Any, panels: Any) -> None:
    """Fills uint8 (panels, groups, width, 4) as the int8 tile reads it: value + 128, and 0 in the
    padding."""
    groups, width = panels.shape[1:3]
    for i, panel in enumerate(panels):
        part = values[:, i * width : (i + 1) * width]
        padded = np.full((4 * groups, width), 128, np.uint8)
        padded[: len(part), : part.shape[1]] = part.view(np.uint8) ^ 128
        for place in range(4):
            panel[:, :, place] = padded[place::4]


def from_panels(panels: Any, k: int, n: int) -> Any:
    whole = panels.transpose(1, 3, 0, 2).reshape(4 * panels.shape[1], -1)
    return (whole[:k, :n] ^ 128).view(np.int8)
