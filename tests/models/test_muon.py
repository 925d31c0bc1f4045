"""Muon, and the recipes that use it."""

import numpy as np
import pytest

import transformer
from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import Adam, LanguageModel, Muon, TextGenerator, Translator
from transformer.training.muon import ITERATIONS, QUINTIC, orthogonalized

X, Y = [[1, 2, 3, 4], [4, 3, 2, 1]], [[2, 3, 4, 5], [3, 2, 1, 0]]
TEXT = "abcdefg " * 40


@pytest.mark.parametrize("shape", [(20, 50), (50, 20), (16, 16)])
@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_each_singular_value_goes_through_the_quintic(shape, size):
    x = size * Matrix.normal(*shape, seed=0, dtype="float32")
    u, s, vt = np.linalg.svd(np.asarray(x, float) / size, full_matrices=False)
    s /= np.sum(s**4) ** 0.25
    for _ in range(ITERATIONS):
        s = QUINTIC[0] * s + QUINTIC[1] * s**3 + QUINTIC[2] * s**5
    assert_close(orthogonalized(x), u * s @ vt, atol=1e-3)
    assert np.median(s) > 0.65 and s.max() < 1.25


def test_a_gradient_of_zeros_gives_no_step():
    assert orthogonalized(Matrix.zeros(3, 4)) == Matrix.zeros(3, 4)


def test_only_hidden_matrices_differ_from_adam():
    models = [LanguageModel(1, 16, 2, 6, 4, seed=0) for _ in range(2)]
    for model, optimizer in zip(models, [Adam(0.01), Muon(0.01)], strict=True):
        model.train_step(X, Y, optimizer)
    first, second = (model.parameters() for model in models)
    differing = {name for name in first if first[name].value != second[name].value}
    assert differing == {name for name in first if name.startswith("blocks") and "weight" in name}


def test_a_job_resumes_to_the_same_bits(tmp_path):
    def fit(**options):
        model = LanguageModel(1, 16, 2, 6, 4, seed=0)
        model.fit(X, Y, epochs=4, optimizer=Muon(0.01), verbose=False, **options)
        return [p.value for p in model.parameters().values()]

    def interrupt(epoch, scores):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(checkpoint=tmp_path / "job", callbacks=[interrupt])
    assert fit(checkpoint=tmp_path / "job") == fit()


def has_muon_blocks(task):
    return any("query_norm" in name for name in task.model.parameters())


@pytest.mark.parametrize(
    ("options", "is_muon"),
    [
        ({}, True),
        ({"recipe": "adam"}, False),
        ({"lr": 1e-3}, False),
        ({"lr": 1e-3, "recipe": "muon"}, True),
        ({"d_model": 6}, True),  # an odd head size, which cannot be rotated
    ],
)
def test_which_recipe_is_used(options, is_muon, tmp_path):
    options = {"num_layers": 1, "d_model": 8, "n_heads": 2, "epochs": 1, "verbose": False} | options
    for task in TextGenerator(**options).fit(TEXT), Translator(**options).fit(["a b"], ["c d"]):
        task.save(tmp_path / "task")
        assert has_muon_blocks(transformer.load(tmp_path / "task")) == is_muon


def test_a_model_begun_with_adam_goes_on_with_it():
    options = {"num_layers": 1, "d_model": 8, "epochs": 1, "seed": 0, "verbose": False}
    old, unset = (TextGenerator(recipe="adam", **options).fit(TEXT) for _ in range(2))
    unset.set_params(recipe=None)
    assert unset.fit(TEXT, warm_start=True).loss(TEXT) == old.fit(TEXT, warm_start=True).loss(TEXT)
    with pytest.raises(ValueError, match="recipe must be"):
        TextGenerator(recipe="sgd").fit(TEXT)
