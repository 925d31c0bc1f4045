"""fit with floats, other losses, weights and callbacks; and Sequential."""

import numpy as np
import pytest

import transformer
from fwmatrix import Matrix, detach, nn
from fwmatrix.testing import assert_close
from transformer import (
    SGD,
    Adam,
    Classifier,
    FeedForward,
    LanguageModel,
    Linear,
    Model,
    Muon,
    Parameter,
    RMSNorm,
    Sequential,
)

X = np.random.default_rng(0).normal(size=(60, 3))
Y = X @ [1, -2, 0.5] + 3
CLASSES = (X[:, 0] > 0.8).astype(int)
# Float64 results of size 1, through a few thousand roundings of 1e-16 in another order.
ROUNDING = 1e-12


def line(*more, outputs=1):
    return Sequential(Linear(3, outputs, dtype="float64", seed=0), *more)


def fitted(model, x=X, y=Y, **options):
    model.fit(x, y, **{"epochs": 2, "batch_size": 999, "seed": 0, "verbose": False, **options})
    return np.concatenate([np.ravel(p.value) for p in model.parameters().values()])


def squared(output, targets):
    return (output[:, 0] - targets).power(2).mean()


@pytest.mark.parametrize("loss", ["mse", "mae", squared])
def test_a_line_is_found(loss):
    optimizer = Adam(transformer.LinearDecay(0.2, 400))
    assert_close(
        fitted(line(), loss=loss, epochs=400, optimizer=optimizer), [1, -2, 0.5, 3], atol=0.01
    )


def test_the_losses_values_and_the_forms_of_the_data():
    model = line()
    errors = np.asarray(model.predict(X))[:, 0] - Y
    for x, y in [(X, Y), (Matrix(X), Matrix(Y[:, None])), (X.tolist(), Y.tolist())]:
        assert model.evaluate(x, y, loss="mse", batch_size=7) == {
            "loss": pytest.approx((errors**2).mean())
        }
        assert model.train_step(x, y, SGD(0), loss="mae") == pytest.approx(abs(errors).mean())
    model = line("sigmoid")
    p = np.asarray(model.predict(X))[:, 0]
    assert model.evaluate(X, CLASSES, loss="binary_cross_entropy") == pytest.approx(
        {
            "loss": -np.log(np.where(CLASSES, p, 1 - p)).mean(),
            "accuracy": ((p > 0.5) == CLASSES).mean(),
        }
    )


def test_forward_gets_a_matrix_of_its_dtype():
    class Own(Model):
        def forward(self, x):
            self.got = detach(x)
            return Matrix(x)

    model = Own()
    assert model.predict(X[:2]).dtype == "float32"
    assert type(model.got) is Matrix


@pytest.mark.parametrize(
    ("make", "x", "y", "loss"),
    [
        (line, X, Y, "mse"),
        (line, X, Y, squared),
        (lambda: line("sigmoid"), X, CLASSES, "binary_cross_entropy"),
        (lambda: line("softmax", outputs=2), X, CLASSES, "cross_entropy"),
        (
            lambda: LanguageModel(1, 4, 2, 5, 3, dtype="float64", seed=0),
            np.arange(120).reshape(60, 2) % 5, np.arange(120).reshape(60, 2) % 3, "cross_entropy",
        ),
    ],
)  # fmt: skip
def test_a_weight_counts_as_that_many_copies(make, x, y, loss):
    weights = np.arange(60) % 3
    repeated = fitted(
        make(), x.repeat(weights, 0), y.repeat(weights, 0), loss=loss, optimizer="sgd"
    )
    weighted = fitted(make(), x, y, loss=loss, sample_weight=weights, optimizer="sgd")
    assert_close(weighted, repeated, atol=ROUNDING)


def test_class_weights_are_sample_weights_by_class():
    def run(**options):
        return fitted(line("softmax", outputs=2), X, CLASSES, batch_size=16, **options)

    by_count = 1 / np.bincount(CLASSES)[CLASSES]
    assert_close(run(class_weight="balanced"), run(sample_weight=by_count), atol=ROUNDING)
    both = run(class_weight={1: 5}, sample_weight=by_count, validation=0.2)
    expected = run(sample_weight=by_count * (1 + 4 * CLASSES), validation=0.2)
    assert_close(both, expected, atol=ROUNDING)
    assert not np.allclose(both, run(validation=0.2))


def test_callbacks_see_each_epoch_and_only_true_stops():
    seen = []
    callbacks = [lambda *given: seen.append(given), lambda *_: 1, lambda e, _: np.int64(e) == 2]
    history = line().fit(X, Y, loss="mse", validation=0.25, callbacks=callbacks, verbose=False)
    assert list(history) == ["loss", "val_loss"]
    assert seen == [(e, {name: history[name][e] for name in history}) for e in range(3)]


def test_a_checkpoint_knows_its_loss_and_weights(tmp_path):
    options = {"loss": "mse", "sample_weight": abs(Y), "checkpoint": tmp_path / "job.safetensors"}
    assert np.array_equal(fitted(line(), **options), fitted(line(), **options))
    for other in ({"loss": "mae"}, {"sample_weight": None}):
        with pytest.raises(ValueError, match="another job"):
            fitted(line(), **options | other)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"loss": "cross_entropy"}, TypeError, 'loss="mse"'),
        ({"loss": "huber"}, ValueError, "'mae'.*not 'huber'"),
        ({"loss": "binary_cross_entropy"}, ValueError, "targets from 0 to 1"),
        ({"loss": "binary_cross_entropy", "y": CLASSES}, ValueError, "nn.sigmoid"),
        ({"y": X[:, :2]}, ValueError, r"\(60, 1\).*\(60, 2\)"),
        ({"y": Y * np.nan}, FloatingPointError, "NaN"),
        ({"label_smoothing": 0.1}, ValueError, "label_smoothing"),
        ({"class_weight": "balanced"}, ValueError, "one class number"),
        ({"y": CLASSES, "class_weight": {"a": 1}}, ValueError, "by class number"),
        ({"sample_weight": [1, 2]}, ValueError, "60 rows, but sample_weight has 2"),
        ({"sample_weight": -abs(Y)}, ValueError, "at least 0"),
        ({"validation": 0.2, "keep_best": "val_accuracy"}, ValueError, "no accuracy"),
        ({"loss": lambda y, t: np.mean(y)}, TypeError, "detach"),
        ({"loss": lambda y, t: detach(y).sum()}, RuntimeError, "not computed"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        fitted(line(), **{"loss": "mse", **options})


def test_a_built_in_model_takes_another_loss():
    model, x = Classifier(1, 4, 2, 6, 3, 2, seed=0), [[1, 2], [3]]
    soft = Matrix([[0.9, 0.1], [0.3, 0.7]])
    model.fit(x, soft, loss="mse", epochs=200, optimizer=Adam(0.01), verbose=False)
    assert_close(model.predict(x), soft, atol=0.02)


class Regressor(Model):
    def __init__(self):
        super().__init__()
        self.body = Sequential(Linear(3, 8), RMSNorm(8), FeedForward(8, 8, activation="swiglu"))

    def forward(self, x):
        return self.body(x)


@pytest.mark.parametrize(
    "make",
    [Regressor, lambda: line(nn.relu, line()[0], outputs=3), lambda: Sequential([line(), "tanh"])],
)
def test_a_sequential_is_saved_with_its_layers(make, tmp_path):
    model = make()
    model.save(tmp_path / "model.safetensors")
    assert transformer.load(tmp_path / "model.safetensors").predict(X) == model.predict(X)


def test_a_function_in_a_sequential_runs_but_needs_load_weights(tmp_path):
    model = line(lambda x: 2 * x)
    assert (len(model), model.predict(X)) == (2, 2 * line().predict(X))
    model.save_weights(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="load_weights"):
        transformer.load(tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("loss", "last", "outputs"),
    [("cross_entropy", nn.softmax, 2), ("binary_cross_entropy", nn.sigmoid, 1)],
)
def test_logits_train_and_score_as_their_probabilities_do(loss, last, outputs):
    options = {"loss": loss, "label_smoothing": 0.1}
    found = []
    for more, keywords in (([last], {}), ([], {"from_logits": True})):
        model = line(*more, outputs=outputs)
        step = model.train_step(X, CLASSES, SGD(0.1), **options, **keywords)
        history = model.fit(
            X, CLASSES, epochs=2, validation=0.3, class_weight="balanced", seed=0, verbose=False,
            **options, **keywords,
        )  # fmt: skip
        scores = model.evaluate(X, CLASSES, loss=loss, **keywords)
        found.append([step, *scores.values(), *np.ravel(list(history.history.values()))])
    assert_close(*found, atol=1e-8)


def test_a_logit_far_on_the_wrong_side_still_has_its_loss_and_its_gradient():
    model = line()
    model[0].weight.value[:] = 0
    options = {"loss": "binary_cross_entropy", "from_logits": True}
    for logit, loss, slope in ((-1000, 1000, 1), (0, np.log(2), 0.5)):
        model[0].bias.value[:] = logit
        assert_close(model.train_step(np.zeros((1, 3)), [1], SGD(1), **options), loss)
        assert_close(model[0].bias.value, [logit + slope])


def test_from_logits_is_advised_where_it_helps_and_refused_elsewhere():
    for loss, outputs in (("cross_entropy", 2), ("binary_cross_entropy", 1)):
        with pytest.raises(ValueError, match="pass from_logits=True"):
            fitted(line(outputs=outputs), y=CLASSES, loss=loss)
    with pytest.raises(ValueError, match="only for a cross-entropy"):
        fitted(line(), loss="mse", from_logits=True)
    with pytest.raises(ValueError, match="returns probabilities"):
        Classifier(1, 4, 2, 8, 5, num_classes=2).evaluate([[1]], [0], from_logits=True)


class Gains(Model):
    def __init__(self, shape):
        super().__init__(dtype="float64")
        self.gains = Parameter(Matrix.zeros(shape))

    def forward(self, x):
        return x.hadamard(self.gains.value)


@pytest.mark.parametrize("optimizer", [Adam, SGD, Muon])
@pytest.mark.parametrize("shape", [(2, 3, 2), (2, 1, 3, 2), (1, 2, 1, 3, 2)])
def test_examples_and_parameters_of_many_axes(shape, optimizer, tmp_path):
    random = np.random.default_rng(0)
    x, gains = random.normal(size=(40, *shape)), random.uniform(-1, 1, shape)
    model = Gains(shape)
    rate = transformer.LinearDecay(2 if optimizer is SGD else 0.1, 200)
    fitted(model, x, x * gains, loss="mse", epochs=200, optimizer=optimizer(rate), validation=0.2)
    assert_close(model.predict(x, batch_size=7), x * gains, atol=0.01)
    model.save(tmp_path / "gains.safetensors")
    (loaded := Gains(shape)).load_weights(tmp_path / "gains.safetensors")
    assert loaded.gains.value == model.gains.value
    with pytest.raises(ValueError, match="but the targets"):
        model.evaluate(x, x[..., :1], loss="mse")


@pytest.mark.parametrize("leading", [(10, 6), (10, 2, 3), (10, 1, 2, 1, 3)])
def test_an_example_may_have_a_class_for_each_of_many_rows(leading):
    x, y, weights = X.reshape(*leading, 3), CLASSES.reshape(leading), np.arange(10)
    nested, flat = line(outputs=2), line(outputs=2)
    assert_close(
        fitted(nested, x, y, from_logits=True, sample_weight=weights),
        fitted(flat, X, CLASSES, from_logits=True, sample_weight=weights.repeat(6)),
        atol=ROUNDING,
    )
    scores = nested.evaluate(x, y, from_logits=True)
    assert scores == pytest.approx(flat.evaluate(X, CLASSES, from_logits=True))
