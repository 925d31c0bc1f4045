"""The functions of one number, in ULPs."""

import functools

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from kernel_bounds import ULPS, check_equal
from kernel_inputs import SHAPES, SOURCES, SPECIALS

from fwmatrix import Matrix
from fwmatrix.testing import assert_close

TWINS = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": twins.erf}
TWINS |= {"sin": np.sin, "cos": np.cos, "log1p": np.log1p}

pytestmark = pytest.mark.parametrize("name", TWINS)


@functools.cache
def sweep(name, dtype):
    """Every binade, the stretch where the function bends, and the neighbours of each seam."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    count = 4000 if name == "erf" else 40000  # mpmath is slow
    word = np.dtype(f"u{dtype.itemsize}")
    spread = np.linspace(0, float(np.array(info.max).view(word)), count, endpoint=False)
    spread = spread.astype(word) + random.integers(2**16, size=count, dtype=word)
    ends = [info.smallest_subnormal, info.smallest_normal, info.max]
    seams = np.array([*ends, *np.log(ends), np.log(2) / 2, 0.625, 0.5**0.5, 1, 2**0.5], dtype)
    neighbours = np.abs(seams).view(word)[:, None] + np.arange(9, dtype=word) - word.type(1)
    widest = -np.log(info.smallest_subnormal) + 10 if name == "exp" else 20
    bends = [random.uniform(0, top, count // 2).astype(dtype) for top in (2, widest)]
    sizes = np.concatenate([spread.view(dtype), neighbours.view(dtype).ravel(), *bends])
    x = np.concatenate([sizes, -sizes, np.array(SPECIALS, dtype)])
    return x, TWINS[name](x.astype(np.longdouble))


def test_over_the_whole_range(dtype, name):
    x, expected = sweep(name, dtype)
    assert_close(getattr(Matrix(x), name)(), expected, ulps=ULPS[name])


@given(source=SOURCES, shape=SHAPES)
def test_layout_changes_no_bit(dtype, name, source, shape):
    x = source.matrix(shape, dtype)
    check_equal(getattr(x, name)(), getattr(x.copy(), name)())


def test_place_changes_no_bit(dtype, name):
    function = getattr(Matrix, name)
    for value in (*SPECIALS, 0, 0.3, -1.7, 30):
        alone, others = (float(function(Matrix([x], dtype))) for x in (value, 2))
        for n in range(1, 34):
            here = np.eye(n, n + 1, dtype=bool)  # the spare column keeps the rows apart
            result = function(Matrix(np.where(here, value, 2), dtype)[:, :n])
            assert np.array_equal(result, np.where(here, alone, others)[:, :n], equal_nan=True)
