"""Attention for one query in each sequence, and its `scale` and `relative_bias`."""

import numpy as np
import pytest
from kernel_inputs import normal

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close

pytestmark = pytest.mark.usefixtures("simd_level")


def plain_attention(q, k, v, heads, kv_heads, scale, bias=0):
    """In float64, for one sequence."""
    q = np.asarray(q, float).reshape(len(q), heads, -1)
    k, v = (np.asarray(x, float).reshape(len(x), kv_heads, -1) for x in (k, v))
    k, v = (x.repeat(heads // kv_heads, axis=1) for x in (k, v))
    scores = scale * np.einsum("ihd,jhd->hij", q, k) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("hij,jhd->ihd", weights, v).reshape(len(q), -1)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size"), [(1, 1, 5), (4, 2, 64), (14, 2, 70), (9, 3, 16)]
)
def test_a_step_over_a_short_or_a_long_cache(dtype, heads, kv_heads, size, set_threads):
    lengths, starts = [1, 17, 1300, 257], [5, 0, 100, 100]
    q, cache = normal((4, heads * size), dtype), normal((1400, 2 * kv_heads * size), dtype, 1)
    k, v = cache[:, : kv_heads * size], cache[:, kv_heads * size :]

    def step(rows):
        return nn.attention(
            q[rows], k, v, heads, kv_heads=kv_heads, scale=0.3, lengths=[1] * len(lengths[rows]),
            key_lengths=lengths[rows], key_starts=starts[rows],
        )  # fmt: skip

    found = step(slice(None))
    set_threads(1)
    for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        own, seen = slice(row, row + 1), slice(start, start + length)
        expected = plain_attention(q[own], k[seen], v[seen], heads, kv_heads, 0.3)
        assert_close(found[own], expected, atol=50 * np.finfo(dtype).eps)
        assert step(own) == found[own]


def test_a_span_of_keys_that_count_for_nothing_and_a_nan():
    q, (k, v) = Matrix.ones(1, 64), normal((2, 400, 64), "float64")
    k[:200] = -np.inf
    assert_close(nn.attention(q, k, v), nn.attention(q, k[200:], v[200:]))
    k[300, 0] = np.nan
    assert np.isnan(nn.attention(q, k, v)).all()


def test_a_relative_bias_is_added_by_distance(dtype):
    q, (k, v), bias = normal((3, 8), dtype), normal((2, 5, 8), dtype, 1), normal((2, 11), dtype, 2)
    distances = np.arange(5) - np.arange(2, 5)[:, None]
    expected = plain_attention(q, k, v, 2, 2, 1.0, np.asarray(bias)[:, 5 + distances])
    found = nn.attention(q, k, v, 2, scale=1.0, relative_bias=bias)
    assert_close(found, expected, atol=50 * np.finfo(dtype).eps)
