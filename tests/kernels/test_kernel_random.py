import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward
from kernel_inputs import SHAPES, SOURCES, around, normal, special_at_each_place

from fwmatrix import Generator, Matrix, nn

SEEDS = st.integers(0, 2**64 - 1)
COUNT = 100_000
# By Dvoretzky, Kiefer and Wolfowitz, an empirical distribution function strays further than this
# with a probability of 2 exp(-2 COUNT STRAY^2) = 1e-9. By Hoeffding, so does one frequency.
STRAY = np.sqrt(np.log(2e9) / (2 * COUNT))


def check_dropout(d_out, x, rate, seed):
    keeps = twins.dropout_keeps(x.size, rate, seed).reshape(x.shape)
    scale = exact(x).rounded(1 / (twins.ONE - rate), times=3)

    def forward(x):
        return nn.dropout(x, rate, seed=seed)[0]

    check(forward(x), (exact(x) * scale).where(keeps, 0))
    check(*backward(forward, d_out, x), (exact(d_out) * scale).where(keeps, 0))


@given(SOURCES, SHAPES, st.sampled_from([0.1, 0, 0.5, 0.99]), SEEDS)
def test_dropout(dtype, source, shape, rate, seed):
    check_dropout(source.matrix(shape, dtype), source.matrix(shape, dtype), rate, seed)


def test_dropout_either_side_of_a_run(dtype):
    for n in around(4096):
        check_dropout(normal(n, dtype), normal(n, dtype, 1), 0.3, seed=n)


def test_a_dropped_special_becomes_zero(dtype):
    for square in special_at_each_place(dtype):
        keeps = np.asarray(nn.dropout(np.ones(square.shape), 0.5, seed=0)[0]) > 0
        check_equal(nn.dropout(square, 0.5, seed=0)[0], np.where(keeps, square * 2, 0))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_is_independent_across_places_and_calls(rate):
    generator, ones = Generator(0), Matrix.ones(2 * COUNT + 4096)
    first, second = (np.asarray(nn.dropout(ones, rate, seed=generator)[0]) == 0 for _ in range(2))
    assert first[:COUNT].mean() == pytest.approx(rate, abs=STRAY)
    for other in (second, first[1:], first[4095:]):  # odd lags, so that no element is in two pairs
        both = (first[::2][:COUNT] & other[::2][:COUNT]).mean()
        assert both == pytest.approx(rate**2, abs=STRAY)


@pytest.mark.parametrize("precision", ["float32", "float64"])
class TestDraws:
    @given(count=st.integers(0, 33), seed=SEEDS, low=st.integers(-9, 9), width=st.integers(1, 99))
    def test_against_the_twins(self, precision, count, seed, low, width):
        drawn = Matrix.uniform(count, low=low, high=low + width, seed=seed, dtype=precision)
        check(drawn, twins.uniform(count, low, low + width, seed, precision))
        drawn = Matrix.normal(count, mean=low, std=width, seed=seed, dtype=precision)
        check(drawn, twins.normal(count, low, width, seed, precision))

    def test_distributions(self, precision):
        points = np.linspace(-4, 4, 81)
        for draw, cdf in [
            (Matrix.uniform, np.clip(points, 0, 1)),
            (Matrix.normal, (1 + twins.erf(points / np.sqrt(2))) / 2),
        ]:
            drawn = np.sort(draw(COUNT, seed=0, dtype=precision))
            assert np.abs(np.searchsorted(drawn, points) / COUNT - cdf).max() < STRAY

    def test_uniform_never_reaches_its_upper_end(self, precision):
        step = float(np.finfo(precision).eps)
        drawn = Matrix.uniform(1000, low=1, high=1 + 2 * step, seed=0, dtype=precision)
        assert set(drawn.tolist()) == {1, 1 + step}
