"""Element-wise operations that round once or not at all, which must give NumPy's very numbers."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check_equal
from kernel_inputs import SHAPES, SOURCES, around, normal, special_at_each_place

from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, assert_close, with_layout

UNARY = [
    (operator.neg, np.negative),
    (abs, np.abs),
    (Matrix.sign, np.sign),
    (Matrix.sqrt, np.sqrt),
    (Matrix.copy, np.copy),
    (lambda x: x.astype("float32"), lambda x: x.astype("float32")),
    (lambda x: x.astype("float64"), lambda x: x.astype("float64")),
]
BINARY = [
    (operator.add, np.add),
    (operator.sub, np.subtract),
    (Matrix.hadamard, np.multiply),
    (Matrix.divide, np.divide),
    (Matrix.maximum, np.maximum),
    (Matrix.minimum, np.minimum),
]


def check_all(a, b):
    x, y = np.asarray(a), np.asarray(b)
    for ours, numpys in UNARY:
        check_equal(ours(a), numpys(x))
    for ours, numpys in BINARY:
        check_equal(ours(a, b), numpys(x, y))


def check_power(a, b):
    assert_close(a.power(b), np.asarray(a, np.longdouble) ** np.asarray(b, np.longdouble), ulps=1)


@given(SOURCES, SHAPES, st.data())
def test_maps_with_broadcasting(dtype, source, shape, data):
    def part():
        sides = [data.draw(st.sampled_from([side, 1])) for side in shape]
        return source.matrix(sides[data.draw(st.integers(0, len(shape) - 1)) :], dtype)

    a, b = part(), part()
    check_all(a, b)
    check_power(abs(a), b)


@given(SOURCES, SHAPES)
def test_in_place_writes_its_own_elements_alone(dtype, source, shape):
    room = np.full([2 * side + 2 for side in shape], 7, dtype)
    inside = (slice(1, -1, 2),) * len(shape)
    a, b, expected = Matrix.from_numpy(room[inside]), source.matrix(shape, dtype), room.copy()
    a -= b
    expected[inside] -= np.asarray(b)
    check_equal(room, expected)


def test_every_pair_of_awkward_numbers(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, info.max, np.inf]
    values = Matrix([*sizes, *np.negative(sizes), np.nan], dtype)
    check_all(values.reshape(-1, 1), values)
    check_all(values, values.reshape(-1, 1))
    check_power(values.reshape(-1, 1), values)


def test_powers_over_the_whole_range(dtype):
    rng, widest = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    for spread in (1e-4, 0.4, widest):
        logs = rng.uniform(-spread, spread, 20_000)
        exponents = rng.uniform(-1.2, 1.1, len(logs)) * widest / logs
        check_power(Matrix(np.exp(logs), dtype), Matrix(exponents, dtype))
        check_power(-Matrix(np.exp(logs), dtype), Matrix(exponents.round(), dtype))


def test_powers_are_exact_where_they_can_be(dtype):
    for exponent in range(16):
        top = int(min(300, 2 ** (np.finfo(dtype).nmant / max(exponent, 1))))
        exact = [base**exponent for base in range(-top, top + 1)]
        assert Matrix.arange(-top, top + 1, dtype=dtype).power(exponent) == exact
    assert Matrix([4, 81, 0.0625], dtype).power([1.5, 0.25, -0.75]) == [8, 3, 8]


def test_zero_keeps_its_sign(dtype):
    zeros = Matrix([0.0, -0.0], dtype)
    for result in (zeros.copy(), zeros.sqrt(), zeros.tanh(), zeros.erf(), zeros * 2):
        assert np.signbit(result).tolist() == [False, True]
    assert np.signbit(-zeros).tolist() == [True, False]
    assert np.signbit(Matrix.ones(9, dtype=dtype) * -0.0).all()


def test_a_special_at_each_place(dtype):
    for square in special_at_each_place(dtype):
        rows, other = with_layout(square, "padded"), normal(len(square), dtype)
        for ours, numpys in UNARY[:4]:
            assert np.array_equal(ours(rows), numpys(np.asarray(rows)), equal_nan=True)
        for (ours, numpys), pair in itertools.product(BINARY, [(rows, other), (other, rows)]):
            assert np.array_equal(ours(*pair), numpys(*map(np.asarray, pair)), equal_nan=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_either_side_of_a_run(dtype, layout):
    # Rows go 4096 elements at a time, or 64 if strided; rows under 8 swap with an axis of 64.
    shapes = [(2, n) for n in around(64, 4096)] + [(2, 0), (0, 2), (2, 0, 2)]
    for shape in shapes + list(itertools.product([2], around(64), around(8))):
        a, b = with_layout(normal(shape, dtype), layout), normal(shape, dtype, 1)
        check_equal(a - b, np.asarray(a) - np.asarray(b))
        check_equal(a.copy(), a)


@given(SOURCES, SHAPES, st.booleans())
def test_allclose(dtype, source, shape, equal_nan):
    a = source.matrix(shape, dtype)
    b = source.laid_out(np.asarray(a) + source.random.choice([0, 0.25], shape).astype(dtype))
    for rtol, atol in [(0, 0), (0, 0.3), (0.3, 0.2)]:
        options = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
        assert a.allclose(b, **options) == np.allclose(np.asarray(a), np.asarray(b), **options)
