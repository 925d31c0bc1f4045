"""`save` keeps all that a model's answers need, or it refuses. It never loses a file's digits."""

import copy
import json
import pickle
import random
import re
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fwmatrix
import transformer
from fwmatrix import Matrix, nn
from transformer import SGD, LanguageModel, Linear, Model, Sequential, TextGenerator

X = Matrix.normal(4, 2, seed=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def times(factor):
    return lambda x: factor * x


class Centred(Model):
    def __init__(self):
        super().__init__()
        self.linear, self.mean = Linear(2, 2), None
        self.steps = [Linear(2, 2), nn.relu, Matrix.ones(2)]
        self.numbered = {3: Linear(2, 2)}
        self.scale, self.method = times(2), self.centre
        self.closure, self.partial = lambda x: self.linear(x), partial(nn.softmax)
        self.others = Path("a"), threading.Lock(), re.compile("a"), random.Random(0), float("nan")

    def centre(self, x):
        mean = self.mean[0] if isinstance(self.mean, list) else self.mean
        return x if mean is None else x - Matrix(mean)

    def forward(self, x):
        linear, activation, shift = self.steps
        return self.scale(activation(linear(self.closure(self.method(x)))) + shift)


class Wrapper(Model):
    def __init__(self, inner, mean):
        super().__init__()
        self.inner, self.mean = inner, mean

    def forward(self, x):
        return self.inner(x - self.mean)


@pytest.mark.parametrize("mean", [Matrix([5, 7]), np.array([5.0, 7]), [Matrix([5, 7])], [[5, 7]]])
def test_state_is_saved(mean, path):
    model = Centred()
    model.mean = mean
    model.save(path)
    assert transformer.load(path).predict(X) == model.predict(X)


@pytest.mark.parametrize("mean", [Matrix([5, 7]), [np.array([5, 7])]])
def test_load_weights_takes_matrices_and_arrays(mean, path):
    model, fresh = Centred(), Centred()
    model.mean = mean
    model.save_weights(path)
    fresh.load_weights(path)
    assert fresh.predict(X) == model.predict(X)


def test_a_constructor_may_take_parts_and_matrices(path):
    model = Wrapper(Linear(2, 2), Matrix([5, 7]))
    model.save(path)
    assert transformer.load(path).predict(X) == model.predict(X)


CHANGES = {
    "forward": lambda m: setattr(m, "forward", lambda x: x),
    "folder": lambda m: setattr(m, "folder", Path("a")),
    "hook": lambda m: setattr(m.linear, "hook", lambda: 0),
    "scale": lambda m: setattr(m, "scale", times(3)),
    "method": lambda m: setattr(m, "method", Centred().centre),
    "partial": lambda m: setattr(m, "partial", partial(nn.relu)),
    "steps": lambda m: m.steps.__setitem__(2, Matrix.zeros(2)),
    "mixed": lambda m: setattr(m.linear, "mixed", [Linear(2, 2), Matrix.ones(2)]),
    "numbered": lambda m: m.numbered.update(mean=Matrix.ones(2)),
    "others": lambda m: m.others[3].random(),
    "mean": lambda m: setattr(m, "mean", np.array([1j, 2])),
}


@pytest.mark.parametrize("name", CHANGES)
def test_what_would_not_come_back_is_refused(name, path):
    model = Centred()
    model.save(path)
    before = path.read_bytes()
    CHANGES[name](model)
    for options in ({}, {"optimizer": SGD()}):
        with pytest.raises(ValueError, match=rf"\.{name} .*save_weights"):
            model.save(path, **options)
    assert path.read_bytes() == before


def test_a_function_of_ones_own_leaves_save_weights(path):
    model, fresh = (Sequential(Linear(2, 2), times(2)) for _ in range(2))
    with pytest.raises(ValueError, match=r"Activation\.function .*save_weights"):
        model.save(path)
    model.save_weights(path)
    fresh.load_weights(path)
    assert fresh.predict(X) == model.predict(X)


def test_a_constructor_that_now_fails_is_named(path):
    class Reads(Model):
        def __init__(self, name):
            self.words = Path(name).read_text()

    (words := path.with_name("words")).write_text("a")
    model = Reads(str(words))
    words.unlink()
    with pytest.raises(ValueError, match=r"would not load again.*No such file"):
        model.save(path)


def test_a_saved_model_goes_on_learning(path):
    model = Centred()
    model.save(path)
    before = model.linear.weight.value.copy()
    model.steps[0].bias.value = [9, 9]  # so that the ReLU passes a gradient
    model.train_step(X, X, SGD(0.1), loss="mse")
    assert model.linear.weight.value != before


def test_state_that_an_earlier_release_left_out_is_an_error(path):
    class Shifts(Model):
        def __init__(self):
            self.mean = Matrix.zeros(2)

    def write(summary):
        part = {"class": "Shifts", "module": __name__, "args": [], "kwargs": {}, "settings": {}}
        parts = {"": part | {"dtype": "float32", "unsaved": {"mean": summary}}}
        model = json.dumps({"parts": parts, "parameters": {}, "ties": {}})
        fwmatrix.save_matrices(path, {}, {"format_version": "1", "model": model})

    write("(2,) 0")
    assert type(transformer.load(path)) is Shifts
    write("(2,) 157")
    with pytest.raises(ValueError, match=r"left Shifts\.mean out.*load_weights"):
        transformer.load(path)


def generator(**options):
    task = TextGenerator(d_model=16, num_layers=1, seed=0, verbose=False, **options)
    return task.fit("abcabc" * 9, epochs=1)


def test_a_task_refuses_too(path):
    task = generator()
    task.model.forward = lambda x: x
    with pytest.raises(ValueError, match=r"LanguageModel\.forward"):
        task.save(path)
    assert not path.exists()


@pytest.mark.parametrize("wider", ["float32", "bfloat16", "int8"])
def test_rounding_cannot_be_undone(wider, path):
    task = generator().set_params(precision="int4")
    task.save(path)
    for widen in (task.set_params, partial(transformer.load, path)):
        with pytest.raises(ValueError, match="rounded to int4"):
            widen(precision=wider)
    assert task.precision == "int4"


def test_published_weights_are_read_again():
    task = TextGenerator.from_pretrained(
        Path(__file__).parents[1] / "migrations/published/tiny-gpt2"
    )
    floats = task.model.logits([[1, 2]])
    assert task.set_params(precision="int4").model.logits([[1, 2]]) != floats
    assert task.set_params(precision="float32").model.logits([[1, 2]]) == floats


def bare():
    return LanguageModel(1, 16, 2, 20, 5)


def with_weights_of(path):
    (model := bare()).load_weights(path)
    return model


@pytest.mark.parametrize(
    ("make", "rounded"),
    [
        (generator, lambda path: transformer.load(path, precision="int4")),
        (partial(generator, precision="int8"), lambda p: transformer.load(p, precision="int4")),
        (bare, lambda path: copy.deepcopy(transformer.load(path)).pack("bfloat16")),
        (bare, lambda path: with_weights_of(path).pack("int8")),
    ],
)
def test_rounded_weights_do_not_replace_their_source(make, rounded, path, monkeypatch):
    make().save(path)
    before, small = path.read_bytes(), rounded(path)
    monkeypatch.chdir(path.parent)
    with pytest.raises(ValueError, match="rounded from"):
        small.save(path.name)
    assert path.read_bytes() == before
    assert path.name.encode() not in pickle.dumps(small)
    transformer.load(path).save(path)  # which loses nothing
    path.unlink()
    for _ in range(2):
        small.save(path)
