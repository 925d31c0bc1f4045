"""The same bits at any thread count. Each operation here is large enough to be shared out."""

import numpy as np
import pytest
from kernel_gradients import backward, row_gradient
from kernel_inputs import normal

from fwmatrix import Matrix, nn

ROWS, WIDTH = 601, 243
IDS = np.random.default_rng(0).integers(ROWS, size=ROWS)
LENGTHS = [130, 0, 1, 70, *[40] * 10]


def stepped(x, dw):
    w, m, v = x.copy(), x.copy(), abs(x)
    nn.adam_update(w, dw, m, v, 2)
    nn.sgd_update(w, dw, 0.1, velocity=m, momentum=0.9)
    return w, m, v


def losses(x):
    options = {"targets": IDS % WIDTH, "label_smoothing": 0.1, "pad_id": 0}
    of_probs = nn.cross_entropy(nn.softmax(x), **options)
    return *of_probs, *nn.cross_entropy(x, from_logits=True, **options)


def recurred(x, y):
    w, u = y[:WIDTH, :200] / 16, y[:50, :200] / 8

    def forward(x, w, u, b, *state):
        out, state, _ = nn.lstm(x, w, u, b, state, lengths=[6] * 100 + [1])
        return out, *state

    operands = x, w, u, y[0, :200], x[:101, :50], y[:101, :50]
    out, *state = forward(*operands)
    return out, *state, *backward(forward, (y[:, :50], *state), *operands)


def attended(x):
    return nn.self_attention(x, 3, lengths=LENGTHS, causal=True)


OPERATIONS = {
    "lstm": recurred,
    "sampling": lambda x, y: [nn.top_log_probs(x, 3), nn.sample(x, top_p=0.9, seed=0)],
    "product": lambda x, y: [x * y[:35].T, x[:13] * y.T, x.T * y[:, :35]],
    "stacked product": lambda x, y: [x[:600].reshape(5, 120, -1) * y[:35].reshape(5, 7, -1).T],
    "one row": lambda x, y: [x[0] @ y.T, x.T[0].copy() @ y, y @ x[0], y.T @ x.T[0].copy()],
    "few rows": lambda x, y: [x[:3] * y.T, x * y[:2].T, x.T * y[:, :2]],
    "linear": lambda x, y: [
        nn.linear(x, y[:35].T, y[0, :35]),
        *backward(nn.linear, y[:, :35], x, y[:35].T, y[0, :35]),
        *backward(nn.linear, y[:, :35], x, y[:WIDTH, :35], y[0, :35]),
    ],
    "maps": lambda x, y: [x + y, x.exp(), x.T.tanh(), x[::-1, ::-1] - y[0], x.T.copy()],
    "activations": lambda x, y: [nn.gelu(x), *backward(nn.silu, y, x)],
    "reductions": lambda x, y: [
        getattr(x, name)(axis) for name in ("sum", "var", "max", "argmin") for axis in (None, 0, 1)
    ],
    "softmax": lambda x, y: [nn.softmax(x), nn.softmax_backward(y, x), *losses(x)],
    "layer norm": lambda x, y: [
        nn.layer_norm(x, y[0], y[1]),
        *backward(nn.layer_norm, y, x, y[0], y[1]),
    ],
    "attention": lambda x, y: [
        nn.self_attention(x[:, :63], 3, lengths=LENGTHS),
        *backward(attended, y[:, :21], x[:, :63]),
    ],
    "embedding": lambda x, y: [
        nn.embedding(x, IDS),
        nn.embedding(x, IDS, lengths=LENGTHS),
        *backward(lambda table: nn.embedding(table, IDS), y, x),
        nn.mean_pool(x, lengths=LENGTHS),
        nn.mean_pool_backward(y[: len(LENGTHS)], x, lengths=LENGTHS),
    ],
    "random": lambda x, y: [
        nn.dropout(x, 0.3, seed=0)[0],
        Matrix.uniform(20001, seed=0, dtype=x.dtype),
        Matrix.normal(20001, seed=0, dtype=x.dtype),
    ],
    "updates": lambda x, y: [
        *stepped(x, y),
        *stepped(x, row_gradient(y, x, IDS)),
        nn.global_norm([x, y]),
    ],
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_same_bits_at_any_thread_count(dtype, name, set_threads):
    x, y = normal((ROWS, WIDTH), dtype), normal((ROWS, WIDTH), dtype, 1)
    kept = []  # so that no result lands in a pooled block that already holds the right numbers
    for threads in (1, 2, 3, 7):
        set_threads(threads)
        kept.append([np.asarray(result) for result in OPERATIONS[name](x, y)])
        for place, (first, last) in enumerate(zip(kept[0], kept[-1], strict=True)):
            assert np.array_equal(first, last), f"result {place}, with {threads} threads"
