"""transformer.fivewin, and the sentiment sample."""

import runpy
import sys
from pathlib import Path

import pytest

import transformer
from fwmatrix import Matrix, Tape
from fwmatrix.testing import assert_close
from transformer import Transformer, inference
from transformer.fivewin import CrossEntropyLoss, Optimizer_Adam, Optimizer_SGD

SAMPLE = str(Path(__file__).resolve().parents[2] / "samples" / "sentiment.py")


@pytest.mark.parametrize(
    "make", [lambda: Optimizer_Adam(0.01), lambda: Optimizer_SGD(0.05, 0.9)], ids=["adam", "sgd"]
)
def test_the_training_pipeline(make):
    model, optimizer = Transformer(1, 6, 2, 8, 5, None, list("abcdefgh"), seed=0), make()
    src, pos, targets = [[0, 1], [2, 3, 4]], [[0, 1], [0, 1, 2]], [5, 7]
    for _ in range(60):
        loss, d_output = CrossEntropyLoss(model.forward(src, pos), targets)
        model.backward(d_output, targets, src, pos)
        optimizer.step(model)
        model.zero_grad()
    assert loss < 0.1
    assert model.predict(src).argmax(axis=1).tolist() == targets


def test_cross_entropy_loss_takes_lists():
    loss, gradient = CrossEntropyLoss([[0.25, 0.75], [0.5, 0.5]], [0, 1])
    assert loss == pytest.approx(1.5 * 0.6931471805599453, abs=1e-15)  # (ln 4 + ln 2) / 2
    assert gradient == [[-2, 0], [0, -1]]


@pytest.mark.parametrize("seed", range(5))
def test_the_sample_gets_every_phrase_right(seed, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [SAMPLE, "--seed", str(seed)])
    runpy.run_path(SAMPLE, run_name="__main__")
    assert [line for line in capsys.readouterr().out.splitlines() if "->" in line] == [
        "buen dia -> Positive",
        "malo trabajo -> Negative",
        "buen trabajo -> Positive",
        "malo dia -> Negative",
        "muy feliz hoy -> Positive",
        "muy triste hoy -> Negative",
    ]


def test_the_samples_gradients_are_right():
    """Its backward by hand gives what a Tape does, and that agrees with finite differences."""

    class Classification(transformer.Module):
        def __init__(self):
            self.model = runpy.run_path(SAMPLE)["CustomTransformer"](list("abcdefgh"), 2, seed=0)

        def forward(self, x):
            return self.model.forward_classification(x)

    module, x = Classification().astype("float64"), [[0, 2], [6, 4, 7]]
    assert transformer.gradcheck(module, x)
    with Tape() as tape:
        out = module(x)
    d_out = Matrix.normal(out.shape, seed=0)
    expected = tape.gradient(out, module.parameters(), d_out)
    module(x)
    module.model.backward_classification(d_out)
    for name, parameter in module.parameters().items():
        assert_close(parameter.grad, expected[name], atol=1e-12)  # float64's rounding


def test_the_samples_model_can_be_saved(tmp_path):
    model = runpy.run_path(SAMPLE)["train"](0)
    model.save(tmp_path / "model.safetensors")
    loaded = transformer.load(tmp_path / "model.safetensors")
    with inference():
        assert loaded.forward_classification([[0, 2]]) == model.forward_classification([[0, 2]])
