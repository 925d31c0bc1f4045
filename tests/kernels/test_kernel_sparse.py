"""Products that skip zeros. Each one here is large enough to do so at every level."""

import itertools

import numpy as np
import pytest
from kernel_bounds import check_equal
from kernel_gradients import backward, rectified_linear
from kernel_inputs import SPECIALS, normal, whole_numbers

from fwmatrix import Matrix, nn
from fwmatrix.testing import LAYOUTS, with_layout

TERMS = 16 << 18  # from which the widest vectors look for zeros


def thinned(values, share=0.3):
    return np.where(np.random.default_rng(0).random(values.shape) < share, values, 0)


def check_each(found, expected):
    for pair in zip(found, expected, strict=True):
        check_equal(*pair)


def in_narrow_slices(a, b):
    """By the tile, as so few rows never skip a term."""
    rows = [Matrix(part) * Matrix(b) for part in np.array_split(a, len(a) // 16)]
    return np.concatenate(rows)


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(63, 577, 129), (64, 513, 128), (129, 257, 191), (1030, 33, 127), (65, 300, 530)],
)
def test_either_operand_gives_the_numbers_of_the_tile(dtype, m, k, n):
    a, b = thinned(np.asarray(normal((m, k), dtype))), np.asarray(normal((k, n), dtype, 1))
    expected = in_narrow_slices(a, b)
    for left, right in itertools.product((Matrix(a), Matrix(a.T).T), (Matrix(b), Matrix(b.T).T)):
        check_equal(left * right, expected)
        check_equal(right.T * left.T, expected.T)


def test_every_width_of_panel(dtype, set_threads):
    set_threads(1)
    lanes = 64 // dtype.itemsize
    a, b = thinned(whole_numbers((700, 70), dtype)), whole_numbers((70, 21 * lanes), dtype, 1)
    expected = a @ b
    for n in [*range(13, 28), *range(28, b.shape[1], 5)]:
        check_equal(Matrix(a) * Matrix(b[:, :n]), expected[:, :n])


def test_every_layout_and_a_stack(dtype):
    a, b = thinned(whole_numbers((130, 270), dtype)), whole_numbers((270, 131), dtype, 1)
    for layout in LAYOUTS:
        left, right = with_layout(a, layout), with_layout(b, layout)
        check_equal(left * right, a @ b)
        check_equal(right.T * left.T, b.T @ a.T)
    stack = np.stack([a, whole_numbers(a.shape, dtype, 2), 0 * a])
    check_equal(Matrix(stack) * Matrix(b), stack @ b)
    check_equal(Matrix(b.T) * Matrix(stack.mT.copy()), b.T @ stack.mT)


@pytest.mark.parametrize("special", SPECIALS)
def test_zero_times_a_special_is_still_nan(dtype, special):
    a, b = thinned(whole_numbers((130, 270), dtype)), whole_numbers((270, 131), dtype, 1)
    a[5, 70] = b[0, 0] = b[269, 130] = special
    expected = in_narrow_slices(a, b)
    assert np.isnan(expected[a[:, 0] == 0, 0]).all() and np.isfinite(expected[6:, 1:130]).all()
    check_equal(Matrix(a) * Matrix(b), expected)
    check_equal(Matrix(b.T) * Matrix(a.T), expected.T)


def test_a_subnormal_is_not_a_zero(dtype):
    a = thinned(np.full((130, 270), np.finfo(dtype).smallest_subnormal), 0.02)
    b = np.full((270, 131), 2.0**100, dtype)
    check_equal(Matrix(a) * Matrix(b), a @ b)


@pytest.mark.parametrize("sizes", [(301, 130, 129), (2100, 113, 270), (70, 600, 530)])
@pytest.mark.parametrize("sparse", ["x", "d"])
def test_linear_and_its_gradients(dtype, sizes, sparse):
    tokens, d_in, d_out = sizes
    assert tokens * d_in * d_out >= TERMS
    shapes = [(tokens, d_out), (tokens, d_in), (d_in, d_out), d_out]
    d, x, w, b = (whole_numbers(shape, dtype, i) for i, shape in enumerate(shapes))
    d, x = (thinned(d), x) if sparse == "d" else (d, thinned(x))
    check_equal(nn.linear(x, w, b, activation="relu"), np.maximum(x @ w + b, 0))
    check_each(backward(nn.linear, d, x, w, b), (d @ w.T, x.T @ d, d.sum(0)))
    x = abs(x) * np.where(np.arange(d_in) % 8, 1, -1).astype(dtype)  # so that few more are zeros
    expected = d @ w.T * (x > 0), np.maximum(x, 0).T @ d, d.sum(0)
    check_each(backward(rectified_linear, d, x, w, b), expected)


def test_the_same_bits_at_any_thread_count(dtype, set_threads):
    """The sums of the first rows underflow, and one part alone meets an infinity."""
    x, d = thinned(np.asarray(normal((100, 200), dtype))), np.array(normal((100, 520), dtype))
    w = np.array(normal((200, 520), dtype, 1)) * dtype.type(0.01)
    x[:8] = np.sign(x[:8]) * np.finfo(dtype).smallest_subnormal
    w[0, -1] = np.inf
    results = set()
    for threads in (1, 2, 3, 16):
        set_threads(threads)
        found = [nn.linear(x, w)[:, :-1], backward(nn.linear, d, x, w, w[1])[1]]
        found += backward(nn.linear, thinned(d), d, np.ones((520, 520), dtype), w[1])
        results.add(b"".join(np.asarray(each).tobytes() for each in found))
    assert len(results) == 1
