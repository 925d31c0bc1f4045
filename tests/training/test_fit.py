"""fit, evaluate, History, summary and splitting."""

import sys
from collections import Counter
from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import transformer
from fwmatrix import Generator, Matrix, nn
from fwmatrix.testing import assert_close
from transformer import (
    SGD,
    Adam,
    Classifier,
    Linear,
    LinearDecay,
    Model,
    Transformer,
    inference,
    stratified_split,
)
from transformer.training import job, monitoring
from transformer.training.data import RowBatches

# Float64 results of size 1, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-12


def data(n, seed=0):
    """Rows of filler, each with one token, 1 or 2, that gives the class."""
    rng = np.random.default_rng(seed)
    y = [i % 2 for i in range(n)]
    x = [rng.permutation([label + 1, *rng.integers(3, 8, rng.integers(4))]).tolist() for label in y]
    return x, y


def classifier(seed=0, **options):
    return Classifier(1, 8, 2, 8, 6, 2, seed=seed, **options)


def fit(model, x, y, **options):
    return model.fit(x, y, **{"epochs": 2, "batch_size": 8, "verbose": False, **options})


def weights(model):
    return [p.value for p in model.parameters().values()]


def test_fit_learns_and_records(capsys):
    model, held_out = classifier(), data(40, seed=1)
    history = fit(model, *data(64), epochs=15, optimizer=Adam(0.01), validation=held_out)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    assert history.history == dict(history)
    assert {len(values) for values in history.values()} == {15}
    assert history["loss"][-1] < history["loss"][0] / 10
    assert model.predict(held_out[0]).argmax(axis=1).tolist() == held_out[1]
    assert model.evaluate(*held_out, batch_size=8) == {
        "loss": history["val_loss"][-1],
        "accuracy": 1,
    }
    assert repr(history).startswith("History(epochs=15, loss=")
    assert capsys.readouterr() == ("", "")


def test_fit_shows_progress(capsys):
    fit(classifier(), *data(16), verbose=True)
    shown = capsys.readouterr().err
    assert "epoch 2/2" in shown
    assert "loss=" in shown
    assert shown.isascii() and "\r" not in shown and shown.endswith("\n")  # it is no terminal


@pytest.mark.parametrize(("name", "cls"), [("adam", Adam), ("SGD", SGD)])
def test_fit_is_a_loop_of_train_steps(name, cls):
    (x, y), fitted, stepped, optimizer = data(11), classifier(), classifier(), cls()
    fitted.projection.bias.grad += 5  # left from earlier work
    history = fit(fitted, iter(x), np.array(y), epochs=1, optimizer=name, shuffle=False)
    losses = [stepped.train_step(x[i : i + 8], y[i : i + 8], optimizer) for i in (0, 8)]
    assert weights(fitted) == weights(stepped)
    assert history["loss"] == [(8 * losses[0] + 3 * losses[1]) / 11]


def test_a_short_last_batch_counts_for_its_rows():
    (x, y), model = data(33), classifier(dtype="float64")
    probs = np.asarray(model.predict(x))
    expected = {
        "loss": -np.log(probs[range(33), y]).mean(),
        "accuracy": (probs.argmax(axis=1) == y).mean(),
    }
    for size in (32, 11):
        assert model.evaluate(x, y, batch_size=size) == pytest.approx(expected, abs=ROUNDING)


def test_early_stopping_keeps_the_best_epoch():
    (x, y), model = data(32), classifier()
    partly_wrong = x, [1 - label for label in y[:6]] + y[6:]
    history = fit(model, x, y, epochs=99, optimizer=Adam(0.01), validation=partly_wrong, patience=3)
    losses = history["val_loss"]
    assert 0 < history.best_epoch == np.argmin(losses) == len(losses) - 4
    assert model.evaluate(*partly_wrong, batch_size=8)["loss"] == min(losses)


def test_a_seed_fixes_every_bit_at_any_thread_count(set_threads):
    x = np.random.default_rng(0).integers(1, 300, size=(40, 48))

    def run(threads, seed):  # large enough for the kernels to split their work
        set_threads(threads)
        model = Classifier(1, 64, 4, 300, 48, 2, dropout=0.1, seed=seed)
        history = fit(model, x, x[:, 0] % 2, batch_size=32, validation=0.2)
        return history.history, weights(model)

    assert run(1, 0) == run(2, 0) == run(3, 0) != run(1, 1)


def test_fits_own_seed_sets_the_order():
    first, again, other = (fit(classifier(), *data(32), seed=seed).history for seed in (1, 1, 2))
    assert first == again != other


def test_validation_takes_every_class_from_sorted_data():
    seen = {True: Counter(), False: Counter()}

    class Watched(Classifier):
        def forward(self, x):
            seen[self.training].update(row[0] for row in x)
            return super().forward(x)

    y = [0] * 20 + [1] * 10 + [2] * 2
    fit(Watched(1, 4, 1, 3, 1, 3), [[label] for label in y], y, epochs=1, validation=0.2)
    assert seen == {True: {0: 16, 1: 8, 2: 1}, False: {0: 4, 1: 2, 2: 1}}


def test_stratified_split_keeps_every_row_with_its_label():
    y = ["a"] * 10 + ["b"] * 5 + ["c"]
    kept, held = stratified_split(range(16), y, 0.2, seed=0)
    assert sorted(zip(kept[0] + held[0], kept[1] + held[1], strict=True)) == list(enumerate(y))
    assert held[1] == ["a", "a", "b"]
    assert held != stratified_split(range(16), y, 0.2, seed=1)[1]
    assert len(stratified_split(range(10), range(10), 0.3)[1][0]) == 3


def test_fit_goes_through_a_subclasss_forward():
    class WithHead(Transformer):
        def __init__(self):
            super().__init__(1, 8, 2, 8, 6, seed=0)
            self.head = Linear(8, 2, seed=0)

        def forward(self, x):
            return nn.softmax(self.head(self.logits(x)))

    model = WithHead()
    assert fit(model, *data(64), epochs=10, optimizer=Adam(0.01))["accuracy"][-1] == 1
    assert model.predict([[1]]).shape == (1, 2)
    assert all(a != b for a, b in zip(weights(model), weights(WithHead()), strict=True))


def test_the_fused_loss_trains_as_the_loss_of_forwards_output_does():
    class Unfused(Classifier):
        def forward(self, x):
            return super().forward(x).copy()

    models = [cls(1, 8, 2, 8, 6, 2, dtype="float64", seed=0) for cls in (Classifier, Unfused)]
    for model in models:
        fit(model, *data(16), optimizer="sgd", label_smoothing=0.1)
    for fused, unfused in zip(*map(weights, models), strict=True):
        assert_close(fused, unfused, atol=ROUNDING)


def test_a_model_of_ones_own_gets_fit():
    class Regression(Model):
        def __init__(self):
            self.linear = Linear(2, 2, seed=0)

        def forward(self, x):
            return nn.softmax(self.linear(x))

    x, y, model = Matrix([[1, 0], [0, 1], [2, -1], [-1, 2]]), [1, 0, 1, 0], Regression()
    fit(model, x, y, epochs=30, optimizer=SGD(1), seed=0)
    assert model.evaluate(x, y)["accuracy"] == 1


@pytest.mark.parametrize(
    ("x", "pad_id", "is_refused"),
    [
        ([[1, 2, 0], [3, 0, 0], [1, 2, 3]], None, True),
        (np.array([[0, 1, 2], [0, 0, 3], [1, 2, 3]]), None, True),
        ([[0, 1, 2], [0, 3, 0], [0, 0, 0]], None, True),  # with a start token, and an empty row
        ([[1, 0, 0, 0]] * 3, None, True),
        ([[1, 2, 0], [3, 0, 0], [1, 2, 3]], 0, False),
        ([[1, 2, 0], [3, 0, 0], [1, 2, 3]], False, False),
        ([[0, 1], [4, 0], [2, 3]], None, False),  # padding is on one side
        ([[1, 0, 2], [3, 0, 0], [1, 2, 3]], None, False),  # 0 is a word
        ([[0, 1, 2], [0, 3, 4], [0, 5, 6]], None, False),  # 0 starts each row
        ([[1, 0], [3], [1, 2, 3]], None, False),
    ],
)
@pytest.mark.parametrize("is_patched", [False, True])
def test_zero_padding_without_pad_id_is_refused(x, pad_id, is_refused, is_patched):
    model = classifier(pad_id=pad_id)
    if is_patched:
        model.forward = lambda x: Classifier.forward(model, x)
    with (
        pytest.raises(ValueError, match=r"pad_id=0.*pad_id=False") if is_refused else nullcontext()
    ):
        fit(model, x, [0, 1, 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda pad_id: transformer.LanguageModel(1, 4, 2, 5, 4, pad_id=pad_id),
        lambda pad_id: transformer.LSTMSeq2Seq(5, 5, 4, pad_id=pad_id),
    ],
)
def test_models_that_write_refuse_padding_too(make):
    rows = transformer.pad_sequences([[1, 2], [1, 3, 4, 2]])
    with pytest.raises(ValueError, match="look padded"):
        fit(make(None), rows, rows)
    for pad_id in (0, False):
        fit(make(pad_id), rows, rows)


def test_a_pad_id_of_false_is_not_zero(tmp_path):
    class Padded(Classifier):
        def __init__(self):
            super().__init__(1, 8, 2, 8, 5, 2, pad_id=0, seed=0)

    model = Padded()
    assert model.predict([[1, 0]]) == model.predict([[1]])
    model.pad_id = False
    model.save(tmp_path / "model")
    loaded = transformer.load(tmp_path / "model")
    assert loaded.predict([[1, 0]]) == model.predict([[1, 0]]) != model.predict([[1]])
    fit(loaded, [[1, 0], [2, 3]], [0, 1])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y": [0]}, ValueError, "x has 2 rows, but y has 1"),
        ({"x": [], "y": []}, ValueError, "no rows"),
        ({"x": [[1], [8]]}, ValueError, "id 8.*below 8"),
        ({"x": [[1], [np.int64(8)]]}, ValueError, "id 8.*below 8"),
        ({"x": [[1], [2.5]]}, TypeError, "integer, not 2.5"),
        ({"x": [[1], [1] * 7]}, ValueError, "7 tokens.*is 6"),
        ({"y": [0, 2]}, ValueError, "target 2.*below 2"),
        ({"y": [[0], [2]]}, ValueError, "target 2.*below 2"),
        ({"y": [0, "spam"]}, TypeError, "integer, not 'spam'"),
        ({"validation": ([[9]], [0])}, ValueError, "id 9"),
        ({"validation": 1.5}, ValueError, "between 0 and 1, not 1.5"),
        ({"validation": "all"}, TypeError, "a fraction or a pair"),
        ({"patience": 2}, ValueError, "needs validation"),
        ({"epochs": 0}, ValueError, "epochs"),
        ({"batch_size": 0.5}, TypeError, "batch_size"),
        ({"optimizer": "lion"}, ValueError, "not 'lion'"),
    ],
)
def test_bad_input_is_refused_before_any_step(changes, error, message):
    model = classifier()
    with pytest.raises(error, match=message):
        fit(model, **{"x": [[1], [2]], "y": [0, 1], "batch_size": 1, "shuffle": False, **changes})
    assert weights(model) == weights(classifier())


def test_fit_is_refused_within_inference():
    with inference(), pytest.raises(RuntimeError, match="inference"):
        fit(classifier(), *data(4))


def test_a_diverging_fit_names_the_cause():
    with pytest.raises(FloatingPointError, match="learning rate"):
        fit(classifier(), *data(32), optimizer=SGD(1e30))


def test_the_plot_shows_the_history(tmp_path):
    pytest.importorskip("matplotlib")
    history = fit(classifier(), *data(16), epochs=3, validation=0.25, patience=5)
    figure = history.plot(tmp_path / "loss.png")
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    for axes, name in zip(figure.axes, ["loss", "accuracy"], strict=True):
        training, validation, kept = axes.lines
        assert list(training.get_ydata()) == history[name]
        assert list(validation.get_ydata()) == history[f"val_{name}"]
        assert kept.get_xdata()[0] == training.get_xdata()[history.best_epoch]


def test_plotting_without_matplotlib_gives_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        fit(classifier(), *data(4)).plot(tmp_path / "loss.png")


def test_summary_counts_every_weight(capsys):
    model = Transformer(1, 6, 2, 8, 5)
    model.embedding.weight.trainable = False
    model.summary()
    _, _, *rows, _, total = capsys.readouterr().out.splitlines()
    # The embedding 48, attention 126 + 42, two norms 24, the network 168 + 150, the projection 56.
    assert sum(int(row.split()[-1]) for row in rows) == model.count_params() == 614
    assert " ".join(rows[-1].split()) == "projection Linear weight 6 x 8, bias 8 56"
    assert total == "Transformer: 614 parameters in float32, of which 48 are frozen"


@pytest.mark.parametrize("shuffler", [None, Generator(0)])
def test_batches_by_length_hold_every_row_once_and_about_that_many_tokens(shuffler):
    x = [[1] * (1 + i * 7 % 20) for i in range(500)]
    source = RowBatches(x, list(range(500)), 32, tokens=200)
    batches = list(source.epoch(shuffler))
    assert sorted(row for _, rows, _ in batches for row in rows) == list(range(500))
    assert len(batches) == source.count == 27
    assert all(abs(sum(map(len, rows)) - 200) < 26 for rows, _, _ in batches)


def test_a_time_budget_ends_training_and_hurries_the_schedule(monkeypatch):
    rates, ticks = [], count()
    for module in (job, monitoring):  # one tick goes before training, and 1% is kept back
        monkeypatch.setattr(
            module, "time", SimpleNamespace(monotonic=lambda: 5.40001 * next(ticks))
        )

    class Watched(LinearDecay):
        def __call__(self, step):
            rates.append(super().__call__(step))
            return rates[-1]

    optimizer = Adam(Watched(0.01, total_steps=1000))
    x, y = [[1], [2]] * 2, [0, 1] * 2
    options = {"epochs": 250, "batch_size": 1, "minutes": 1, "verbose": False}
    history = classifier().fit(x, y, optimizer=optimizer, **options)
    assert rates == pytest.approx([0.001 * left for left in range(10, 0, -1)], abs=1.1e-5)
    assert len(history["loss"]) == 3


@pytest.mark.parametrize(("score", "best"), [("val_loss", min), ("val_accuracy", max)])
def test_keep_best_runs_every_epoch_and_restores_the_best(score, best):
    model, x, y = classifier(), [[1], [2], [3], [4]], [0, 1, 0, 1]
    held_out = x, [1 - label for label in y]
    options = {"epochs": 8, "optimizer": Adam(0.02), "verbose": False}
    history = model.fit(x, y, validation=held_out, keep_best=score, **options)
    assert len(history[score]) == 8
    assert history.best_epoch < 7
    assert model.evaluate(*held_out)[score.removeprefix("val_")] == best(history[score])
