import itertools

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from kernel_bounds import check, check_equal, exact
from kernel_inputs import SHAPES, SOURCES, around, normal, special_at_each_place, whole_numbers

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close


def check_extremes(x, axis):
    array = np.asarray(x)
    for name in ("max", "min", "argmax", "argmin"):
        ours, numpys = getattr(x, name)(axis), getattr(array, name)(axis)
        assert np.array_equal(np.ravel(ours), np.ravel(numpys), equal_nan=True), name


@given(SOURCES, SHAPES)
def test_reductions_along_each_axis(dtype, source, shape):
    x = source.matrix(shape, dtype)
    for axis in [None, *range(x.ndim)]:
        check(x.sum(axis), exact(x).sum(axis))
        check(x.mean(axis), exact(x).mean(axis))
        check(x.var(axis), twins.variance(exact(x), axis))
        if x.size if axis is None else shape[axis]:
            check_extremes(x, axis)


def test_a_special_at_each_place(dtype):
    for square in special_at_each_place(dtype):
        for axis in (0, 1):
            assert np.array_equal(square.sum(axis), np.diagonal(square), equal_nan=True)
            check_extremes(square, axis)


def test_a_tail_is_not_filled_with_zeros(dtype):
    for n in range(1, 70):
        x = abs(normal((2, n), dtype)) + 1
        check_extremes(x, 1)
        check_extremes(-x, 1)


def test_either_side_of_an_edge(dtype):
    # Sums are halved beyond 128 vectors or 128 rows, and columns go 16 to 1024 at a time.
    shapes = [(2, n) for n in around(256, 512, 1024, 2048, 4096)]
    for shape in shapes + list(itertools.product(around(4, 128, 256), around(16))):
        array = whole_numbers(shape, dtype)  # with many ties, of which the first must win
        for axis in (0, 1):
            check_equal(Matrix(array).sum(axis), array.sum(axis))
            check_extremes(Matrix(array), axis)


@pytest.mark.usefixtures("simd_level")
def test_long_sums_stay_accurate():
    x = Matrix(np.full((2_000_000, 2), 0.1, "float32"))
    assert_close(x.sum(0), [200_000] * 2, rtol=1e-5)
    assert_close(x.reshape(2, -1).sum(1), [200_000] * 2, rtol=1e-5)
    assert_close(x.sum(), 400_000, rtol=1e-5)
    assert_close(nn.mean_pool(x), [[0.1, 0.1]], rtol=1e-5)
    assert_close(x.reshape(-1) @ x.reshape(-1), 40_000, rtol=1e-5)
    assert_close(nn.global_norm([x]), 200, rtol=1e-5)


def test_variance_under_a_large_mean(dtype):
    x = Matrix([0, 1, 2, 3], dtype) + 1 / float(np.finfo(dtype).eps)
    assert x.var() == 1.25
