import math
import pickle
from collections import Counter

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Generator, Matrix

N = 40_001
# Dvoretzky, Kiefer and Wolfowitz: N samples' distribution strays this far with a chance of 1e-6.
GAP = math.sqrt(math.log(2 / 1e-6) / (2 * N))

draws = pytest.mark.parametrize("draw", [Matrix.uniform, Matrix.normal])
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])


def gap_from_uniform(shares):
    return np.abs(np.sort(shares) - np.arange(1, N + 1) / N).max()


@dtypes
def test_uniform_is_evenly_spread(dtype):
    A = Matrix.uniform(N, low=-2, high=6, seed=0, dtype=dtype)
    assert A.dtype == dtype
    assert -2 <= A.min() < A.max() < 6
    assert gap_from_uniform((np.asarray(A) + 2) / 8) < GAP


@dtypes
def test_normal_follows_the_bell_curve(dtype):
    A = Matrix.normal(N, mean=3, std=2, seed=0, dtype=dtype)
    assert A.dtype == dtype
    assert gap_from_uniform([math.erfc((3 - x) / 2 / math.sqrt(2)) / 2 for x in A.tolist()]) < GAP


@draws
def test_neighbouring_elements_and_seeds_are_uncorrelated(draw):
    x, y = (np.asarray(draw(N, seed=seed)) for seed in (0, 1))
    # The correlation of independent samples has a standard deviation of 1 / sqrt(N).
    for first, second in ((x[1:], x[:-1]), (x, y), (x[1:], y[:-1]), (x[:-1], y[1:])):
        assert abs(np.corrcoef(first, second)[0, 1]) < 5 / math.sqrt(N)


@dtypes
def test_rounding_never_reaches_high(dtype):
    high = 1 + float(np.finfo(dtype).eps)
    assert Matrix.uniform(100, low=1, high=high, seed=0, dtype=dtype) == Matrix.ones(100)


@draws
def test_a_seed_fixes_the_numbers_at_any_thread_count(draw, set_threads):
    set_threads(1)
    first = draw(201, 199, seed=5)
    set_threads(3)
    assert draw(201, 199, seed=np.int64(5)) == first
    assert draw(201, 199, seed=6) != first


@draws
@pytest.mark.parametrize("make", [Generator, np.random.default_rng, np.random.RandomState])
def test_a_shared_generator_moves_on(draw, make):
    one, other = make(1), make(1)
    first, second = draw(4, seed=one), draw(4, seed=one)
    assert first != second
    assert [draw(4, seed=other), draw(4, seed=other)] == [first, second]


def test_the_default_stream_can_be_seeded():
    fwmatrix.seed(3)
    first = [Matrix.normal(4), Matrix.normal(4)]
    fwmatrix.seed(3)
    Matrix.normal(4, seed=0)  # leaves the stream alone
    assert [Matrix.normal(4), Matrix.normal(4)] == first
    assert first[0] != first[1]
    fwmatrix.seed(None)
    assert Matrix.normal(4) != first[0]


def test_a_pickled_generator_carries_on():
    generator = Generator(0)
    Matrix.normal(2, seed=generator)
    restored = pickle.loads(pickle.dumps(generator))
    assert Matrix.normal(4, seed=restored) == Matrix.normal(4, seed=generator)


def test_every_permutation_is_as_likely():
    generator = Generator(0)
    assert generator.permutation(0) == []
    assert sorted(generator.permutation(100)) == list(range(100))
    counts = Counter(tuple(generator.permutation(3)) for _ in range(6000))
    assert len(counts) == 6
    # Five standard deviations of a binomial count.
    assert all(abs(count - 1000) < 5 * math.sqrt(6000 * 5 / 36) for count in counts.values())


@pytest.mark.parametrize(
    ("draw", "options", "error", "message"),
    [
        (Matrix.uniform, {"low": 1, "high": 0}, ValueError, "range"),
        (Matrix.uniform, {"high": math.inf}, ValueError, "range"),
        (Matrix.uniform, {"low": math.nan}, ValueError, "range"),
        (Matrix.uniform, {"low": -1e308, "high": 1e308}, ValueError, "range"),
        (Matrix.uniform, {"high": 1e39, "dtype": "float32"}, ValueError, "float32"),
        (Matrix.normal, {"std": -1}, ValueError, "std"),
        (Matrix.normal, {"seed": -1}, ValueError, "seed"),
        (Matrix.normal, {"seed": 2**64}, ValueError, "seed"),
        (Matrix.normal, {"seed": 1.5}, TypeError, "seed"),
    ],
)
def test_bad_options(draw, options, error, message):
    with pytest.raises(error, match=message):
        draw(2, **options)
