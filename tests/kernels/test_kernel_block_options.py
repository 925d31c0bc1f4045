"""RMS norm, gates, rotation, and attention's masks, groups and dropout, at each instruction set.

Each is checked against an obvious twin in long doubles. The table of rules checks their gradients'
formulas; here the gradient kernels are checked at each width, for their tails.
"""

import numpy as np
import pytest
from kernel_gradients import backward
from kernel_inputs import normal

from fwmatrix import Matrix, nn
from fwmatrix.testing import assert_close

WIDTHS = [*range(1, 35), 63, 64, 65, 257]


def exact(x):
    return np.asarray(x).astype(np.longdouble)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_rms_norm(dtype, scale):
    for n in WIDTHS:
        d, x, gamma = normal((5, n), dtype, 1), scale * normal((5, n), dtype), normal(n, dtype, 2)
        rms = np.sqrt((exact(x) ** 2).mean(1, keepdims=True))
        unit, d_unit = exact(x) / rms, exact(d) * exact(gamma)
        assert_close(nn.rms_norm(x, gamma, 0), unit * exact(gamma))
        d_x, d_gamma = backward(lambda x, gamma: nn.rms_norm(x, gamma, 0), d, x, gamma)
        expected = (d_unit - unit * (d_unit * unit).mean(1, keepdims=True)) / rms
        assert_close(d_x, expected, atol=50 * np.finfo(dtype).eps * np.abs(d_unit / rms).max())
        assert_close(d_gamma, (exact(d) * unit).sum(0), atol=100 * np.finfo(dtype).eps)


def test_gates_and_squared_relu(dtype):
    for n in WIDTHS:
        d, x = normal((2, 3, n), dtype, 1), normal((2, 3, 2 * n), dtype)
        a, b = x[..., :n], x[..., n:]
        assert nn.gated(x) == nn.silu(a).hadamard(b)
        (d_x,) = backward(lambda x: nn.gated(x, "gelu"), d, x)
        assert d_x[..., :n] == backward(nn.gelu, d.hadamard(b), a)[0]
        assert d_x[..., n:] == nn.gelu(a).hadamard(d)
        assert nn.relu2(a) == nn.relu(a).power(2)
        assert_close(*backward(nn.relu2, d, a), 2 * exact(d) * np.maximum(exact(a), 0), ulps=1)


def test_sine_and_cosine(dtype):
    x = 100 * normal(1001, dtype)
    assert_close(x.sin(), np.sin(exact(x)), ulps=1)
    assert_close(x.cos(), np.cos(exact(x)), ulps=1)


def test_rotated_scores_depend_only_on_the_distance(dtype):
    for size in (2, 6, 34):
        table, x = nn.sinusoidal_positions(20, size, dtype=dtype), normal((2, 3 * size), dtype)
        near, far = (nn.rotary(x, table.take(rows, axis=0), 2) for rows in ([1, 4], [13, 16]))
        assert near[:, 2 * size :] == x[:, 2 * size :]
        assert near[0] != x[0]
        assert_close(near[0] @ near[1], far[0] @ far[1], atol=500 * np.finfo(dtype).eps)
        assert_close(*backward(lambda x, angles=table[13:17:3]: nn.rotary(x, angles, 2), far, x), x)


def test_four_query_heads_use_key_heads_0_0_1_1(dtype):
    d, q = normal((7, 12), dtype, 3), normal((7, 12), dtype)
    k, v = normal((9, 6), dtype, 1), normal((9, 6), dtype, 2)

    def repeated(q, k, v):
        columns = [0, 1, 2] * 2 + [3, 4, 5] * 2
        return nn.attention(q, k.take(columns, axis=1), v.take(columns, axis=1), 4, causal=True)

    assert nn.attention(q, k, v, 4, kv_heads=2, causal=True) == repeated(q, k, v)
    found = backward(lambda *qkv: nn.attention(*qkv, 4, kv_heads=2, causal=True), d, q, k, v)
    for gradient, expected in zip(found, backward(repeated, d, q, k, v), strict=True):
        assert_close(gradient, expected)


@pytest.mark.parametrize("n", [1, 5, 17, 100, 200])
def test_a_mask_is_as_causal_or_as_lengths(dtype, n):
    d, x = normal((2, n, 4), dtype, 1), normal((2, n, 12), dtype)
    lower = np.tri(n, dtype=bool)
    assert_close(nn.self_attention(x, 2, mask=lower), nn.self_attention(x, 2, causal=True))
    assert_close(
        *backward(lambda x: nn.self_attention(x, 2, mask=lower), d, x),
        *backward(lambda x: nn.self_attention(x, 2, causal=True), d, x),
    )
    kept = np.arange(n) < np.array([[[n // 2 + 1]], [[0]]])
    out = nn.self_attention(x, 2, mask=kept)
    assert_close(out[0, : n // 2 + 1], nn.self_attention(x[0, : n // 2 + 1], 2))
    assert out[1] == Matrix.zeros(n, 4)
    (d_x,) = backward(lambda x: nn.self_attention(x, 2, mask=kept), d, x)
    assert d_x[1] == Matrix.zeros(n, 12)


def test_attention_dropout(dtype, set_threads):
    zeros, identity = Matrix.zeros(300, 2, dtype=dtype), Matrix.identity(300, dtype=dtype)
    values = Matrix(np.tile(identity, 2))
    found = []
    for threads in (1, 2):
        set_threads(threads)
        found.append(300 * nn.attention(zeros, zeros, values, 2, dropout=0.25, seed=1))
    assert found[0] == found[1]
    assert found[0][:, :300] != found[0][:, 300:]
    assert found[0].max() == pytest.approx(4 / 3)
    assert found[0].mean() == pytest.approx(1, abs=0.007)  # five standard errors


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.attention(x, x, x, mask=[[1, 0, 1]]), "ambiguous"),
        (lambda x: nn.attention(x, x, x, mask=[0.0, 0.0]), r"\(2,\).*\(1, 3, 3\)"),
        (lambda x: nn.attention(x, x, x, 4, kv_heads=3), "must divide"),
        (lambda x: nn.attention(x, x, x, 4, kv_heads=2), "do not fit"),
        (lambda x: nn.attention(x, x, x, dropout=1), "below 1"),
        (lambda x: nn.gated(x[:, :3]), "two halves"),
        (lambda x: nn.gated(x, "elu"), "silu"),
        (lambda x: nn.rotary(x, x[:2]), "do not fit"),
        (lambda x: nn.rotary(x, x[:, :3]), "even"),
        (lambda x: nn.rotary(x, x, 2), "2 heads of size 4"),
        (lambda x: nn.cross_entropy(x, [0, 1, 2], weights=[1, 1]), "3 targets, but 2 weights"),
        (lambda x: nn.cross_entropy(x, [0, 1, 2], weights=[1, -1, 1]), "at least 0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(Matrix.ones(3, 4))
