"""Optimisers, clipping and schedules. test_against_torch.py checks their arithmetic."""

import math
import pickle

import numpy as np
import pytest

from fwmatrix import Tape
from transformer import (
    SGD,
    Adam,
    CosineDecay,
    Embedding,
    InverseSqrtDecay,
    LayerNorm,
    LinearDecay,
    Transformer,
    clip_grad_norm,
)

X, Y = [[1, 2, 3], [4, 5]], [6, 7]
every_optimizer = pytest.mark.parametrize(
    "make",
    [
        lambda: Adam(CosineDecay(0.01, 9, warmup_steps=2), weight_decay=0.1),
        lambda: SGD(0.1, 0.9, weight_decay=0.1, clip_norm=1),
    ],
    ids=["adam", "sgd"],
)


def tiny():
    return Transformer(1, 6, 2, 8, 5, dropout=0.2, seed=0)


def weights(model):
    return [np.asarray(p.value).tobytes() for p in model.parameters().values()]


@every_optimizer
def test_training_resumes_from_a_pickle_with_the_same_bits(make):
    straight, resumed = (tiny(), make()), (tiny(), make())
    for step in range(6):
        if step == 3:
            resumed = pickle.loads(pickle.dumps(resumed))
        for model, optimizer in (straight, resumed):
            model.train_step(X, Y, optimizer)
    assert weights(resumed[0]) == weights(straight[0]) != weights(tiny())


@pytest.mark.parametrize("make", [lambda: Adam(beta2=0.9), Adam, lambda: SGD(momentum=0.9)])
def test_no_subnormal_is_left_in_the_state(make):
    layer, optimizer = Embedding(3, 17, seed=0), make()
    layer.weight.grad[1] = 1
    for _ in range(1001):
        optimizer.step(layer)
        layer.zero_grad()
        sizes = np.abs([np.asarray(m) for m in optimizer._states[layer.weight].moments])
        assert not ((sizes > 0) & (sizes < np.finfo("float32").smallest_normal)).any()
    assert sizes[0].max() == 0  # 0.9^1000 is 2e-46, so it did pass through that range


@every_optimizer
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_gradient_is_named_and_changes_nothing(make, bad):
    model, optimizer, untouched = tiny(), make(), tiny()
    model.projection.bias.grad[7] = bad
    with pytest.raises(FloatingPointError, match=r"gradient of projection\.bias"):
        optimizer.step(model)
    assert weights(model) == weights(untouched)
    model.zero_grad()
    model.train_step(X, Y, optimizer)
    untouched.train_step(X, Y, make())
    assert weights(model) == weights(untouched)


@every_optimizer
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["embedding.weight", "blocks.0.feed_forward.linear1.weight"])
def test_a_nan_loss_raises_and_changes_nothing(make, bad, name):
    model = tiny()
    model.parameters()[name].value[1, 1] = bad
    before = weights(model)
    with pytest.raises(FloatingPointError, match=r"loss is NaN.*learning rate"):
        model.train_step(X, Y, make())
    assert weights(model) == before


def test_a_bad_rate_from_a_schedule_changes_nothing():
    model = tiny()
    with pytest.raises(ValueError, match="lr must be"):
        model.train_step(X, Y, Adam(lambda step: math.nan))
    assert weights(model) == weights(tiny())


@every_optimizer
def test_a_frozen_parameter_stays(make):
    model = tiny()
    model.embedding.weight.trainable = False
    model.train_step(X, Y, make())
    same = [a == b for a, b in zip(weights(model), weights(tiny()), strict=True)]
    assert same == [True] + [False] * (len(same) - 1)


@every_optimizer
def test_a_sparse_embedding_steps_only_the_rows_used(make):
    sparse, dense = Embedding(4, 3, sparse=True, seed=0), Embedding(4, 3, seed=0)
    expected = dense.weight.value.copy()
    for layer in (sparse, dense):
        with Tape() as tape:
            loss = layer([2, 2]).sum()
        tape.backward(loss)
        make().step(layer)
    expected[2] = dense.weight.value[2]
    assert sparse.weight.value == expected != dense.weight.value


def test_sgds_weight_decay_is_decoupled():
    layer, optimizer = LayerNorm(1), SGD(0.5, 0.9, weight_decay=1)
    for _ in range(2):
        optimizer.step(layer)
    assert layer.gamma.value == [0.25]  # through the velocity, it would be -0.2


def test_clip_grad_norm():
    layer = LayerNorm(1)
    layer.gamma.grad, layer.beta.grad = [3], [4]
    assert clip_grad_norm(layer, 10) == clip_grad_norm(layer, 2.5) == 5
    assert (layer.gamma.grad, layer.beta.grad) == ([1.5], [2])


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (LinearDecay(1, 4), [1, 0.75, 0.5, 0.25, 0, 0]),
        (LinearDecay(2, 4, warmup_steps=2, final=1), [1, 2, 2, 1.5, 1, 1]),
        (CosineDecay(4, 5, warmup_steps=2), [2, 4, 4, 3, 1, 0, 0]),
        (InverseSqrtDecay(2, 2), [1, 2, 2 * math.sqrt(2 / 3), math.sqrt(2)]),
    ],
)
def test_a_schedule_sets_the_rate_of_each_step(schedule, rates):
    layer, optimizer = LayerNorm(1, dtype="float64"), SGD(schedule)
    for rate in rates:
        layer.beta.value, layer.beta.grad = [0], [-1]
        optimizer.step(layer)
        assert layer.beta.value[0] == pytest.approx(rate, abs=1e-14)  # a few roundings


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Adam(-1), "lr"),
        (lambda: Adam(beta2=1), "beta2"),
        (lambda: Adam(eps=0), "eps"),
        (lambda: SGD(momentum=1), "momentum"),
        (lambda: SGD(weight_decay=math.nan), "weight_decay"),
        (lambda: SGD(clip_norm=0), "clip_norm"),
        (lambda: LinearDecay(1, 5, warmup_steps=5), r"warmup_steps \(5\).*total_steps \(5\)"),
        (lambda: InverseSqrtDecay(1, 0), "warmup_steps"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_step_wants_the_model():
    with pytest.raises(TypeError, match="the model itself"):
        Adam().step(tiny().parameters())
