import itertools

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward, rectified_linear
from kernel_inputs import (
    LEADING,
    SOURCES,
    WIDTHS,
    around,
    normal,
    special_at_each_place,
    whole_numbers,
)

from fwmatrix import Matrix, nn
from fwmatrix.testing import LAYOUTS, with_layout

SIDES = WIDTHS | st.sampled_from([1, 0])


def both_orders(array):
    """By rows and by columns, each in a block of exactly its size."""
    return Matrix(array), Matrix(array.T).T


def check_exactly(dtype, m, k, n):
    a, b, bias = (whole_numbers(shape, dtype, i) for i, shape in enumerate([(m, k), (k, n), n]))
    expected = a @ b
    for left, right in itertools.product(both_orders(a), both_orders(b)):
        assert np.array_equal(left * right, expected), (m, k, n)
        assert np.array_equal(nn.linear(left, right, Matrix(bias)), expected + bias), (m, k, n)


@given(SOURCES, SIDES, SIDES, SIDES)
def test_product(dtype, source, m, k, n):
    a, b = source.matrix((m, k), dtype), source.matrix((k, n), dtype)
    check(a * b, exact(a) @ exact(b))


@given(SOURCES, st.integers(0, 3), st.integers(1, 8), WIDTHS, st.integers(1, 18))
def test_stacks_and_vectors_broadcast(dtype, source, sheets, m, k, n):
    lefts = [source.matrix(shape, dtype) for shape in [(sheets, m, k), (1, m, k), (m, k), (k,)]]
    rights = [source.matrix(shape, dtype) for shape in [(sheets, k, n), (1, k, n), (k, n), (k,)]]
    for a, b in itertools.product(lefts, rights):
        check(a @ b, exact(a) @ exact(b))


@given(SOURCES, LEADING, SIDES, SIDES, st.booleans())
def test_linear(dtype, source, leading, d_in, d_out, biased):
    shapes = [(*leading, d_in), (d_in, d_out), (d_out,)][: 2 + biased]
    operands = [source.matrix(shape, dtype) for shape in shapes]
    d = source.matrix((*leading, d_out), dtype)
    check(nn.linear(*operands), twins.linear(*map(exact, operands)))
    check(backward(nn.linear, d, *operands), twins.linear_backward(*map(exact, [d, *operands])))


@given(SOURCES, LEADING, SIDES, SIDES)
def test_rectified_is_the_gradient_of_relu_after_the_products(dtype, source, leading, d_in, d_out):
    x, d = (source.matrix((*leading, width), dtype) for width in (d_in, d_out))
    w = source.matrix((d_in, d_out), dtype)
    d_x, d_w = twins.linear_backward(*map(exact, (d, nn.relu(x), w)))
    check(backward(rectified_linear, d, x, w), (d_x.where(~(np.asarray(x) <= 0), 0), d_w))


@pytest.mark.parametrize(
    "sizes",
    [
        (3001, 17, 23),
        (771, 130, 129),
        (290, 300, 270),
        (5000, 1, 70),
        (5000, 70, 1),
        (270000, 1, 1),
    ],
)
def test_gradients_over_many_tokens(dtype, sizes):
    tokens, d_in, d_out = sizes
    shapes = [(tokens, d_out), (tokens, d_in), (d_in, d_out), d_out]
    d, x, w, b = (whole_numbers(shape, dtype, i) for i, shape in enumerate(shapes))
    for forward, expected in [
        (nn.linear, (d @ w.T, x.T @ d, d.sum(0))),
        (rectified_linear, (d @ w.T * (x > 0), np.maximum(x, 0).T @ d, d.sum(0))),
    ]:
        for operands in itertools.product(*map(both_orders, (d, x, w))):
            assert all(map(np.array_equal, backward(forward, *operands, b), expected))


def test_every_shape_up_to_17(dtype):
    a, b, bias = (whole_numbers(shape, dtype, i) for i, shape in enumerate([(17, 17)] * 2 + [17]))
    sides = range(1, 18)
    for k in sides:
        lefts = {m: both_orders(a[:m, :k]) for m in sides}
        product = a[:, :k] @ b[:k]
        for n in sides:
            rights, row = both_orders(b[:k, :n]), Matrix(bias[:n])
            for m in sides:
                pairs = list(itertools.product(lefts[m], rights))
                results = [left * right for left, right in pairs]
                results += [nn.linear(left, right, row) - row for left, right in pairs]
                assert (np.array(results) == product[:m, :n]).all(), (m, k, n)


EDGES = {
    # Tiles have 6 rows and 4 to 64 columns.
    "tiles": (around(6, 12), [1, 5], around(16, 24, 32, 48, 64, 96, 128)),
    # A block of b has 128 or 256 columns, and a depth of up to 256, in steps of 8.
    "blocks across": ([2, 7, 25], [3, 257], around(128, 256, 512)),
    "blocks deep": ([2, 7, 25], around(256, 272, 512, 768), [2, 16, 33]),
    # An operand is packed once it spans 32 KB, and a in blocks of 96 rows.
    "packing a": (around(64, 96, 128, 192), around(64), [3, 16]),
    "packing b": ([25], around(64, 128), [32, 64, 128]),
    # Up to 24 rows read a b of up to 4 MB in place; only 6, if its stride is a multiple of 4 KB.
    "b in place": ([6, 7, 24, 25], [70], [513, 1024]),
    "b too large for that": ([7], [510, 512, 1020, 1024], [1025]),
    # A row goes 1024 columns at a time, and halves a sum of more than 128 rows or 128 vectors.
    "one row": ([1], [1, 4, *around(128)], around(1024, 2048)),
    "one column": (around(1024), [1, 4, *around(128)], [1]),
    "long dots": ([1], around(256, 512, 1024, 2048), [1, 3]),
    # Up to 4 rows go by dots, three at a time, from a depth of 24 or 32 for each row.
    "few rows": ([2, 3, 4, 5], [*around(48, 64, 96, 128), 4200], [1, 3, 8]),
    # So do up to 4 columns, from 64 rows on. With a transposed, up to 8 change places with it.
    "few columns": ([63, 64, 65], [*around(24, 48, 96, 128), 2100], [2, 3, 4, 5, 8, 9]),
    # The columns of a transposed a are a multiple of 8 KB apart.
    "clashing columns": ([2048], [5, 33], [9, 17]),
}


@pytest.mark.parametrize("edge", EDGES)
def test_either_side_of_an_edge(dtype, edge):
    for m, k, n in itertools.product(*EDGES[edge]):
        check_exactly(dtype, m, k, n)


@pytest.mark.parametrize("threads", [2, 3])
def test_either_side_of_threading(dtype, threads, set_threads):
    set_threads(threads)
    # The work is m n (k / (2 lanes) + 1) cycles. Threads start at 32768, and a third at 49152.
    for lanes, cycles in itertools.product([2, 4, 8, 16], [32768, 49152]):
        for m in around(cycles // (64 * 4)):
            check_exactly(dtype, m, 6 * lanes, 64)
    # For one row it is a cycle for every 16 bytes, and the columns are split from 16384 elements.
    for n in around(16384 // 64, 32768 * 16 // (64 * dtype.itemsize)):
        check_exactly(dtype, 1, 64, n)
    for m in around(768, 1536):  # a part has at most 768 rows
        check_exactly(dtype, m, 5, 45)
    check_exactly(dtype, 2, 40000, 3)  # more parts than tiles


def test_few_columns_in_any_layout_and_in_stacks(dtype):
    a, b = whole_numbers((3, 70, 300), dtype), whole_numbers((3, 300, 2), dtype, 1)
    for layout, left, right in itertools.product(LAYOUTS, (a, a[0]), (b, b[0])):
        check_equal(with_layout(left, layout) * with_layout(right, layout), left @ right)


def test_equal_rows_give_equal_dots_wherever_they_stand(dtype):
    for k, n in itertools.product((37, 300, 2100), (2, 3, 4)):
        a, b = Matrix(np.tile(normal(k, dtype), (65, 1))), normal((k, n), dtype, 1)
        for found in (a * b, a @ b[:, 0].copy()):
            assert len(np.unique(np.asarray(found), axis=0)) == 1


def test_every_pair_of_layouts(dtype):
    a, b = whole_numbers((13, 300), dtype), whole_numbers((300, 70), dtype, 1)
    for first, second in itertools.product(LAYOUTS, repeat=2):
        check_equal(with_layout(a, first) * with_layout(b, second), a @ b)
    check_equal(Matrix(a)[::2, ::-1] * Matrix(b), a[::2, ::-1] @ b)


@pytest.mark.parametrize("m", [1, 7])
def test_operands_whose_elements_repeat(dtype, m):
    line = whole_numbers(64, dtype)

    def views(*shape):
        steps = itertools.product([0, dtype.itemsize], repeat=2)
        return [np.lib.stride_tricks.as_strided(line, shape, step) for step in steps]

    for a, b in itertools.product(views(m, 19), views(19, 32)):
        check_equal(Matrix.from_numpy(a) * Matrix.from_numpy(b), a.copy() @ b.copy())


def test_a_special_reaches_its_own_row_or_column_alone(dtype):
    for n in range(1, 34):
        for special in (np.nan, np.inf):
            a, b = np.ones((n, 7, 3), dtype), np.ones((n, 3, n), dtype)
            a[:, 6, 2] = b[range(n), 1, range(n)] = special
            check(Matrix(a) * Matrix(b), exact(a) @ exact(b))
            check(Matrix(a[:, :1]) * Matrix(b), exact(a[:, :1]) @ exact(b))


def test_a_special_at_each_place_of_a_dot_product(dtype):
    for square in special_at_each_place(dtype):
        vector = Matrix.ones(len(square), dtype=dtype)
        check_equal(square @ vector, np.diagonal(square))


def test_an_empty_sum_is_zero(dtype):
    a, b = Matrix.zeros(3, 0, dtype=dtype), Matrix.zeros(0, 4, dtype=dtype)
    check_equal(a * b, np.zeros((3, 4), dtype))
    check_equal(nn.linear(a, b, Matrix.ones(4, dtype=dtype)), np.ones((3, 4), dtype))
