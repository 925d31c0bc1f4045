"""TextClassifier's weights, several labels, thresholds, report and warm start; and scikit-learn."""

import pickle
import random
import signal
from functools import partial

import numpy as np
import pytest
import sklearn
from sklearn import exceptions, metrics
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

import transformer
from transformer import Adam, Muon, TextClassifier, TextGenerator, Translator

pytestmark = pytest.mark.filterwarnings("error")

WORDS = {"billing": "refund", "account": "password", "bug": "crash"}
SMALL = {"d_model": 16, "d_ff": 16, "seed": 0, "verbose": False}


def tickets(count, several=False, seed=0):
    draw, texts, labels = random.Random(seed), [], []
    for row in range(count):
        own = draw.sample(sorted(WORDS), row % 3) if several else [sorted(WORDS)[row % 3]]
        words = [*map(WORDS.get, own), *draw.choices(["please", "help", "my", "now"], k=2)]
        texts.append(" ".join(draw.sample(words, len(words))))
        labels.append(sorted(own) if several else own[0])
    return texts, labels


@pytest.fixture(scope="module")
def router():
    return TextClassifier(**SMALL).fit(*tickets(30))


@pytest.fixture(scope="module")
def tagger():
    return TextClassifier(**SMALL).fit(*tickets(90, several=True), validation=0.1, epochs=60)


def test_weights_decide_a_disputed_text():
    texts, labels = ["hello"] * 10 + ["bye"] * 20, ["a"] * 7 + ["b"] * 3 + ["a"] * 20

    def answer(sample_weight=None, **options):
        classifier = TextClassifier(**SMALL, **options).fit(texts, labels, sample_weight)
        return classifier.predict(["hello"])[0], classifier.predict_proba(["hello"]).tolist()

    assert answer()[0] == "a"
    assert answer([3] * 30) == answer()
    assert answer(class_weight="balanced")[0] == "b"
    assert answer(class_weight={"b": 9}) == answer([9 if c == "b" else 1 for c in labels])


def test_weights_with_several_labels():
    texts, labels = ["hello"] * 10, [["a"]] * 3 + [[]] * 7
    for options, expected in [({}, []), ({"class_weight": {"a": 9}}, ["a"])]:
        assert TextClassifier(**SMALL, **options).fit(texts, labels).predict(["hello"]) == [
            expected
        ]


def test_several_labels(tagger, tmp_path):
    texts, labels = tickets(30, several=True, seed=1)
    tagger.save(tmp_path / "tagger.safetensors")
    for each in (tagger, transformer.load(tmp_path / "tagger.safetensors")):
        assert each.predict(texts) == labels
        assert each.score(texts, [tuple(reversed(row)) for row in labels]) == 1
    assert tagger.predict(["crash"], threshold=1, unknown="triage") == [["triage"]]
    assert tagger.predict(["crash"], threshold=0) == [["account", "billing", "bug"]]
    assert tagger.predict_proba(["crash refund"]).sum() > 1.5


def test_a_threshold_sends_the_doubtful_to_a_fallback(router):
    texts = ["my refund", "refund password"]
    assert router.predict(texts, threshold=0.8, unknown="triage").tolist() == ["billing", "triage"]
    numbers = TextClassifier(**SMALL).fit(["refund", "password"], [1, 2])
    assert numbers.predict(["refund", "?"], threshold=0.8, unknown="no").tolist() == [1, "no"]
    assert numbers.predict(["?"], threshold=0.8).tolist() == [None]


def test_the_report_is_scikit_learns(router, tmp_path):
    texts, labels = tickets(20, seed=2)
    labels[:4] = ["bug", "bug", "$other$", "bug"]
    report = router.report(texts, labels)
    given = {"y_true": labels, "y_pred": router.predict(texts), "labels": report.labels}
    expected = metrics.precision_recall_fscore_support(**given, zero_division=0)
    for ours, theirs in zip(
        [report.precision, report.recall, report.f1, report.support], expected, strict=True
    ):
        assert list(ours.values()) == pytest.approx(theirs)
    assert report.confusion == metrics.confusion_matrix(**given)
    assert report.accuracy == router.score(texts, labels)
    assert f"accuracy {report.accuracy:.3f}" in str(report)
    report.plot(tmp_path / "confusion.png")
    assert (tmp_path / "confusion.png").stat().st_size
    assert "triage" in router.report(["?"], ["bug"], threshold=0.9, unknown="triage").labels


def test_the_report_on_several_labels(tagger):
    texts, labels = tickets(20, several=True, seed=2)
    labels = labels[5:] + labels[:5]
    marks = [MultiLabelBinarizer().fit_transform(side) for side in (labels, tagger.predict(texts))]
    report = tagger.report(texts, labels)
    assert report.confusion == metrics.multilabel_confusion_matrix(*marks)
    assert list(report.f1.values()) == pytest.approx(metrics.f1_score(*marks, average=None))
    assert "missed" in str(report)


TASKS = {
    "classifier": (lambda: TextClassifier(**SMALL), tickets(9)),
    "generator": (lambda: TextGenerator(**SMALL), ["one cat, two dogs"]),
    "translator": (lambda: Translator(**SMALL), [["one cat"], ["un gato"]]),
}


@pytest.mark.parametrize("name", TASKS)
def test_warm_start_goes_on_from_the_present_weights(name, tmp_path):
    make, data = TASKS[name]
    first = make().fit(*data, epochs=40, warm_start=True)
    first.save(tmp_path / "task.safetensors")
    loaded = transformer.load(tmp_path / "task.safetensors")
    before = loaded.model
    loaded.fit(*data, epochs=2, warm_start=True)
    assert loaded.history_["loss"][0] < 1.1 * first.history_["loss"][-1] < first.history_["loss"][0]
    assert [p.value for p in before.parameters().values()] == [
        p.value for p in first.model.parameters().values()
    ]
    with pytest.warns(UserWarning, match="warm_start=True") as caught:
        transformer.load(tmp_path / "task.safetensors").fit(*data, epochs=1)
    assert caught[0].filename == __file__
    transformer.load(tmp_path / "task.safetensors").fit(*data, epochs=1, warm_start=False)


def test_warm_start_keeps_the_classes(router):
    twin = pickle.loads(pickle.dumps(router)).fit(["crash"], ["bug"], epochs=1, warm_start=True)
    assert twin.score(*tickets(9)) == 1
    with pytest.raises(ValueError, match="'sales' is not among"):
        twin.fit(["buy"], ["sales"], warm_start=True)


def test_options_changed_after_training_are_applied(router, tmp_path):
    twin = pickle.loads(pickle.dumps(router)).set_params(max_seq_len=1, precision="int8")
    twin.save(tmp_path / "cut.safetensors")
    for each in (twin, transformer.load(tmp_path / "cut.safetensors")):
        assert each.predict(["crash refund refund"]).tolist() == ["bug"]
        assert each.model.blocks[0].attention.qkv.weight.stored.precision == "int8"
    text = "now " * 300 + "refund " * 600
    assert twin.set_params(max_seq_len=999).predict([text]).tolist() == ["billing"]
    cut = twin.set_params(max_seq_len=300).predict_proba([text, "now " * 300])
    assert cut[0].tolist() == cut[1].tolist()


def weights_of(task):
    return {name: np.array(p.value).tolist() for name, p in task.model.parameters().items()}


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize(
    ("refused", "message"),
    [
        ({"precision": "float32"}, "rounded to int8"),
        ({"precision": "int3"}, "int3"),
        ({"depth": 2}, "no option 'depth'"),
    ],
)
def test_set_params_acts_at_once_or_changes_nothing(name, refused, message):
    make, data = TASKS[name]
    task = make().fit(*data, epochs=1)
    plain = task.model
    rounded, params = task.set_params(precision="int8").model, task.get_params()
    for model, expected in [(plain, set()), (rounded, {"int8"})]:
        found = {getattr(p.stored, "precision", "float32") for p in model.parameters().values()}
        assert found - {"float32"} == expected
    with pytest.raises(ValueError, match=message):
        task.set_params(lr=0.5, **refused)
    assert task.model is rounded
    assert task.get_params() == params


@pytest.mark.parametrize("name", ["generator", "translator"])
def test_lr_is_a_rate_and_recipe_an_optimiser(name, monkeypatch):
    make, data = TASKS[name]
    stepped, step = set(), Adam.step

    def noted_step(optimizer, model):
        stepped.add(type(optimizer))
        step(optimizer, model)

    for kind in (Adam, Muon):
        monkeypatch.setattr(kind, "step", noted_step)
    usual = make().fit(*data, epochs=2)
    for options, optimizer in [({"lr": 1e-3}, Muon), ({"recipe": "adam"}, Adam)]:
        stepped.clear()
        task = make().set_params(**options).fit(*data, epochs=2)
        assert stepped == {optimizer}
        assert repr(task.model) == repr(usual.model)
        assert weights_of(task).keys() == weights_of(usual).keys()
        assert weights_of(task) != weights_of(usual)


def after_two_steps(monkeypatch, act):
    step = Adam.step

    def stopped_step(optimizer, model):
        step(optimizer, model)
        if optimizer.steps == 2:
            act()

    for kind in (Adam, Muon):
        monkeypatch.setattr(kind, "step", stopped_step)


@pytest.mark.parametrize("name", TASKS)
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_fit_that_fails_midway_leaves_the_task_as_it_was(name, warm_start, monkeypatch):
    make, data = TASKS[name]
    task, new = make().fit(*data, epochs=1), make()
    model, before = task.model, (weights_of(task), task.get_params(), task.history_["loss"].copy())
    after_two_steps(monkeypatch, lambda: 1 / 0)
    for each in (task, new):
        with pytest.raises(ZeroDivisionError):
            each.fit(*data, epochs=5, warm_start=warm_start)
    assert task.model is model
    assert (weights_of(task), task.get_params(), task.history_["loss"]) == before
    assert not hasattr(new, "model")


@pytest.mark.posix
@pytest.mark.parametrize("name", TASKS)
def test_sigterm_leaves_the_task_fitted_as_ctrl_c_does(name, monkeypatch, tmp_path):
    make, data = TASKS[name]
    found = []
    for number, usual, error in [
        (signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        (signal.SIGTERM, signal.SIG_DFL, SystemExit),
    ]:
        task, path = make(), tmp_path / number.name
        before = signal.signal(number, usual)  # a job in the background ignores SIGINT
        try:
            with monkeypatch.context() as patch, pytest.raises(error):
                after_two_steps(patch, partial(signal.raise_signal, number))
                task.fit(*data, epochs=5, checkpoint=path)
        finally:
            signal.signal(number, before)
        found += [weights_of(task), weights_of(transformer.load(path))]
    assert all(each == found[0] for each in found)
    assert found[0] != weights_of(make().fit(*data, epochs=5))


def test_nan_is_never_class_zero():
    with pytest.raises(FloatingPointError):
        TextClassifier(epochs=1, lr=1e30, verbose=False).fit(*tickets(20)).predict(["crash"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.fit(["a", "b"], [["x"], "y"]), "row 1"),
        (lambda c: c.fit(["a", "b"], 2 * np.eye(2)), "rows of 0 and 1.* row 0"),
        (lambda c: c.fit(["a", "b"], [[0, 2, 0], [1, 0]]), "once"),
        (lambda c: c.fit(["a", "b"], [[], []]), "no text has a label"),
        (lambda c: c.fit(["a " * 300, "b " * 300], [[], []]), "no text has a label"),
        (lambda c: c.set_params(pooling="first").fit(["a", "b"], [0, 1]), "published encoder"),
        (lambda c: c.fit(["a", "b"], [0, 1], [1]), "sample_weight has 1"),
        (lambda c: c.fit(["a", "b"], [0, 1], [1, np.nan]), "finite"),
        (lambda c: c.set_params(class_weight={"x": 2}).fit(["a", "b"], [0, 1]), "'x'"),
        (lambda c: c.set_params(class_weight="auto").fit(["a", "b"], [0, 1]), "balanced"),
        (lambda c: c.predict(["a"], threshold=80), "from 0 to 1"),
        (lambda c: c.predict(["a"], unknown="triage"), "give threshold"),
        (lambda c: c.report(["a"], [["bug"]]), "trained on ones like 'account'"),
    ],
)
def test_refusals(router, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(pickle.loads(pickle.dumps(router)))


def test_scikit_learn_takes_it():
    texts, labels = tickets(24)
    classifier = TextClassifier(**SMALL, class_weight="balanced")
    with pytest.raises(exceptions.NotFittedError):
        clone(classifier).predict(texts)
    search = GridSearchCV(make_pipeline(classifier), {"textclassifier__epochs": [1, 80]}, cv=2)
    assert search.fit(texts, labels).best_params_ == {"textclassifier__epochs": 80}
    calibrated = CalibratedClassifierCV(classifier, cv=2).fit(texts, labels, np.ones(24))
    assert calibrated.predict(texts).tolist() == labels


def test_metadata_routing():
    texts, labels, weights = ["hello"] * 8, ["a", "a", "a", "b"] * 2, [1, 1, 1, 30] * 2
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(exceptions.UnsetMetadataPassedError):
            make_pipeline(TextClassifier(**SMALL)).fit(texts, labels, sample_weight=weights)
        classifier = TextClassifier(**SMALL).set_fit_request(sample_weight=True)
        search = GridSearchCV(classifier.set_score_request(sample_weight=True), {"seed": [0]}, cv=2)
        search.fit(texts, labels, sample_weight=weights)
    assert search.best_score_ == pytest.approx(30 / 33)
