import copy
import pickle
import random
from unittest.mock import Mock

import pytest

import transformer
from fwmatrix import Matrix
from fwmatrix.testing import assert_close
from transformer import (
    SGD,
    LanguageModel,
    LayerNorm,
    Linear,
    Module,
    TextClassifier,
    TextGenerator,
    Translator,
)
from transformer.core.structure import Contents

X, Y = [[1, 2, 3], [4, 5]], [[2, 3, 4], [5, 6]]


def build(**options):
    return LanguageModel(2, 64, 2, 300, 8, tie_embeddings=True, seed=0, **options)


def precisions(model):
    return {getattr(p.stored, "precision", None) for p in model.parameters().values()} - {None}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_packed_floats_predict_and_train_as_plain_ones_do(dtype):
    plain, packed = build(dtype=dtype), build(dtype=dtype).pack()
    assert_close(packed.predict(X), plain.predict(X))
    assert packed.count_params() == plain.count_params()
    assert precisions(packed) == {dtype}
    for model in (plain, packed):
        model.train_step(X, Y, SGD(0.1))
    assert precisions(packed) == set()
    assert_close(packed.predict(X), plain.predict(X))


def test_a_write_to_a_packed_weight_is_seen():
    model = build().pack()
    model.embedding.weight.value[...] = 0
    assert model.predict(X).allclose(1 / 300)


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_it_saves_and_loads_as_it_is(tmp_path, precision):
    plain, packed = build(), build().pack(precision)
    plain.save(tmp_path / "plain")
    packed.save(tmp_path / "packed")
    for twin in (
        packed,
        transformer.load(tmp_path / "packed"),
        transformer.load(tmp_path / "plain", precision=precision),
        pickle.loads(pickle.dumps(packed)),
    ):
        assert precisions(twin) == {precision}
        assert twin.predict(X) == packed.predict(X)
        assert twin.projection.weight is twin.embedding.weight
    share = (tmp_path / "packed").stat().st_size / (tmp_path / "plain").stat().st_size
    assert share < 0.35 if precision == "int8" else share > 0.99
    wide = build(dtype="float64")
    wide.load_weights(tmp_path / "packed")
    assert wide.embedding.weight.value == Matrix(packed.embedding.weight.stored)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_a_language_model_gives_more_digits_to_its_large_features(precision):
    model = build(norm_first=True)
    block, layer = model.blocks[1], model.blocks[1].feed_forward.linear1
    block.norm2.gamma.value[::32] = 100
    x = block.norm2(Matrix.normal(50, 64, seed=0))
    exact, alone = layer(x), copy.deepcopy(layer).pack(precision)
    model.pack(precision)
    assert (layer(x) - exact).norm() < (alone(x) - exact).norm() / 2
    assert "forward" not in vars(layer)


def test_calibration_runs_a_users_part_and_patches_nothing():
    class Loud(LayerNorm):
        def forward(self, x):
            parts = Contents(model).modules.values()
            calls.append((self.training, any("forward" in vars(part) for part in parts)))
            assert Linear.forward is stock
            return super().forward(x).hadamard(Matrix([100, *[1] * 31] * 2, "float32"))

    model, calls, stock = build(norm_first=True), [], Linear.forward
    block, layer = model.blocks[1], model.blocks[1].feed_forward.linear1
    block.norm2 = Loud(64)
    x = block.norm2(Matrix.normal(50, 64, seed=0))
    exact, alone = layer(x), copy.deepcopy(layer).pack("int4")
    calls.clear()
    assert precisions(model.pack("int4")) == {"int8", "int4"}
    assert calls == [(False, False)]
    assert (layer(x) - exact).norm() < (alone(x) - exact).norm() / 2


def divergence(exact, rounded, rows):
    """KL, in nats a token."""
    p, q = exact.predict(rows), rounded.predict(rows)
    return p.hadamard(p.log() - q.log()).sum(axis=-1).mean()


def test_a_calibrated_model_is_nearer_and_no_larger(tmp_path):
    text = " ".join(random.Random(0).choices(["red", "green", "blue", "grey", "brown"], k=600))
    options = {"d_model": 64, "num_layers": 2, "max_seq_len": 16, "epochs": 5, "verbose": False}
    exact = TextGenerator(seed=0, **options).fit(text).model
    plain = copy.deepcopy(exact).pack("int4")
    first, second = (copy.deepcopy(exact).pack("int4", calibrate=True) for _ in range(2))
    rows = exact.generate([[1]] * 200, 16, temperature=1.0, seed=1)
    assert divergence(exact, first, rows) < divergence(exact, plain, rows) / 2
    plain.save(tmp_path / "plain")
    first.save(tmp_path / "calibrated")
    assert (tmp_path / "calibrated").stat().st_size == (tmp_path / "plain").stat().st_size
    for same in second, transformer.load(tmp_path / "calibrated"):
        assert same.predict(rows) == first.predict(rows)


def test_a_generator_calibrates_after_fit_or_set_params_and_not_on_loading(tmp_path, monkeypatch):
    options = {"d_model": 32, "num_layers": 1, "max_seq_len": 8, "seed": 0, "verbose": False}
    rounding, text = {"precision": "int4", "calibrate": True}, "abcdefg" * 20
    fitted = TextGenerator(**options, **rounding).fit(text)
    later = TextGenerator(**options).fit(text).set_params(**rounding)
    plain = TextGenerator(**options, precision="int4").fit(text)
    fitted.save(tmp_path / "model")
    monkeypatch.delattr(LanguageModel, "_own_text")
    loaded = transformer.load(tmp_path / "model")
    assert loaded.calibrate and precisions(loaded.model) == {"int8", "int4"}
    assert fitted.loss(text) == later.loss(text) == loaded.loss(text) != plain.loss(text)
    with pytest.raises(ValueError, match="load an unrounded model"):
        plain.set_params(calibrate=True)
    assert not plain.calibrate


def test_an_interrupted_calibration_keeps_the_training_and_can_be_done_later(monkeypatch):
    options = {"d_model": 32, "num_layers": 1, "max_seq_len": 8, "seed": 0, "verbose": False}
    rounding, text = {"precision": "int4", "calibrate": True}, "abcdefg" * 20
    stopped = TextGenerator(**options, **rounding)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LanguageModel, "_own_text", Mock(side_effect=KeyboardInterrupt))
        stopped.fit(text)
    assert (stopped.precision, stopped.calibrate) == ("float32", False)
    assert stopped.loss(text) == TextGenerator(**options).fit(text).loss(text)
    whole = TextGenerator(**options, **rounding).fit(text)
    assert stopped.set_params(**rounding).loss(text) == whole.loss(text)


@pytest.mark.parametrize(
    ("model", "precision", "message"),
    [
        (build, "bfloat16", "for the precisions int8 and int4"),
        (lambda: build().pack("int8"), "int4", "lost when it was rounded to int8"),
        (lambda: Linear(32, 32), "int4", "for a LanguageModel"),
    ],
)
def test_what_cannot_be_calibrated_is_refused_and_left_alone(model, precision, message):
    model = model()
    before = precisions(model)
    with pytest.raises(ValueError, match=message):
        model.pack(precision, calibrate=True)
    assert precisions(model) == before


def test_only_what_get_head_gives_keeps_8_bits():
    class Plain(Module):
        def __init__(self):
            self.projection, self.last = Linear(32, 32), Linear(32, 32)

    class Headed(Plain):
        def get_head(self):
            return self.last

    plain, headed = Plain().pack("int4"), Headed().pack("int4")
    assert precisions(plain) == precisions(headed.projection) == {"int4"}
    assert precisions(headed.last) == {"int8"}
    assert precisions(LanguageModel(1, 32, 2, 32, 8).pack("int4").projection) == {"int8"}


def test_tasks_train_in_floats_and_then_pack():
    options = {"precision": "int8", "d_model": 32, "num_layers": 1, "seed": 0, "verbose": False}
    texts, others = ["one cat", "two dogs"], ["un gato", "dos perros"]
    classifier = TextClassifier(**options).fit(texts, [0, 1])
    assert classifier.predict(texts).tolist() == [0, 1]
    translator = Translator(**options).fit(texts, others)
    assert translator.translate(texts) == others
    generator = TextGenerator(max_seq_len=8, **options).fit("abcdefg" * 20)
    assert generator.generate("abc", 10, temperature=0) == "defgabcdef"
    assert all(precisions(task.model) == {"int8"} for task in (classifier, translator, generator))


def test_a_wrong_precision_is_refused_before_any_work(capsys):
    with pytest.raises(ValueError, match="'float64', not 'int8'"):
        build(dtype="float64").pack("int8")
    with pytest.raises(ValueError, match="'int8' or 'int4', not 'int2'"):
        TextClassifier(precision="int2").fit(["a", "b"], [0, 1])
    assert capsys.readouterr() == ("", "")
