"""Attention within a window, against the mask that says the same."""

import numpy as np
import pytest
from kernel_gradients import backward
from kernel_inputs import normal

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close


def near(queries, keys, window):
    return abs(np.arange(keys - queries, keys)[:, None] - np.arange(keys)) < window


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "window"),
    [(9, 9, 1), (9, 9, 8), (9, 9, 9), (300, 300, 20), (300, 300, 200), (3, 530, 30), (150, 40, 45)],
)
@pytest.mark.parametrize("extras", ["none", "bias and mask", "dropout"])
def test_a_window_is_as_its_mask(dtype, causal, queries, keys, window, extras):
    d, q = normal((2, queries, 12), dtype)
    k, v = normal((2, keys, 6), dtype, 1)
    operands, hidden = [q, k, v], Matrix(np.where(near(queries, keys, window), 0, -np.inf), dtype)
    if extras == "bias and mask":
        operands += [normal((4, 1061), dtype, 2), normal((queries, keys), dtype, 3)]
    options = {"kv_heads": 2, "causal": causal, "dropout": 0.3 * (extras == "dropout"), "seed": 1}

    def windowed(q, k, v, bias=None, mask=None):
        return nn.attention(q, k, v, 4, window=window, relative_bias=bias, mask=mask, **options)

    def masked(q, k, v, bias=None, mask=0):
        return nn.attention(q, k, v, 4, relative_bias=bias, mask=hidden + mask, **options)

    found, wanted = ([f(*operands), *backward(f, d, *operands)] for f in (windowed, masked))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_close(ours, theirs, atol=200 * np.finfo(dtype).eps)


def test_both_passes_drop_the_same_weights(dtype):
    q, identity = normal((300, 2), dtype), Matrix.identity(300, dtype=dtype)

    def weights(v):
        return nn.attention(q, q, v, window=50, dropout=0.5, seed=1)

    assert_close(*backward(weights, identity, identity), weights(identity).T)


def test_far_keys_and_values_are_never_read(dtype):
    x = normal((900, 12), dtype)
    before = nn.self_attention(x, window=10)
    x[:100], x[800:] = np.nan, np.nan
    assert nn.self_attention(x, window=10)[150:750] == before[150:750]


@pytest.mark.parametrize("window", [0, -1, 2.5, True])
def test_a_window_is_a_positive_integer(window):
    with pytest.raises((TypeError, ValueError), match=r"window|integer"):
        nn.self_attention(Matrix.ones(3, 6), window=window)
