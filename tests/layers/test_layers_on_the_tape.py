"""Modules on a Tape: plain ones, those with a rule of their own, and those that read values."""

import gc
import json
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fwmatrix import Matrix, Tape, custom_gradient, detach, grad, nn
from fwmatrix.testing import assert_close
from transformer import (
    LSTM,
    SGD,
    Classifier,
    Dropout,
    Embedding,
    EncoderBlock,
    LanguageModel,
    LayerNorm,
    Linear,
    LSTMSeq2Seq,
    Model,
    Module,
    Parameter,
    Sequential,
    TransformerSeq2Seq,
    gradcheck,
    inference,
)

X, Y = [[1, 2, 3], [4, 5]], [0, 1]
# Float64 results of size 1, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-12


def normal(*shape, seed=1):
    return Matrix.normal(*shape, seed=seed)


def classifier(cls=Classifier):
    return cls(1, 4, 2, 6, 3, 2, dropout=0.1, dtype="float64", seed=0)


def gradients(module):
    return np.concatenate([np.ravel(p.grad) for p in module.parameters().values()])


def input_gradient(layer, x, d_out):
    with Tape() as tape:
        out = layer(tape.watch(x))
    return tape.gradient(out, x, d_out)


def add_gradients(function, x):
    """Of half the output's squared length."""
    with Tape() as tape:
        out = function(x)
    tape.backward(out, out)


def after_a_step(model):
    model.train_step(X, Y, SGD(0.1))
    return np.concatenate([np.ravel(p.value) for p in model.parameters().values()])


def by_hand(model):
    model.backward(nn.cross_entropy(model.forward(X), Y)[1])
    return gradients(model)


class Gain(Module):
    def __init__(self):
        super().__init__(dtype="float64")
        self.gain = Parameter([0.5, -2.0, 3.0, 1.0])

    def forward(self, x):
        return x.hadamard(self.gain.value).tanh()


@custom_gradient
def gain_in_numpy(x, gain):
    def rule(d_out):
        d = np.asarray(d_out) * (1 - y**2)
        return d * gain, (d * x).sum(axis=0)

    x, gain = np.asarray(x), np.asarray(gain)
    y = np.tanh(x * gain)
    return y, rule


class GainInNumPy(Gain):
    def forward(self, x):
        return gain_in_numpy(x, self.gain.value)


class Twice(Module):
    def __init__(self, layer):
        super().__init__(dtype="float64")
        self.layer = layer

    def forward(self, x):
        return self.layer(x) + self.layer(2 * x)


@pytest.mark.parametrize("layer", [Gain, GainInNumPy])
def test_a_layer_may_be_called_several_times(layer):
    assert gradcheck(Twice(layer()), normal(3, 4))


def test_a_random_layer_may_be_called_several_times():
    assert gradcheck(Twice(Dropout(0.5, seed=0)), normal(9, 4))


@pytest.mark.parametrize("base", [Module, Model, Linear, LSTM, Sequential, LanguageModel])
def test_a_class_that_defines_backward_is_refused(base):
    class Mixin:
        def backward(self, d_out):
            return d_out

    for bases, members in [((base,), {"backward": Mixin.backward}), ((base, Mixin), {})]:
        with pytest.raises(TypeError, match=r"Own defines a backward.*custom_gradient"):
            type("Own", bases, members)


@pytest.mark.parametrize("make", [Gain, classifier])
def test_a_backward_cannot_be_assigned_but_a_part_may_have_that_name(make):
    with pytest.raises(TypeError, match="defines a backward"):
        make().backward = lambda d_out: d_out
    both_ways = Gain()
    both_ways.backward = LSTM(4, 2)
    assert "backward.weight" in both_ways.parameters()


def live_matrices():
    """The references to a Matrix or a Tape that any object holds."""
    gc.collect()
    return sum(type(x) in (Matrix, Tape) for x in gc.get_referents(*gc.get_objects()))


def test_only_a_transformer_keeps_activations():
    def kept_by(calls):
        before = live_matrices()
        for module, *inputs in calls:
            module(*inputs)
        return live_matrices() - before

    def others():
        return [
            (EncoderBlock(4, 2, dropout=0.1), normal(3, 4)),
            (LSTM(4, 2), normal(3, 4)),
            (Sequential(Embedding(6, 4), Gain(), "relu"), X[0]),
            (LanguageModel(1, 4, 2, 6, 3, positions="none"), X),
            (LSTMSeq2Seq(6, 6, 4), X, X),
            (TransformerSeq2Seq(1, 4, 2, 6, 6, 3, positions="none"), X, X),
        ]

    assert kept_by([(classifier(), X)]) > 0
    assert kept_by(others()) == 0
    assert not any(hasattr(module, "backward") for module, *_ in others())


def test_a_call_outside_a_tape_records_nothing():
    seen, model = [], LanguageModel(1, 4, 2, 6, 3)
    model.final_norm = Leaky(lambda _, x: (seen.append((Tape.current(), x.tolist())), x)[1])
    model(X)
    assert [tape for tape, _ in seen] == [None]


@pytest.mark.parametrize("run", [after_a_step, by_hand])
def test_a_part_with_its_own_rule_may_use_numpy(run):
    ours, theirs = classifier(), classifier()
    ours.blocks[0].norm1, theirs.blocks[0].norm1 = Gain(), GainInNumPy()
    assert_close(run(theirs), run(ours), atol=ROUNDING)


@pytest.mark.parametrize("layer", [Gain, GainInNumPy])
def test_gradient_returns_what_backward_adds(layer):
    model, x = layer(), normal(3, 4)
    with Tape() as tape:
        loss = (model(tape.watch(x)) - model(2 * x)).power(2).mean()
    d_gain, d_x = tape.gradient(loss, [model.gain, x])
    assert d_x == grad(lambda x: (model(x) - model(2 * x)).power(2).mean())(x)
    assert not gradients(model).any()
    for times in (1, 2):
        with Tape() as tape:
            loss = (model(x) - model(2 * x)).power(2).mean()
        tape.backward(loss)
        assert_close(model.gain.grad, times * d_gain, atol=ROUNDING)


class Watched(LayerNorm):
    def forward(self, x):
        self.seen = [np.abs(detach(x)).max(), detach(x).tolist()]
        y = super().forward(x)
        self.seen += [y.mean(), float(detach(y.std())), round(detach(y[0, 0]), 2)]
        return y


class WatchedClassifier(Classifier):
    def forward(self, x):
        probs = super().forward(x)
        self.seen = [probs.mean(), np.asarray(detach(probs)).tolist()]
        return probs


def patched(model):
    def forward(x):
        model.seen = [detach(probs := Classifier.forward(model, x)).tolist(), probs.max()]
        return probs

    model.forward = forward
    return model


@pytest.mark.parametrize("run", [after_a_step, by_hand])
def test_a_forward_that_only_watches_changes_nothing(run):
    model = classifier()
    model.blocks[0].norm1 = Watched(4, dtype="float64")
    models = [model, classifier(WatchedClassifier)]
    for each in models if run is by_hand else [*models, patched(classifier())]:
        assert_close(run(each), run(classifier()), atol=ROUNDING)
        seen = getattr(each, "seen", None) or each.blocks[0].norm1.seen
        assert json.loads(json.dumps(seen)) == seen


def test_backward_by_hand_refuses_a_patched_forward():
    with pytest.raises(RuntimeError, match="forward that was patched"):
        by_hand(patched(classifier()))


class Leaky(Module):
    def __init__(self, function):
        super().__init__(dtype="float64")
        self.function, self.linear = function, Linear(4, 4, dtype="float64", seed=0)

    def forward(self, x):
        return self.function(self.linear, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda linear, x: Matrix(np.tanh(linear(x))),
        lambda linear, x: np.tanh(linear(x)),
        lambda linear, x: linear(x) / float(x.norm()),
        lambda linear, x: linear(x) + linear(x.tolist()),
        lambda linear, x: linear(x) + linear(Matrix(x.tolist())),
        lambda linear, x: x + x.rref()[0],
    ],
)
def test_reading_a_recorded_value_raises_at_that_line(function):
    layer, x, model = Leaky(function), normal(4, 4), classifier()
    with inference():
        expected = Matrix(layer(x))
    assert expected == layer(x)
    model.blocks[0].norm1 = layer
    for run in (
        lambda: grad(lambda x: (x + layer(x)).sum())(x),
        lambda: model.forward(X),
        lambda: after_a_step(model),
    ):
        with pytest.raises((TypeError, RuntimeError), match=r"fwmatrix\.detach") as caught:
            run()
        ours = [f for f in traceback.extract_tb(caught.tb) if f.filename == __file__]
        assert ours[-1].lineno == function.__code__.co_firstlineno
        assert Tape.current() is None
    assert not gradients(model).any()


def test_detach_is_the_way_out():
    layer, x = Leaky(lambda linear, x: x * np.asarray(detach(x)).max()), normal(4, 4)
    assert input_gradient(layer, x, x) == x * x.max()


def test_tapes_chain_by_hand_on_any_thread():
    first, second, norm = Linear(4, 5, seed=0), Linear(5, 4, seed=1), LayerNorm(4)
    x, d = normal(3, 4).astype("float32"), normal(3, 4, seed=2)
    with Tape() as lower:
        hidden = nn.relu(first.forward(lower.watch(x)))
    with Tape() as upper:
        out = norm.forward(x=second.forward(upper.watch(hidden)))
    with ThreadPoolExecutor(1) as pool:
        d_hidden = pool.submit(upper.gradient, out, hidden, d).result()
    with Tape() as tape:
        whole = Sequential(first, "relu", second, norm)(tape.watch(x))
    sources = [x, first.weight]
    assert lower.gradient(hidden, sources, d_hidden) == tape.gradient(whole, sources, d)


def test_the_gradient_goes_through_the_subclasss_forward():
    class Doubled(Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert gradcheck(Doubled(4, 2), normal(3, 4))
    layer = Doubled(4, 2)
    d_x = input_gradient(layer, Matrix.ones(1, 4, dtype="float32"), [[1, 1]])
    assert_close(d_x[0], 2 * layer.weight.value.sum(axis=1))


def test_the_lstms_state_has_a_gradient_of_its_shape():
    layer, x, state = LSTM(4, 2, seed=0), normal(3, 4), (Matrix([0, 1]), Matrix([1, 0]))
    with Tape() as tape:
        outputs, (h, _) = layer(tape.watch(x), tuple(map(tape.watch, state)))
        loss = outputs.sum() + h.sum()
    d_x, (d_h, d_c) = tape.gradient(loss, (x, state))
    assert (d_x.shape, d_h.shape, d_c.shape) == ((3, 4), (2,), (2,))


def test_a_layer_may_write_to_its_input():
    def double(linear, x):
        x *= 2
        return linear(x)

    inner = Leaky(double)
    assert gradcheck(Leaky(lambda _, x: inner(x) + x), normal(3, 4))


def test_refilling_a_matrix_through_numpy_before_backward_is_harmless():
    for share in (Matrix.from_numpy, Matrix):
        for is_exported_first in (True, False):
            layer, x = Linear(2, 1), share(np.ones((1, 2), "float32"))
            earlier = np.asarray(x) if is_exported_first else None
            with Tape() as tape:
                out = layer(x)
            (earlier if is_exported_first else np.asarray(x))[...] = 7
            tape.backward(out, [[1]])
            assert layer.weight.grad == [[1], [1]]


def test_what_is_frozen_gets_no_gradient():
    model = classifier()
    for name, parameter in model.parameters().items():
        parameter.trainable = name == "projection.bias"
    model.backward(model.logits(X))
    assert [n for n, p in model.parameters().items() if p._grad is not None] == ["projection.bias"]
    model.projection.bias.trainable = False
    assert model.train_step(X, Y, SGD()) > 0


def test_a_sparse_embedding_keeps_a_sparse_gradient():
    layer = Embedding(1000, 2, sparse=True)
    add_gradients(layer, [3, 3, 7])
    assert layer.weight._grad.rows()[0] == [3, 7]


def test_packed_weights_get_their_gradient_and_stay_packed_until_stepped():
    def model():
        return LanguageModel(1, 16, 2, 6, 3, tie_embeddings=True, dtype="float64", seed=0)

    plain, packed = model(), pickle.loads(pickle.dumps(model().pack()))
    for each in (plain, packed):
        add_gradients(each.logits, X)
    assert isinstance(packed.embedding.weight.stored, nn.PackedWeight)
    assert_close(gradients(packed), gradients(plain), atol=ROUNDING * 100)  # of size 100


def test_a_replaced_value_is_no_longer_the_parameters():
    layer = Gain()
    old = layer.gain.value
    layer.gain.value = [1, 1, 1, 1]
    with Tape() as tape:
        loss = old.sum() + 2 * layer.gain.value.sum()
    tape.backward(loss)
    assert layer.gain.grad == [2, 2, 2, 2]


def test_backward_by_hand_is_refused_after_a_forward_on_a_tape():
    model = classifier()
    model(X)
    with Tape():
        model(X[::-1])
    with pytest.raises(RuntimeError, match="outside any Tape"):
        model.backward(targets=Y)


def test_a_models_input_gradient_has_a_gradient_in_its_weights():
    layer, x = Gain(), normal(3, 4)
    with Tape() as tape:
        total = grad(lambda x: layer(x).sum())(x).sum()
    tape.backward(total)
    z = np.array(x.hadamard(layer.gain))
    assert_close(layer.gain.grad, ((1 - 2 * z * np.tanh(z)) / np.cosh(z) ** 2).sum(0), atol=1e-14)
