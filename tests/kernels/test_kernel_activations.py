import functools

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward
from kernel_inputs import SHAPES, SOURCES

from fwmatrix import Matrix, nn

KERNELS = {
    "relu": nn.relu,
    "gelu": nn.gelu,
    "gelu_tanh": functools.partial(nn.gelu, approximate=True),
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
}

pytestmark = pytest.mark.parametrize("name", KERNELS)


@functools.cache
def sweep(name, dtype):
    """(d_out, x, out, d_x), from the subnormals to the largest number, densest where it bends."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    spread = np.geomspace(np.longdouble(info.smallest_subnormal), info.max, 200)
    sizes = np.concatenate([[0], spread, *(random.uniform(0, top, 200) for top in (4, 40, 800))])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    d_out = random.standard_normal(len(x)).astype(dtype)
    slope = getattr(twins, f"{name}_slope")(exact(x))
    return d_out, x, getattr(twins, name)(exact(x)), exact(d_out) * slope


def test_over_the_whole_range(dtype, name):
    forward, (d_out, x, out, d_x) = KERNELS[name], sweep(name, dtype)
    check((forward(x), *backward(forward, d_out, x)), (out, d_x))


@given(source=SOURCES, shape=SHAPES)
def test_any_shape_and_layout(dtype, name, source, shape):
    forward, (d_out, x, out, d_x) = KERNELS[name], sweep(name, dtype)
    chosen = source.ids(len(x), shape)
    d_out, x = source.laid_out(d_out[chosen]), source.laid_out(x[chosen])
    check((forward(x), *backward(forward, d_out, x)), (out[chosen], d_x[chosen]))


def test_the_limits_at_each_place(dtype, name):
    forward = KERNELS[name]
    limits = [  # x, the output and the slope
        (-np.inf, 0, 0),
        (np.inf, 1, 0) if name == "sigmoid" else (np.inf, np.inf, 1),
        (np.nan, np.nan, 1 if name == "relu" else np.nan),
    ]
    two = Matrix([2], dtype)
    usual = float(forward(two)), float(*backward(forward, two / 2, two))
    for n in range(1, 34):
        here, ones = np.eye(n, n + 1, dtype=bool), Matrix.ones(n, n, dtype=dtype)
        for value, *special in limits:
            x = Matrix(np.where(here, value, 2), dtype)[:, :n]
            expected = [np.where(here, *pair)[:, :n] for pair in zip(special, usual, strict=True)]
            check_equal([forward(x), *backward(forward, ones, x)], np.array(expected, dtype))
