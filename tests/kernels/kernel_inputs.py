"""Operands for the kernel tests."""

import numpy as np
from hypothesis import note
from hypothesis import strategies as st

from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, with_layout

SPECIALS = (np.nan, np.inf, -np.inf)

# A vector has up to 16 lanes, and the reductions take four vectors at a time.
WIDTHS = st.integers(1, 35) | st.sampled_from([63, 64, 65, 130])
LEADING = st.lists(st.sampled_from([2, 1, 3, 7, 0]), max_size=2).map(tuple)
MANY = st.sampled_from([(2, 1, 3), (2, 3, 2), (2, 0, 2), (3, 1, 2, 2), (2, 2, 1, 2, 2)])
SHAPES = st.builds(lambda leading, width: (*leading, width), LEADING | LEADING | MANY, WIDTHS)
LENGTHS = st.lists(st.integers(0, 9), max_size=4)


class Source:
    """Draws operands from one seed, which is far quicker than Hypothesis drawing each element."""

    def __init__(self, seed, with_specials):
        self.seed, self.with_specials = seed, with_specials
        self.random = np.random.default_rng(seed)

    def __repr__(self):
        return f"Source({self.seed}, {self.with_specials})"

    def matrix(self, shape, dtype, scale=1.0):
        """Normally distributed, in any layout, and perhaps with a NaN or an infinity."""
        values = (scale * self.random.standard_normal(shape)).astype(dtype)
        if self.with_specials and values.size and self.random.random() < 0.5:
            values.flat[self.random.integers(values.size)] = self.random.choice(SPECIALS)
        return self.laid_out(values)

    def laid_out(self, values):
        layout = str(self.random.choice(LAYOUTS))
        note(f"shape {np.shape(values)} is {layout}")
        return with_layout(values, layout)

    def ids(self, limit, shape):
        return self.random.integers(limit, size=shape)


FINITE = st.builds(Source, st.integers(0, 2**32), st.just(False))
SOURCES = st.builds(Source, st.integers(0, 2**32), st.sampled_from([False, False, True]))


def normal(shape, dtype, seed=0):
    """Contiguous, and in a block of exactly its size, whose ends the sanitizer guards."""
    return Matrix(np.random.default_rng(seed).standard_normal(shape), dtype)


def whole_numbers(shape, dtype, seed=0):
    """So small that sums of their products are exact, in any order."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(dtype)


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)})


def special_at_each_place(dtype):
    """For each length from 1 to 33 and each special, a square with it along the diagonal."""
    for n in range(1, 34):
        for special in SPECIALS:
            square = normal((n, n), dtype, seed=n)
            np.fill_diagonal(np.asarray(square), special)
            yield square
