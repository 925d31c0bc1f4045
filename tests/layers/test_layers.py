"""Each layer's values and gradients, and gradcheck itself."""

import array

import numpy as np
import pytest

from fwmatrix import Matrix, Tape, custom_gradient, nn
from fwmatrix.testing import assert_close
from transformer import (
    Classifier,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LayerNorm,
    Linear,
    Module,
    MultiHeadAttention,
    Parameter,
    PositionalEncoding,
    Sequential,
    Transformer,
    gradcheck,
    inference,
)
from transformer.layers.linear import ACTIVATIONS, FUSED

LAYERS = {
    "linear": lambda: Linear(6, 6, seed=0),
    "no bias": lambda: Linear(6, 4, bias=False, seed=0),
    "norm": lambda: LayerNorm(6),
    "relu": lambda: FeedForward(6, 9, seed=0),
    "gelu": lambda: FeedForward(6, 9, activation="gelu", seed=0),
    "gelu_tanh": lambda: FeedForward(6, 9, activation="gelu_tanh", seed=0),
    "silu": lambda: FeedForward(6, 9, activation="silu", seed=0),
    "attention": lambda: MultiHeadAttention(6, 2, seed=0),
    "causal": lambda: MultiHeadAttention(6, 3, causal=True, seed=0),
    "dropout": lambda: Dropout(0.4, seed=0),
    "positions": lambda: PositionalEncoding(6, 5),
    "post-norm": lambda: EncoderBlock(6, 2, dropout=0.2, seed=0),
    "pre-norm": lambda: EncoderBlock(6, 2, norm_first=True, activation="gelu", seed=0),
}
every_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
# Float64 results of size 1 to 10, through a few hundred roundings of 1e-16 in another order.
ROUNDING = 1e-12


def normal(*shape, seed=1, dtype="float32"):
    return Matrix.normal(*shape, seed=seed, dtype=dtype)


def gradients(module):
    return {name: p.grad for name, p in module.parameters().items()}


@every_layer
@pytest.mark.parametrize(
    ("shape", "options"), [((4, 6), {}), ((2, 3, 6), {}), ((5, 6), {"lengths": [3, 0, 2]})]
)
def test_gradients(make, shape, options):
    assert gradcheck(make(), normal(*shape), **options)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("ids", [[3, 1, 3], [[0, 1], [1, 4]], np.array([[2, 2]])])
def test_embedding(ids, sparse):
    layer = Embedding(5, 3, sparse=sparse, seed=0)
    assert layer(ids) == np.asarray(layer.weight.value)[np.array(ids)]
    assert gradcheck(layer, ids)


@pytest.mark.parametrize(
    "model",
    [
        Transformer(1, 6, 2, 8, 5, seed=0),
        Classifier(2, 4, 2, 8, 5, 3, dropout=0.1, norm_first=True, pad_id=0, seed=0),
    ],
)
def test_gradients_of_the_models(model):
    assert gradcheck(model, [[1, 2, 3, 0], [], [7]])


@every_layer
def test_a_layer_casts_to_its_own_dtype(make):
    for layer, other in [(make(), "float64"), (make().astype("float64"), "float32")]:
        x = normal(4, 6, dtype=other)
        with Tape() as tape:
            out = layer(tape.watch(x))
        tape.backward(out, np.ones(out.shape, other))
        dtypes = {m.dtype for m in [out, *gradients(layer).values()]}
        assert dtypes == {layer.dtype} != {np.dtype(other)}


@pytest.mark.parametrize("name", ["attention", "causal", "positions", "post-norm", "pre-norm"])
def test_batched_and_packed_sequences_do_not_mix(name):
    layer, x = LAYERS[name]().astype("float64"), normal(2, 3, 6)
    with inference():
        alone = np.stack([layer(x[0]), layer(x[1])])
        assert_close(layer(x), alone, atol=ROUNDING)
        assert_close(layer(x.reshape(6, 6), lengths=[3, 3]), alone.reshape(6, 6), atol=ROUNDING)


def test_causal_attention_does_not_see_ahead():
    x = normal(4, 6)
    changed = x.copy()
    changed[3] += 1
    assert LAYERS["causal"]()(x)[:3] == LAYERS["causal"]()(changed)[:3]
    assert LAYERS["attention"]()(x)[0] != LAYERS["attention"]()(changed)[0]


def test_positions():
    layer, x = PositionalEncoding(4, 9).astype("float64"), Matrix.zeros(2, 2, 4)
    p = np.array([[8, 0], [3, 1]])
    expected = np.stack([np.sin(p), np.cos(p), np.sin(p / 100), np.cos(p / 100)], axis=-1)
    assert_close(layer(x, positions=p), expected, atol=ROUNDING)
    assert_close(layer(x, positions=[8, 0])[1], expected[0], atol=ROUNDING)


def test_dropout_draws_afresh_and_keeps_the_mean():
    layer, x = Dropout(0.5, seed=0), Matrix.ones(100, 100)
    first = layer(x)
    assert set(np.unique(first)) == {0, 2}
    assert first.mean() == pytest.approx(1, abs=0.05)  # five standard errors of 1 / 100
    assert layer(x) != first


@every_layer
def test_changing_the_input_or_output_before_backward_is_harmless(make):
    results = []
    for change in (0, 3):
        layer, x, lengths = make(), normal(5, 6), [3, 2]
        with Tape() as tape:
            out = layer(tape.watch(x), lengths=lengths)
            loss = out.hadamard(normal(*out.shape, seed=3)).sum()
        x += change * normal(5, 6, seed=2)
        out *= 1 - change
        lengths[:] = [1, 4] if change else lengths
        results.append(tape.gradient(loss, [x, layer.parameters()]))
    assert results[0] == results[1]


@pytest.mark.parametrize("sparse", [False, True])
def test_refilling_the_ids_before_backward_is_harmless(sparse):
    flat, row, inner, rows = [1, 2], [1, 2], np.array([1, 2]), np.array([[1, 2]])
    typed, viewed = array.array("i", [1, 2]), array.array("q", [1, 2])
    for ids, written in [
        (flat, flat), ([row], row), ((inner,), inner), (rows, rows[0]), (typed, typed),
        (memoryview(viewed), viewed),
    ]:  # fmt: skip
        layer = Embedding(3, 1, sparse=sparse)
        with Tape() as tape:
            out = layer(ids)
        written[0] = 0
        tape.backward(out, Matrix.ones(out.shape))
        assert layer.weight.grad.tolist() == [[0], [1], [1]]


@every_layer
def test_a_layer_has_no_backward(make):
    layer = make()
    out = layer(normal(4, 6))
    with pytest.raises(AttributeError, match="backward"):
        layer.backward(out)


def test_a_failed_forward_does_not_mix_with_an_earlier_one():
    layer, clean = LAYERS["attention"](), LAYERS["attention"]()
    with Tape() as tape:
        loss = layer(normal(4, 6)).sum()
        with pytest.raises(ValueError, match="lengths add up to 9"):
            layer(normal(4, 6, seed=5), lengths=[9])
    tape.backward(loss)
    with Tape() as tape:
        loss = clean(normal(4, 6)).sum()
    tape.backward(loss)
    assert gradients(layer) == gradients(clean)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MultiHeadAttention(6, 4), ValueError, r"d_model \(6\).*n_heads \(4\)"),
        (lambda: Linear(0, 2), ValueError, "d_in must be at least 1, not 0"),
        (lambda: Linear(2, 2.0), TypeError, "d_out must be an integer"),
        (lambda: Dropout(1), ValueError, "below 1, not 1"),
        (lambda: FeedForward(2, 2, activation="elu"), ValueError, "relu.*not 'elu'"),
        (lambda: Linear(3, 2)(normal(4, 6)), ValueError, r"\(4, 6\).*\(3, 2\)"),
        (lambda: LayerNorm(3)(normal(4, 6)), ValueError, r"\(3,\).*\(4, 6\)"),
        (lambda: Linear(2, 2)([[1, 2], [3]]), ValueError, "ragged"),
        (lambda: Linear(1, 2)([[1j]]), TypeError, "complex"),
        (lambda: Embedding(3, 2)([3]), (ValueError, IndexError), "id 3.*3"),
        (lambda: PositionalEncoding(6, 3)(normal(4, 6)), ValueError, "4 tokens.*is 3"),
        (lambda: PositionalEncoding(6, 5)(normal(2, 6), positions=[0]), ValueError, r"\(2, 6\)"),
        (lambda: PositionalEncoding(6, 5)(normal(1, 6), positions=[5]), ValueError, "position 5"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@custom_gradient
def scaled(x, gain, fault):
    def rule(d_out):
        d_gain, d_x = d_out.hadamard(x).sum(axis=0), d_out.hadamard(gain)
        if fault == "one element":
            d_gain[1] = 0
        d_gain *= {"scale": 1.001, "forgets": 0, "nan": np.nan}.get(fault, 1)
        return {"input": d_out, "shape": d_x[0], "nothing": None}.get(fault, d_x), d_gain, None

    return x.hadamard(gain), rule


class Gain(Module):
    """y = x gain, keeping x in an attribute and never calling Module.__init__."""

    def __init__(self, fault=None):
        self.gain = Parameter([0.5, -2.0, 3.0])
        self.offset = Parameter([1.0, 1.0, 1.0], trainable=False)
        self.fault = fault

    def forward(self, x):
        self.x = x
        return scaled(x, self.gain.value, self.fault) + self.offset.value


def test_gradcheck_passes_a_right_layer_and_leaves_it_alone():
    layer = Gain()
    assert gradcheck(layer, [[1.0, 2.0, 3.0]])
    assert layer.gain.value.dtype == "float32"
    assert layer.gain.grad == Matrix.zeros(3)
    assert not hasattr(layer, "x")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        *[(f, "wrong gradient for gain\n") for f in ("scale", "forgets", "nan", "one element")],
        ("input", "wrong gradient for input 0\n"),
    ],
)
def test_gradcheck_catches_a_wrong_rule(fault, message):
    with pytest.raises(AssertionError, match=message):
        gradcheck(Gain(fault), normal(4, 3))


def test_a_rule_with_a_missing_or_misshapen_gradient_is_refused():
    with pytest.raises(ValueError, match=r"\(3,\).*\(4, 3\)"):
        gradcheck(Gain("shape"), normal(4, 3))
    with pytest.raises(RuntimeError, match="no gradient for argument 0"):
        gradcheck(Gain("nothing"), normal(4, 3))


def test_gradcheck_names_a_parameter_deep_in_a_model():
    model = Transformer(1, 3, 1, 8, 5, seed=0)
    model.blocks[0].norm2 = Gain("scale")
    with pytest.raises(AssertionError, match=r"for blocks\.0\.norm2\.gain\n"):
        gradcheck(model, [[1, 2]])


def test_a_subclass_can_add_to_its_parents_forward():
    class Squashed(Linear):
        def forward(self, x):
            return nn.sigmoid(super().forward(x))

    network = FeedForward(6, 9, seed=0)
    network.linear2 = Squashed(9, 6, seed=0)
    assert network(normal(4, 6)).min() > 0
    assert gradcheck(network, normal(4, 6))


def test_a_forward_replaced_on_one_object_is_called():
    block = EncoderBlock(6, 2, seed=0)
    block.norm2.forward = lambda x: 0 * x
    assert block(normal(4, 6)) == Matrix.zeros(4, 6)


@pytest.mark.parametrize("activation", sorted(FUSED))
@pytest.mark.parametrize("bias", [False, True])
def test_the_fused_activation_gives_the_same_values_and_gradients(activation, bias, monkeypatch):
    def watched(*operands, activation=None):
        asked.append(activation)
        return linear(*operands, activation=activation)

    def run(function):
        with Tape() as tape:
            out = function(tape.watch(x))
        return [out, *tape.gradient(out, [x, *network.parameters().values()], normal(5, 6, seed=2))]

    asked, linear, x = [], nn.linear, normal(5, 6, dtype="float64")
    monkeypatch.setattr(nn, "linear", watched)
    network = FeedForward(6, 9, activation=activation, bias=bias, dtype="float64", seed=0)
    if bias:
        network.linear1.bias.value = normal(9)
    fused = run(network)
    assert asked == [activation, None]
    apart = run(lambda x: network.linear2(ACTIVATIONS[activation](network.linear1(x))))
    for found, expected in zip([network(x), *fused], [apart[0], *apart], strict=True):
        assert_close(found, expected, atol=ROUNDING)


class Negated(Linear):
    def forward(self, x):
        return -super().forward(x)


def patched(linear):
    linear.forward = lambda x: -Linear.forward(linear, x)
    return linear


@pytest.mark.parametrize(
    "make",
    [
        lambda: Negated(6, 9, seed=1),
        lambda: patched(Linear(6, 9, seed=1)),
        lambda: Sequential(Linear(6, 9, seed=1), lambda x: -x),
    ],
    ids=["overridden", "patched", "replaced"],
)
def test_a_users_linear1_is_not_fused_away(make):
    network, x = FeedForward(6, 9, seed=0), normal(4, 6)
    network.linear1 = make()
    assert network(x) == network.linear2(nn.relu(-Linear(6, 9, seed=1)(x)))
