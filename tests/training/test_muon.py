"""Muon, and the recipes that use it."""

import numpy as np
import pytest

import transformer
from fwmatrix import Generator, Matrix
from fwmatrix.testing import assert_close
from transformer import Adam, LanguageModel, Linear, Model, Muon, TextGenerator, Translator
from transformer.training.data import WindowBatches
from transformer.training.muon import QUINTICS, STEP_SIZE, evened, orthogonalized

X, Y = [[1, 2, 3, 4], [4, 3, 2, 1]], [[2, 3, 4, 5], [3, 2, 1, 0]]
TEXT = "abcdefg " * 40


def through_the_quintics(s):
    for a, b, c in QUINTICS:
        s = a * s + b * s**3 + c * s**5
    return s


def test_the_quintics_bring_a_wide_range_near_one():
    s = through_the_quintics(np.geomspace(0.003, 1.01, 10_000))
    assert s.min() > 0.78 and s.max() < 1.21


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_each_singular_value_goes_through_the_quintics(size):
    shapes = (20, 50), (50, 20), (20, 20)
    matrices = [size * Matrix.normal(*shape, seed=0, dtype="float32") for shape in shapes]
    for x, step in zip(matrices, orthogonalized(matrices), strict=True):
        u, s, vt = np.linalg.svd(np.asarray(x, float) / size, full_matrices=False)
        s = through_the_quintics(s / np.sum(s**4) ** 0.25)
        assert_close(step, u * s @ vt, atol=1e-3)
        assert np.median(s) > 0.65 and s.max() < 1.25


@pytest.mark.parametrize("rank", [1, 2, 30])
def test_rounding_does_not_grow_in_a_gradient_of_low_rank(rank):
    x = Matrix.normal(300, rank, seed=0) * Matrix.normal(rank, 900, seed=1)
    (step,) = orthogonalized([Matrix(x, "float32")])
    s = np.linalg.svd(np.asarray(step), compute_uv=False)
    assert s[0] < 1.25 and s[rank - 1] > 0.75 and s[rank] < 1e-2


def test_a_gradient_of_zeros_gives_no_step():
    (step,) = orthogonalized([Matrix.zeros(3, 4)])
    assert evened(step) == Matrix.zeros(3, 4)


def test_each_neuron_takes_a_step_of_the_usual_size():
    model = LanguageModel(3, 16, 2, 6, 4, activation="gelu", seed=0)  # more than one stack
    before = {name: p.value.copy() for name, p in model.parameters().items()}
    model.train_step(X, Y, Muon(0.01))
    for name, p in model.parameters().items():
        if name.startswith("blocks") and "weight" in name:
            step = np.asarray(p.value - before[name])
            sizes = np.sqrt(np.mean(step**2, axis=int("linear2" in name)))
            assert np.allclose(sizes, 0.01 * STEP_SIZE, rtol=0.02), name


def test_only_hidden_matrices_differ_from_adam():
    models = [LanguageModel(1, 16, 2, 6, 4, seed=0) for _ in range(2)]
    for model, optimizer in zip(models, [Adam(0.01), Muon(0.01)], strict=True):
        model.train_step(X, Y, optimizer)
    first, second = (model.parameters() for model in models)
    differing = {name for name in first if first[name].value != second[name].value}
    assert differing == {name for name in first if name.startswith("blocks") and "weight" in name}


class Plain(Model):
    def __init__(self):
        self.projection, self.last = Linear(4, 4, seed=0), Linear(4, 4, seed=1)

    def forward(self, x):
        return self.last(self.projection(x))


class Headed(Plain):
    def get_head(self):
        return self.last


@pytest.mark.parametrize(
    ("cls", "hidden"),
    [(Plain, {"projection.weight", "last.weight"}), (Headed, {"projection.weight"})],
)
def test_a_head_is_what_get_head_gives_whatever_its_name(cls, hidden):
    models, x = [cls(), cls()], Matrix.normal(6, 4, seed=0)
    for model, optimizer in zip(models, [Adam(0.01), Muon(0.01)], strict=True):
        model.train_step(x, x, optimizer, loss="mse")
    first, second = (model.parameters() for model in models)
    assert {name for name in first if first[name].value != second[name].value} == hidden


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


@pytest.fixture
def steppers(monkeypatch):
    """The class of the optimiser of each step so far."""

    def step(self, model):
        found.append(type(self))
        stock(self, model)

    found, stock = [], Adam.step
    monkeypatch.setattr(Adam, "step", step)
    return found


@pytest.mark.parametrize(
    ("options", "optimizer"),
    [
        ({}, Muon),
        ({"recipe": "adam"}, Adam),
        ({"lr": 1e-3}, Muon),
        ({"lr": 1e-3, "recipe": "adam"}, Adam),
        ({"d_model": 6}, Muon),  # an odd head size, which cannot be rotated
    ],
)
def test_a_recipe_is_an_optimiser_and_no_architecture(options, optimizer, steppers, tmp_path):
    options = {"num_layers": 1, "d_model": 8, "n_heads": 2, "epochs": 1, "verbose": False} | options
    for task in TextGenerator(**options).fit(TEXT), Translator(**options).fit(["a b"], ["c d"]):
        task.save(tmp_path / "task")
        names = transformer.load(tmp_path / "task").model.parameters()
        assert any("query_norm" in name for name in names)
    assert set(steppers) == {optimizer}


def test_a_warm_start_takes_the_recipe_that_is_set_now(steppers):
    task = TextGenerator(num_layers=1, d_model=8, epochs=1, recipe="adam", verbose=False).fit(TEXT)
    for recipe, optimizer in [("adam", Adam), (None, Muon)]:
        steppers.clear()
        task.set_params(recipe=recipe).fit(TEXT, warm_start=True)
        assert set(steppers) == {optimizer}
    with pytest.raises(ValueError, match="recipe must be"):
        TextGenerator(recipe="sgd").fit(TEXT)


@pytest.mark.parametrize(("length", "width", "size"), [(1000, 16, 4), (997, 7, 3), (9, 16, 4)])
def test_spread_windows_miss_only_the_ends_of_a_text(length, width, size):
    source, shuffler = WindowBatches(range(length), width, size), Generator(0)
    orders = []
    for _ in range(20):
        rows = [row for _, y, _ in source.epoch(shuffler) for row in y]
        assert len(rows) == source.count * size
        assert {len(row) for row in rows} == {min(width, length - 1)}
        assert set().union(*rows) >= set(range(width, length - width))
        orders.append(rows)
    assert length <= width or orders[0] != orders[1] != sorted(orders[1])


def test_a_saved_translator_keeps_what_its_recipe_changed(tmp_path):
    translator = Translator(d_model=8, n_heads=2, epochs=1, verbose=False).fit(["a b"], ["c d"])
    translator.save(tmp_path / "task")
    model = transformer.load(tmp_path / "task").model
    assert [block.cross_attention.scale for block in model.decoder] == [1 / 4, 1 / 4]
    assert model.decoder[0].attention.rotary and model.target_positions is not None
    assert model.predict(X, Y) == translator.model.predict(X, Y)
