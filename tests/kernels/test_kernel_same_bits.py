"""A row's result has the same bits whatever its company, its chunk, its cache or the threads."""

import numpy as np
import pytest
from kernel_inputs import normal

from fwmatrix import concatenate, nn

COUNTS = [1, 2, 3, 4, 5, 6, 7, 8, 13, 49]


def bits(x):
    return np.asarray(x).tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_attention(dtype, set_threads, seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    kv_heads, size = pick(1, 2), pick(1, 5, 8, 16, 24, 35, 64, 80)
    heads, window = kv_heads * pick(1, 2, 3, 7), pick(None, None, 3, 70, 300)
    d, totals = heads * size, [pick(257, 530, 700), pick(1, 40, 256), pick(17, 300)]
    options = {"kv_heads": kv_heads, "causal": True, "window": window}
    options["relative_bias"] = pick(None, None, normal((heads, 1401), dtype))
    texts = [normal((n, d + 2 * kv_heads * size), dtype, seed + n) for n in totals]
    set_threads(1)
    alone = [nn.self_attention(text, heads, **options) for text in texts]
    set_threads(5)
    together = nn.self_attention(concatenate(texts), heads, lengths=totals, **options)
    assert bits(together) == bits(concatenate(alone))

    caches = [nn.KeyValues() for _ in texts]
    while (starts := list(map(len, caches))) != totals:
        set_threads(pick(1, 2, 5))
        stops = np.minimum(starts + random.choice([0, 1, 1, 2, 8, 61, 270], 3), totals)
        parts, lengths = list(map(slice, starts, stops)), stops - starts
        new, wanted = (
            concatenate([x[part] for x, part in zip(xs, parts, strict=True)])
            for xs in (texts, alone)
        )
        nn.remember(caches, new[:, d:], lengths, kv_heads=kv_heads, window=window)
        found = nn.cached_attention(new[:, :d], caches, heads, lengths=lengths, **options)
        assert bits(found) == bits(wanted)
        k, v = concatenate(texts)[:, d:].split(2, axis=1)
        found = nn.attention(
            new[:, :d], k, v, heads, lengths=lengths, key_lengths=stops,
            key_starts=np.cumsum([0, *totals[:-1]]), **options,
        )  # fmt: skip
        assert bits(found) == bits(wanted)


def test_attention_to_another_sequence_through_a_mask(dtype, set_threads):
    q, memory, cache = normal((60, 40), dtype), normal((600, 80), dtype, 1), nn.KeyValues()
    mask = np.random.default_rng(0).random((60, 600)) < 0.5
    mask[0], mask[1, :256], mask[2, 256:512] = False, False, False
    whole = nn.attention(q, memory[:, :40], memory[:, 40:], 2, mask=mask)
    nn.remember([cache], memory, [600], kv_heads=2)
    set_threads(3)
    for n in COUNTS:
        found = nn.cached_attention(q[:n], [cache], 2, lengths=[n], mask=mask[:n])
        assert bits(found) == bits(whole[:n])


def check_rows(function, x):
    whole = function(x)
    for n in COUNTS:
        assert bits(function(x[n : 2 * n])) == bits(whole[n : 2 * n]), n


@pytest.mark.parametrize("width", [2, 22, 64, 602])
def test_norms_gates_and_activations(dtype, width):
    x, gamma = 3 * normal((100, width), dtype), normal(width, dtype, 1)
    check_rows(lambda x: nn.rms_norm(x, gamma), x)
    check_rows(lambda x: nn.layer_norm(x, gamma, gamma), x)
    check_rows(lambda x: nn.gelu(x, approximate=True), x)
    check_rows(lambda x: nn.top_log_probs(x, 2), x)
    for function in (nn.gelu, nn.silu, nn.sigmoid, nn.relu2, nn.softmax):
        check_rows(function, x)
    for activation in ("silu", "gelu", "gelu_tanh", "relu"):
        check_rows(lambda x, activation=activation: nn.gated(x, activation), x)


@pytest.mark.parametrize("size", [2, 22, 64])
def test_rotation_by_tables_of_any_length(dtype, size):
    x, table = normal((100, 3 * size), dtype), nn.sinusoidal_positions(100, size, dtype=dtype)
    check_rows(lambda x: nn.rotary(x[:, size:], x[:, :size], 2), x)
    for n in COUNTS:
        assert bits(nn.sinusoidal_positions(n, size, dtype=dtype)) == bits(table[:n])
    check_rows(lambda x: x.sin(), 1000 * x)
    check_rows(lambda x: x.cos(), 1000 * x)


@pytest.mark.parametrize("precision", nn.PRECISIONS)
@pytest.mark.parametrize(("d_in", "d_out"), [(16, 17), (70, 200), (601, 67)])
def test_packed_products(simd_level, set_threads, precision, d_in, d_out):
    x, bias = nn.relu(normal((100, d_in), "float32")), normal(d_out, "float32", 1)
    w = nn.pack(normal((d_in, d_out), "float32", 2), precision, inputs=x)
    set_threads(3)
    check_rows(lambda x: nn.linear(x, w), x)
    check_rows(lambda x: nn.linear(x, w, bias, activation="gelu"), x)
