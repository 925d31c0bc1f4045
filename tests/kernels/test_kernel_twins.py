"""The twins are right: each backward is its forward's derivative, and the bounds are tight."""

import kernel_twins as twins
import numpy as np
import pytest
from kernel_bounds import Bounded, check, exact
from kernel_inputs import normal

from fwmatrix.testing import assert_close

HEADS = (2, [3, 2], [2, 4], True)
BAGS = ([2, 0, 2, 1, 2], [3, 0, 2], "sqrtn")


def activation(name):
    slope = getattr(twins, f"{name}_slope")
    return getattr(twins, name), lambda d, x: (d * slope(x),), [(3, 5)]


def loss(from_logits):
    def both(x):
        x = x if from_logits else x * x + 0.1
        return twins.cross_entropy(x, [1, 0, 4], from_logits, 0.1, pad_id=0)

    return (
        lambda x: both(x)[0],
        lambda d, x: (d * both(x)[1] * (1 if from_logits else 2 * x),),
        [(3, 5)],
    )


PAIRS = {
    **{name: activation(name) for name in ("relu", "gelu", "gelu_tanh", "sigmoid", "silu")},
    "linear": (twins.linear, twins.linear_backward, [(2, 3, 4), (4, 5), (5,)]),
    "softmax": (
        twins.softmax,
        lambda d, x: (twins.softmax_backward(d, twins.softmax(x)),),
        [(3, 5)],
    ),
    "loss of logits": loss(True),
    "loss of probabilities": loss(False),
    "layer_norm": (twins.layer_norm, twins.layer_norm_backward, [(3, 5), (5,), (5,)]),
    "attention": (
        lambda *qkv: twins.attention(*qkv, *HEADS),
        lambda *operands: twins.attention_backward(*operands, *HEADS),
        [(5, 4), (6, 4), (6, 6)],
    ),
    "bags": (
        lambda table: twins.bags(table, *BAGS),
        lambda d, table: (twins.bags_backward(d, table, *BAGS),),
        [(4, 3)],
    ),
}


def operands_of(shapes, dtype, first_seed=0):
    return [exact(normal(shape, dtype, seed)) for seed, shape in enumerate(shapes, first_seed)]


@pytest.mark.parametrize("name", PAIRS)
def test_backward_is_the_derivative(name):
    forward, backward, shapes = PAIRS[name]
    operands, directions = operands_of(shapes, "float64"), operands_of(shapes, "float64", 10)
    shape = forward(*operands).shape
    d_out = Bounded(np.random.default_rng(20).standard_normal(shape), "float64")

    def along(step):
        moved = [x + step * direction for x, direction in zip(operands, directions, strict=True)]
        return (forward(*moved).value * d_out.value).sum()

    pairs = zip(backward(d_out, *operands), directions, strict=True)
    slope = sum((gradient.value * direction.value).sum() for gradient, direction in pairs)
    # A central difference is off by h^2 f''' / 6 + eps f / h: under 1e-7 for f, f''' up to 100.
    h = 1e-6
    assert (along(h) - along(-h)) / (2 * h) == pytest.approx(slope, abs=1e-7)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("name", PAIRS)
def test_a_result_that_is_slightly_off_is_caught(name, precision):
    forward, backward, shapes = PAIRS[name]
    operands = operands_of(shapes, precision)
    out = forward(*operands)
    d_out = Bounded(np.random.default_rng(20).standard_normal(out.shape), precision)
    for twin in (out, *backward(d_out, *operands)):
        check(twin.value.astype(precision), twin)
        with pytest.raises(AssertionError, match="not close"):
            check((twin.value * (1 + 64 * np.finfo(precision).eps)).astype(precision), twin)


def test_the_random_stream_is_splitmix64():
    assert [twins.splitmix64(0, i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_the_activations_are_the_textbook_ones():
    x = np.linspace(-4, 4, 33)
    textbook = {
        twins.relu: np.maximum(x, 0),
        twins.sigmoid: 1 / (1 + np.exp(-x)),
        twins.silu: x / (1 + np.exp(-x)),
        twins.gelu: x * (1 + twins.erf(x / np.sqrt(2))) / 2,
        twins.gelu_tanh: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    }
    for twin, expected in textbook.items():
        assert_close(twin(exact(x)).value, expected)
