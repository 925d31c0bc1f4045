import kernel_twins as twins
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_bounds import check, check_equal, exact
from kernel_gradients import backward
from kernel_inputs import FINITE, LENGTHS, SPECIALS, around, normal

from fwmatrix import Matrix, concatenate, nn

HEADS = st.integers(1, 3)
HEAD_SIZES = st.integers(1, 9) | st.sampled_from([16, 17, 32])


def run(d_out, q, k, v, *heads, **options):
    """(out, d_q, d_k, d_v)"""

    def forward(q, k, v):
        return nn.attention(q, k, v, *heads, **options)

    return forward(q, k, v), *backward(forward, d_out, q, k, v)


def twin(operands, *layout):
    packed = [twins.table_of(exact(x)) for x in operands]
    results = twins.attention(*packed[1:], *layout), *twins.attention_backward(*packed, *layout)
    return tuple(result.reshape(x.shape) for result, x in zip(results, operands, strict=True))


def operands_for(queries, keys, width, dtype):
    """(d_out, q, k, v)"""
    return [normal((n, width), dtype, i) for i, n in enumerate([queries, queries, keys, keys])]


@given(FINITE, HEADS, HEAD_SIZES, HEAD_SIZES, LENGTHS, st.booleans(), st.sampled_from([1, 30]))
def test_packed(dtype, source, heads, key_size, value_size, lengths, causal, sharpness):
    key_lengths = source.ids(10, len(lengths)).tolist()
    m, n = sum(lengths), sum(key_lengths)
    operands = [
        source.matrix((m, heads * value_size), dtype),
        source.matrix((m, heads * key_size), dtype, sharpness),
        source.matrix((n, heads * key_size), dtype),
        source.matrix((n, heads * value_size), dtype),
    ]
    results = run(*operands, heads, lengths=lengths, key_lengths=key_lengths, causal=causal)
    check(results, twin(operands, heads, lengths, key_lengths, causal))


@given(FINITE, HEADS, HEAD_SIZES, st.integers(0, 3), st.integers(0, 7), st.integers(0, 7))
def test_batched(dtype, source, heads, size, batch, m, n):
    operands = [source.matrix((batch, rows, heads * size), dtype) for rows in (m, m, n, n)]
    check(run(*operands, heads), twin(operands, heads, [m] * batch, [n] * batch, False))


@given(FINITE, HEADS, HEAD_SIZES, LENGTHS, st.booleans(), st.booleans())
def test_self_attention(dtype, source, heads, size, lengths, causal, packed):
    lengths = lengths if packed else lengths[:1] * len(lengths)
    leading = (sum(lengths),) if packed else (len(lengths), max(lengths, default=0))
    d_out, qkv = (source.matrix((*leading, parts * heads * size), dtype) for parts in (1, 3))
    options = {"lengths": lengths if packed else None, "causal": causal}
    (d_qkv,) = backward(lambda x: nn.self_attention(x, heads, **options), d_out, qkv)
    results = nn.self_attention(qkv, heads, **options), *np.split(np.asarray(d_qkv), 3, -1)
    operands = [d_out, *np.split(np.asarray(qkv), 3, -1)]
    check(results, twin(operands, heads, lengths, lengths, causal))


@pytest.mark.parametrize("causal", [False, True])
def test_either_side_of_a_block(dtype, causal):
    # Queries go 96 or 36 at a time, and the product cuts the keys at 128 or 256.
    shapes = [(m, m) for m in around(36, 96, 192)] + [(3, n) for n in around(128, 256)]
    for m, n in [*shapes, (193, 5), (110, 98), (98, 110), (1, 300)]:
        operands = operands_for(m, n, 3, dtype)
        check(run(*operands, causal=causal), twin(operands, 1, [m], [n], causal))


@pytest.mark.parametrize("causal", [False, True])
def test_nothing_to_attend_to(dtype, causal):
    operands = operands_for(3, 0, 4, dtype)
    for result, like in zip(run(*operands, 2, causal=causal), operands, strict=True):
        check_equal(result, np.zeros(like.shape, dtype))
    operands = operands_for(3, 4, 4, dtype)
    results = run(*operands, 2, lengths=[3, 0, 0], key_lengths=[0, 0, 4], causal=causal)
    for result, like in zip(results, operands, strict=True):
        check_equal(result, np.zeros(like.shape, dtype))


def test_the_last_source_token_reaches_the_first_output(dtype):
    d_out, q, k, v = operands_for(3, 5, 4, dtype)
    before = nn.attention(q, k, v, 2)
    d_out[1:] = 0
    _, _, d_k, d_v = run(d_out, q, k, v, 2)
    assert np.all(d_k[4]) and np.all(d_v[4])
    v[4] += 1
    assert np.all(nn.attention(q, k, v, 2)[0] - before[0])


def test_a_causal_query_ignores_later_keys(dtype):
    _, q, k, v = operands_for(9, 9, 4, dtype)
    before = nn.attention(q, k, v, causal=True)
    k[5:], v[5:] = np.nan, 1e30
    check_equal(nn.attention(q, k, v, causal=True)[:5], before[:5])


@pytest.mark.parametrize("special", SPECIALS)
@pytest.mark.parametrize("which", range(4))
def test_a_special_stays_in_its_own_sequence_and_head(dtype, which, special):
    operands = operands_for(9, 9, 6, dtype)
    clean = run(*operands, 2, lengths=[2, 4, 3])
    operands[which][3, 2] = special
    results = run(*operands, 2, lengths=[2, 4, 3])
    check(results[0], twin(operands, 2, [2, 4, 3], [2, 4, 3], False)[0])
    assert not np.isfinite(concatenate(results)).all()
    for result, expected in zip(results, clean, strict=True):
        result[2:6, :3] = expected[2:6, :3]
        check_equal(result, expected)


def test_huge_scores_pick_one_value(dtype):
    q = Matrix.identity(3, dtype=dtype) * 1e15
    v = normal((3, 3), dtype)
    check_equal(nn.attention(q, q, v), v)


@given(FINITE, HEADS, HEAD_SIZES, LENGTHS, st.booleans())
def test_keys_that_start_anywhere(dtype, source, heads, size, lengths, causal):
    starts, key_lengths = (source.ids(10, len(lengths)).tolist() for _ in range(2))
    q, k, v = (source.matrix((rows, heads * size), dtype) for rows in (sum(lengths), 18, 18))
    seen = [start + i for start, n in zip(starts, key_lengths, strict=True) for i in range(n)]
    out = nn.attention(
        q, k, v, heads, lengths=lengths, key_lengths=key_lengths, key_starts=starts, causal=causal
    )
    layout = heads, lengths, key_lengths, causal
    check(out, twins.attention(exact(q), exact(k)[seen], exact(v)[seen], *layout))


@pytest.mark.parametrize(
    ("starts", "lengths"),
    [
        ([-1], [1]),
        ([0], [-1]),
        ([2], [3]),
        ([5], [0]),
        ([2**62], [2**62]),
        ([0, 0], [1]),
        ([0], None),
    ],
)
def test_keys_outside_the_cache_are_refused(starts, lengths):
    x = Matrix.ones(4, 2)
    with pytest.raises(ValueError, match="key"):
        nn.attention(x, x, x, key_starts=starts, key_lengths=lengths)
