import functools

import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import exact
from kernel_inputs import FINITE, WIDTHS, normal, whole_numbers

from fwmatrix import Generator, Matrix, nn

DRAWS = 20_000


@given(FINITE, st.integers(0, 3), WIDTHS | st.just(700), st.integers(1, 40), st.booleans())
def test_top_log_probs(dtype, source, rows, n, k, with_ties):
    x = source.matrix((rows, n), dtype, 5)
    x = source.laid_out(whole_numbers((rows, n), dtype, source.seed)) if with_ties else x
    shifted = twins.below_top(exact(x))
    twin = shifted - shifted.exp().flushed().sum(keepdims=True).log()
    found = nn.top_log_probs(x, k)
    assert len(found) == rows
    for row, pairs in enumerate(found):
        ids, log_probs = map(list, zip(*pairs, strict=True))
        assert ids == np.argsort(-np.asarray(x)[row], kind="stable")[:k].tolist()
        assert (abs(log_probs - twin.value[row, ids]) <= twin.error[row, ids]).all()
    assert nn.sample(x, temperature=0) == [pairs[0][0] for pairs in found]


def filtered(logits, temperature=1, top_k=None, top_p=1, min_p=0):
    probs = np.exp((logits - logits.max()) / temperature)
    order = np.argsort(-logits, kind="stable")[:top_k]
    shares = probs[order] / probs[order].sum()
    kept = order[np.cumsum(shares) - shares < top_p]
    kept = kept[probs[kept] >= min_p]
    expected = np.zeros(len(logits))
    expected[kept] = probs[kept] / probs[kept].sum()
    return expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 7},
        {"top_k": 10**30, "temperature": 3},
        {"top_p": 0.3},
        {"top_p": 0.95},  # more than the first guess at the number of candidates
        {"top_k": 40, "top_p": 0.8, "temperature": 0.8},
        {"min_p": 0.3},
        {"min_p": 0.05},  # so is this
        {"min_p": 0.2, "top_k": 40, "top_p": 0.9, "temperature": 0.8},
    ],
    ids=str,
)
def test_frequencies_follow_the_filtered_distribution(dtype, options):
    logits = np.array(normal(150, dtype))
    logits[3] = -np.inf
    expected = DRAWS * filtered(logits.astype(float), **options)
    drawn = nn.sample(np.broadcast_to(logits, (DRAWS, 150)), seed=0, **options)
    counts, possible = np.bincount(drawn, minlength=150), expected > 0
    assert not counts[~possible].any()
    assert counts[expected > 20].all()
    # Pearson's statistic has mean df and variance 2 df; five deviations are well under 1 in 1000.
    df = possible.sum() - 1
    assert ((counts - expected)[possible] ** 2 / expected[possible]).sum() < df + 5 * (
        2 * df
    ) ** 0.5


def test_seeds_and_extreme_settings(dtype):
    x, shared = normal((50, 33), dtype), Generator(0)
    assert nn.sample(x, seed=1) == nn.sample(x, seed=1) != nn.sample(x, seed=2)
    assert nn.sample(x, seed=shared) != nn.sample(x, seed=shared)
    for options in ({"temperature": 1e-300}, {"top_k": 1}, {"top_p": 1e-300}, {"min_p": 1}):
        assert nn.sample(x, **options) == x.argmax(axis=1).tolist()
    assert set(nn.sample([[-np.inf, 0, 9]] * 50, temperature=1e300, seed=0)) == {1, 2}


def test_greedy_takes_the_first_of_the_best_and_draws_no_number(dtype):
    x, shared = normal((50, 33), dtype), Generator(0)
    assert nn.sample(np.array([[0, 2, 2], [-np.inf, -9, -9]], dtype), temperature=0) == [1, 1]
    assert nn.sample(x, temperature=0, seed=shared) == x.argmax(axis=1).tolist()
    assert nn.sample(x, seed=shared) == nn.sample(x, seed=Generator(0))
    with pytest.raises(FloatingPointError, match="only -inf"):
        nn.sample(np.full((1, 40), -np.inf, dtype), temperature=0)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_row_without_a_distribution_is_refused(dtype, special):
    greedy = functools.partial(nn.sample, temperature=0)
    for n in (1, 2, 17, 33, 140):
        for place in range(n):
            x = normal((2, n), dtype)
            x[1, place] = special
            for choose in (nn.sample, greedy, lambda x: nn.top_log_probs(x, 2)):
                with pytest.raises(FloatingPointError, match="row 1"):
                    choose(x)
    with pytest.raises(FloatingPointError, match="row 0"):
        nn.sample([[-np.inf, -np.inf]], top_k=1)


@pytest.mark.parametrize(
    "options",
    [{"temperature": -1}, {"temperature": np.nan}, {"top_k": 0}, {"top_p": 0}, {"top_p": 1.5}],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        nn.sample(Matrix.ones(1, 3), **options)


@pytest.mark.parametrize("shape", [(3,), (2, 0), (1, 2, 3)])
def test_logits_are_a_table(shape):
    with pytest.raises(ValueError, match="shape"):
        nn.top_log_probs(Matrix.ones(shape), 1)
