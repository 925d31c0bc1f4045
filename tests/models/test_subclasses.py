"""FiveWin's forward and backward, in subclasses of Transformer and Classifier."""

import numpy as np
import pytest

from fwmatrix import Matrix, Tape, nn
from fwmatrix.testing import assert_close
from transformer import SGD, Classifier, Parameter, Transformer, cross_entropy, gradcheck, inference

X, Y = [[1, 2, 3], [4, 5]], [0, 1]
# Float64 results of size 1, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-12


def with_head(base):
    class WithHead(base):
        def __init__(self):
            classes = [6] if base is Classifier else []
            super().__init__(1, 4, 2, 6, 3, *classes, dropout=0.1, dtype="float64", seed=0)
            self.head = Parameter(Matrix.normal(6, 2, seed=1))

    return WithHead


@pytest.fixture(params=[Transformer, Classifier])
def automatic(request):
    """A class that overrides only forward."""

    class Automatic(with_head(request.param)):
        def forward(self, x):
            return nn.softmax(super().forward(x) * self.head.value)

    return Automatic


@pytest.fixture
def manual(automatic):
    """The same model, with its head's gradient written out."""

    class Manual(automatic.__base__):
        def forward(self, x):
            self.probs = super().forward(x)
            self.classes = nn.softmax(self.probs * self.head.value)
            return self.classes

        def backward(self, d_output, targets=None, src_indices=None):
            d_logits = nn.softmax_backward(d_output, self.classes)
            self.head.grad += self.probs.T * d_logits
            super().backward(d_logits * self.head.value.T, None, src_indices)

    return Manual


def gradients(model):
    return np.concatenate([np.ravel(p.grad) for p in model.parameters().values()])


def on_a_tape(model):
    with Tape() as tape:
        loss = cross_entropy(model.forward(X), Y)[0]
    tape.backward(loss)
    return gradients(model)


@pytest.mark.parametrize("indices", [(), (X,)])
def test_backward_goes_through_an_overridden_forward(automatic, indices):
    by_output, by_targets, expected = automatic(), automatic(), on_a_tape(automatic())
    by_output.backward(cross_entropy(by_output.forward(X), Y)[1], None, *indices)
    by_targets.forward(X)
    by_targets.backward(None, Y, *indices)
    for model in (by_output, by_targets):
        assert model.head.grad.norm() > 0 < model.embedding.weight.grad.norm()
        assert_close(gradients(model), expected, atol=ROUNDING)
    assert gradcheck(automatic(), X)


def test_other_indices_run_the_overridden_forward_again(automatic):
    model, twin = automatic(), automatic()
    for each in (model, twin):
        each.forward([[5], [1]])
    model.backward(None, Y, X)
    assert_close(gradients(model), on_a_tape(twin), atol=ROUNDING)


def test_overrides_can_be_stacked(automatic):
    class Reversed(automatic):
        def forward(self, x):
            return super().forward(x)[:, ::-1]

    model = Reversed()
    model.forward(X)
    model.backward(targets=[1 - y for y in Y])
    assert_close(gradients(model), on_a_tape(automatic()), atol=ROUNDING)


@pytest.mark.parametrize("indices", [(), (X,)])
def test_an_overridden_backward_works_by_hand(automatic, manual, indices):
    model = manual()
    model.backward(cross_entropy(model.forward(X), Y)[1], Y, *indices)
    assert_close(gradients(model), on_a_tape(automatic()), atol=ROUNDING)


def test_a_backward_may_be_added_below_an_overridden_forward(automatic):
    class Doubled(automatic):
        def backward(self, d_output):
            super().backward(2 * d_output)

    model = Doubled()
    model.backward(cross_entropy(model.forward(X), Y)[1])
    assert_close(gradients(model), 2 * on_a_tape(automatic()), atol=ROUNDING)


@pytest.mark.parametrize(
    "train",
    [
        lambda model: model.fit(X, Y, verbose=False),
        lambda model: model.train_step(X, Y, SGD()),
        on_a_tape,
    ],
    ids=["fit", "train_step", "Tape"],
)
def test_an_overridden_backward_is_never_bypassed(manual, train):
    class OnlyBackward(manual.__base__):
        def backward(self, d_output):
            super().backward(d_output)

    for cls in (manual, OnlyBackward):
        model = cls()
        with pytest.raises(TypeError, match=f"{cls.__name__} overrides backward"):
            train(model)
        assert Tape.current() is None
        assert model.predict(X) == cls().predict(X)
        assert model.evaluate(X, Y) == cls().evaluate(X, Y)


def freeze(model, but=()):
    for name, parameter in model.parameters().items():
        parameter.trainable = name in but
    return model


def test_backward_with_everything_frozen_adds_nothing(automatic):
    for model in map(freeze, [automatic(), automatic.__base__()]):
        model.backward(cross_entropy(model.forward(X), Y)[1])
        model.forward(X)
        model.backward(targets=Y)
        assert not gradients(model).any()


def test_a_head_trains_by_hand_on_a_frozen_body(automatic, manual):
    expected = automatic()
    on_a_tape(expected)
    for cls in (automatic, manual):
        model = freeze(cls(), but=["head"])
        model.backward(cross_entropy(model.forward(X), Y)[1])
        assert_close(model.head.grad, expected.head.grad, atol=ROUNDING)
        assert model.embedding.weight.grad.norm() == 0


def test_an_overridden_forward_keeps_nothing_in_inference(automatic):
    model = automatic()
    with inference():
        model.forward(X)
    with pytest.raises(RuntimeError, match="needs a forward"):
        model.backward(targets=Y)
