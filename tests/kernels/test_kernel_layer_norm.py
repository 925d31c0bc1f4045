import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward
from kernel_inputs import SHAPES, SOURCES, around, normal, special_at_each_place, whole_numbers

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close


def gradients(d_out, x, gamma, beta, eps=1e-5):
    return backward(lambda *operands: nn.layer_norm(*operands, eps), d_out, x, gamma, beta)


def check_both(d_out, x, gamma, beta, eps=1e-5):
    operands = [exact(each) for each in (d_out, x, gamma, beta)]
    check(nn.layer_norm(x, gamma, beta, eps), twins.layer_norm(*operands[1:], eps))
    check(gradients(d_out, x, gamma, beta, eps), twins.layer_norm_backward(*operands, eps))


def operands_for(x):
    """(d_out, x, gamma, beta)"""
    width = x.shape[-1]
    return normal(x.shape, x.dtype, 1), x, normal(width, x.dtype, 2), normal(width, x.dtype, 3)


@given(SOURCES, SHAPES, st.sampled_from([0, 1000]), st.sampled_from([1e-5, 1e-12, 1]))
def test_layer_norm(dtype, source, shape, mean, eps):
    d_out, x = source.matrix(shape, dtype), source.matrix(shape, dtype)
    x += mean
    check_both(d_out, x, source.matrix(shape[-1], dtype), source.matrix(shape[-1], dtype), eps)


def test_either_side_of_an_edge(dtype):
    # Rows are cut at 32 and 128 vectors; the gains' gradients at 32 rows and 128 such blocks.
    shapes = [(2, n) for n in around(64, 128, 256, 512, 1024, 2048)]
    for shape in shapes + [(m, 3) for m in around(32, 64, 4096)]:
        check_both(*operands_for(normal(shape, dtype)))


def test_a_special_at_each_place_spoils_its_own_row_alone(dtype):
    for square in special_at_each_place(dtype):
        n = len(square)
        d_out, x, gamma, beta = operands_for(Matrix(np.vstack([square, normal((1, n), dtype)])))
        out, d_x = nn.layer_norm(x, gamma, beta), gradients(d_out, x, gamma, beta)[0]
        assert np.isnan(out[:n]).all() and np.isnan(d_x[:n]).all()
        assert out[n] == nn.layer_norm(x[n], gamma, beta)
        assert d_x[n] == gradients(d_out[n], x[n], gamma, beta)[0]


@pytest.mark.usefixtures("simd_level")
def test_four_numbers_around_40000():
    x = Matrix([40000, 40001, 40002, 40003], "float32")
    out = nn.layer_norm(x, Matrix.ones(4, dtype="float32"), Matrix.zeros(4, dtype="float32"))
    assert_close(out, [-1.3416, -0.4472, 0.4472, 1.3416], atol=5e-5)  # given to four decimals


@pytest.mark.parametrize("n", [3, 7, 49, 100])
def test_a_mean_that_takes_every_digit(dtype, n):
    """The mean is off by a few units, no more than the spread, so the bound is as without it."""
    d_out, small, gamma, beta = operands_for(Matrix(whole_numbers((5, n), dtype)))
    x = small + 1 / float(np.finfo(dtype).eps)
    operands = [exact(each) for each in (d_out, small, gamma, beta)]
    check(nn.layer_norm(x, gamma, beta), twins.layer_norm(*operands[1:]))
    check(gradients(d_out, x, gamma, beta), twins.layer_norm_backward(*operands))


def test_a_constant_row_is_as_a_row_of_zeros(dtype):
    sizes = np.geomspace(1e-30, np.finfo(dtype).max / 3, 60).astype(dtype)
    for n in range(1, 110):
        d_out, x, gamma, beta = operands_for(Matrix(np.repeat(sizes[:, None], n, axis=1)))
        zeros = Matrix.zeros(x.shape, dtype=dtype)
        assert nn.layer_norm(x, gamma, beta) == zeros + beta, n
        expected = gradients(d_out, zeros, gamma, beta)
        assert gradients(d_out, x, gamma, beta) == expected, n


@pytest.mark.parametrize("share", [-0.9, -0.55, -0.45, 0.45, 0.55, 0.97])
def test_rows_whose_squares_overflow_or_vanish(dtype, share):
    """Without eps, scaling x by a power of two scales d_x back and changes nothing else."""
    factor = 2.0 ** int(share * np.finfo(dtype).maxexp)
    d_out, x, gamma, beta = operands_for(Matrix(whole_numbers((3, 37), dtype)))
    operands = [exact(each) for each in (d_out, x, gamma, beta)]
    check(nn.layer_norm(x * factor, gamma, beta, 0), twins.layer_norm(*operands[1:], 0))
    d_x, *others = gradients(d_out, x * factor, gamma, beta, 0)
    d_twin, *other_twins = twins.layer_norm_backward(*operands, 0)
    check((d_x, *others), (d_twin / factor, *other_twins))


def test_a_row_has_the_same_bits_whatever_its_neighbours(dtype):
    d_out, x, gamma, beta = operands_for(Matrix(whole_numbers((3, 7, 37), dtype)))
    x[0, 2], x[1, 6] = x[0, 2] * float(np.finfo(dtype).max / 100), 5
    out, d_x = nn.layer_norm(x, gamma, beta), gradients(d_out, x, gamma, beta)[0]
    for at in np.ndindex(3, 7):
        check_equal(out[at], nn.layer_norm(x[at], gamma, beta))
        check_equal(d_x[at], gradients(d_out[at], x[at], gamma, beta)[0])


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (2, 0, 3)])
def test_empty(dtype, shape):
    d_out, x, gamma, beta = operands_for(Matrix.zeros(shape, dtype=dtype))
    check_equal(nn.layer_norm(x, gamma, beta), x)
    assert gradients(d_out, x, gamma, beta) == (x, gamma * 0, beta * 0)
