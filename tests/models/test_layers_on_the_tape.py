"""Modules with no backward, with their own, and those that look at their values."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fwmatrix import Matrix, Tape, detach, grad, nn
from fwmatrix.testing import assert_close
from transformer import (
    LSTM,
    SGD,
    Classifier,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LanguageModel,
    LayerNorm,
    Linear,
    Module,
    Parameter,
    Sequential,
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


class GainInNumPy(Gain):
    def forward(self, x):
        y = np.tanh(np.asarray(x) * np.asarray(self.gain.value))
        self.remember(np.array(x), y)
        return y

    def backward(self, d_out):
        x, y = self.recall()
        d = np.asarray(d_out) * (1 - y**2)
        self.gain.grad += (d * x).sum(axis=0)
        return d * np.asarray(self.gain.value)


class Twice(Module):
    def __init__(self, layer):
        super().__init__(dtype="float64")
        self.layer = layer

    def forward(self, x):
        return self.layer(x) + self.layer(2 * x)


@pytest.mark.parametrize("layer", [Gain, GainInNumPy])
def test_a_layer_may_be_called_several_times(layer):
    assert gradcheck(Twice(layer()), normal(3, 4))


def test_a_random_layer_with_its_own_backward_cannot_be_repeated():
    class Noisy(Dropout):
        def backward(self, d_out):
            return super().backward(d_out)

    twice = Twice(Noisy(0.5, seed=0))
    out = twice(normal(9, 4))
    with pytest.raises(RuntimeError, match="called again"):
        twice.backward(out)


@pytest.mark.parametrize("run", [after_a_step, by_hand])
def test_a_part_with_its_own_backward_may_use_numpy(run):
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
        self.seen = [np.abs(x).max(), x.tolist()]
        y = super().forward(x)
        self.seen += [y.mean(), float(y.std()), round(y[0, 0], 2)]
        return y


class WatchedClassifier(Classifier):
    def forward(self, x):
        probs = super().forward(x)
        self.seen = [probs.mean(), np.asarray(probs).tolist()]
        return probs


def patched(model):
    def forward(x):
        model.seen = [(probs := Classifier.forward(model, x)).tolist(), probs.max()]
        return probs

    model.forward = forward
    return model


@pytest.mark.parametrize("run", [after_a_step, by_hand])
def test_a_forward_that_only_watches_changes_nothing(run):
    model = classifier()
    model.blocks[0].norm1 = Watched(4, dtype="float64")
    for each in (model, classifier(WatchedClassifier), patched(classifier())):
        assert_close(run(each), run(classifier()), atol=ROUNDING)
        seen = getattr(each, "seen", None) or each.blocks[0].norm1.seen
        assert json.loads(json.dumps(seen)) == seen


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
        lambda linear, x: x + x.svd()[2][0],
    ],
)
def test_a_leak_is_an_error_only_where_it_would_make_a_gradient_wrong(function):
    layer, x = Leaky(function), normal(4, 4)
    with inference():
        expected = Matrix(layer(x))
    assert expected == layer(x)
    with pytest.raises(RuntimeError, match=r"fwmatrix\.detach"):
        layer.backward(x)
    with pytest.raises(RuntimeError, match=r"fwmatrix\.detach"):
        grad(lambda x: (x + layer(x)).sum())(x)
    assert not gradients(layer).any()


def test_detach_is_the_way_out():
    layer, x = Leaky(lambda linear, x: x * np.asarray(detach(x)).max()), normal(4, 4)
    layer(x)
    assert layer.backward(x) == x * x.max()


def test_backwards_chain_by_hand_on_any_thread_with_their_keywords():
    def parts():
        return [Linear(4, 5, seed=0), Linear(5, 4, seed=1), LayerNorm(4)]

    (first, second, norm), x, d = parts(), normal(3, 4), normal(3, 4, seed=2)
    norm.forward(x=second.forward(nn.relu(first.forward(x.tolist()))))
    with ThreadPoolExecutor(1) as pool:
        d_hidden = pool.submit(lambda: second.backward(norm.backward(d_out=d), rectified=True))
    whole = Sequential(parts()[0], "relu", *parts()[1:])
    whole(x.astype("float32"))
    assert first.backward(d_hidden.result()) == whole.backward(d)
    assert first.weight.grad == whole[0].weight.grad


def test_a_subclass_may_chain_the_parts_of_an_inherited_forward():
    class ByHand(FeedForward):
        def backward(self, d_out):
            return self.linear1.backward(self.linear2.backward(d_out, rectified=True))

    block = EncoderBlock(4, 2, seed=0)
    block.feed_forward = ByHand(4, 6, seed=0)
    assert gradcheck(block, normal(3, 4))


def test_an_inherited_backward_goes_through_the_subclasss_forward():
    class Doubled(Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    assert gradcheck(Doubled(4, 2), normal(3, 4))
    layer = Doubled(4, 2)
    layer(np.ones((1, 4)))
    assert_close(layer.backward([[1, 1]])[0], 2 * layer.weight.value.sum(axis=1))


def test_the_lstms_backward_takes_its_keywords():
    layer = LSTM(4, 2, seed=0)
    outputs, state = layer(normal(3, 4), [[0, 1], [1, 0]])
    d_x, (d_h, d_c) = layer.backward(d_outputs=outputs, d_state=(state[0], None))
    assert (d_x.shape, d_h.shape, d_c.shape) == ((3, 4), (2,), (2,))


def test_a_layer_may_write_to_its_input():
    def double(linear, x):
        x *= 2
        return linear(x)

    inner = Leaky(double)
    assert gradcheck(Leaky(lambda _, x: inner(x) + x), normal(3, 4))


def test_refilling_an_array_before_backward_is_harmless():
    for share in (Matrix.from_numpy, Matrix):
        layer, x = Linear(2, 1), share(np.ones((1, 2), "float32"))
        array = np.asarray(x)
        layer(x)
        array[...] = 7
        layer.backward([[1]])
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
    layer.backward(layer([3, 3, 7]))
    assert layer.weight._grad.rows()[0] == [3, 7]


def test_packed_weights_get_their_gradient_and_stay_packed_until_stepped():
    def model():
        return LanguageModel(1, 16, 2, 6, 3, tie_embeddings=True, dtype="float64", seed=0)

    plain, packed = model(), pickle.loads(pickle.dumps(model().pack()))
    for each in (plain, packed):
        each.backward(each.logits(X))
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
    layer, x = Gain(), normal(3, 4)
    layer(x)
    with Tape():
        layer(2 * x)
    with pytest.raises(RuntimeError, match="outside any Tape"):
        layer.backward(x)


def test_the_gradient_of_a_models_input_gradient_is_refused():
    layer = Gain()
    with Tape(), pytest.raises(TypeError, match="second derivative"):
        grad(lambda x: layer(x).sum())(normal(3, 4))
