"""The forms and the spellings in which a TextClassifier takes labels; and scikit-learn's tags."""

import copy
import pickle
import unicodedata

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.utils import get_tags

import transformer
from fwmatrix import Matrix
from transformer import TextClassifier

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"d_model": 16, "d_ff": 16, "seed": 0, "verbose": False}
TEXTS = ["refund", "crash", "refund crash", "hello", "password", "password crash"]
MARKS = [[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 1]]
FORMS = {
    "lists": lambda: MARKS,
    "tuples of bools": lambda: [tuple(map(bool, row)) for row in MARKS],
    "an iterator": lambda: iter(MARKS),
    "an array": lambda: np.array(MARKS),
    "a list of arrays": lambda: list(np.array(MARKS, float)),
    "a Matrix": lambda: Matrix(MARKS),
    "a DataFrame": lambda: pytest.importorskip("pandas").DataFrame(MARKS, columns=[*"abc"]),
    "a Series": lambda: pytest.importorskip("pandas").Series(MARKS),
    "sparse": lambda: pytest.importorskip("scipy.sparse").csr_matrix(MARKS),
}


@pytest.fixture(scope="module")
def marker():
    return TextClassifier(**SMALL).fit(TEXTS, MARKS)


@pytest.mark.parametrize("form", FORMS)
def test_indicator_rows_go_in_and_come_out(form):
    make = FORMS[form]
    model = TextClassifier(**SMALL).fit(TEXTS, make(), validation=(TEXTS, make()))
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.predict(TEXTS).tolist() == MARKS
    assert model.score(TEXTS, make()) == model.report(TEXTS, make()).accuracy == 1


def test_the_form_is_saved(marker, tmp_path):
    marker.save(tmp_path / "model")
    for twin in (transformer.load(tmp_path / "model"), pickle.loads(pickle.dumps(marker))):
        assert twin.predict(TEXTS).tolist() == MARKS
        assert twin.predict([]).shape == (0, 3)


@pytest.mark.parametrize("labels", [[[1, 0]], np.ones((1, 4)), [[0, 1, 2]], [[1]], [1]])
def test_an_indicator_model_refuses_any_other_form(marker, labels):
    for call in (
        lambda model: model.score(["a"], labels),
        lambda model: model.report(["a"], labels),
        lambda model: model.fit(["a"], labels, warm_start=True),
        lambda model: model.fit(TEXTS, MARKS, validation=(["a"], labels)),
    ):
        with pytest.raises(ValueError, match="a column for each of the 3 labels, but row 0"):
            call(copy.copy(marker))


def test_a_model_of_label_lists_never_takes_them_for_an_indicator():
    model = TextClassifier(**SMALL).fit(TEXTS[:4], [[0], [1], [0, 1], []])
    assert model.score(["refund crash"], [[0, 1]]) == 1
    assert model.fit(["refund crash"], [[1, 0]], warm_start=True).predict(TEXTS[2:3]) == [[0, 1]]
    with pytest.raises(ValueError, match="not rows of 0 and 1"):
        model.score(["crash"], np.array([[0, 1]]))


@pytest.mark.parametrize("form", [list, np.array])
def test_scikit_learn_searches_with_indicator_rows(form):
    texts, marks, model = TEXTS * 2, form(MARKS * 2), TextClassifier(**SMALL)
    search = GridSearchCV(model, {"epochs": [1, 150]}, cv=2, scoring="f1_micro").fit(texts, marks)
    assert (search.best_params_, search.best_score_) == ({"epochs": 150}, 1)
    for scoring in (None, "roc_auc"):
        assert cross_val_score(model, texts, marks, cv=2, scoring=scoring).tolist() == [1, 1]
    probabilities = cross_val_predict(model, texts, marks, cv=2, method="predict_proba")
    assert probabilities.round().tolist() == MARKS * 2


SPELLINGS = [
    (["spam", "ham"], ["Spam", " HAM"]),
    (["café", "thé"], [unicodedata.normalize("NFD", word) for word in ("café", "thé")]),
    (["1", "2"], ["1.0", "+2"]),
    ([1, 2], ["1", "2.0"]),
    ([True, False], ["TRUE", "FALSE"]),
]


@pytest.mark.parametrize(("usual", "other"), SPELLINGS)
def test_the_spellings_of_a_label_are_one_class(usual, other):
    texts = TEXTS[:2]
    model = TextClassifier(**SMALL).fit(texts, usual, validation=(texts, other))
    assert model.history_["val_accuracy"][-1] == model.score(texts, other) == 1
    assert model.report(texts, other).recall == dict.fromkeys(usual, 1)
    assert model.fit(texts, other, warm_start=True, epochs=1).predict(texts).tolist() == usual
    first, second = (
        TextClassifier(**SMALL, epochs=3, class_weight={label: 9}).fit(texts, usual).history_
        for label in (usual[0], other[0])
    )
    assert first == second


def test_the_commonest_spelling_names_the_class():
    model = TextClassifier(**SMALL, epochs=1)
    assert model.fit(TEXTS[:4], ["Spam", "spam", "spam", "ham"]).classes_.tolist() == [
        "ham",
        "spam",
    ]
    assert model.fit(TEXTS[:2], [["Bug", "bug"], ["bug"]]).classes_.tolist() == ["bug"]
    with pytest.raises(ValueError, match="one class or two"):
        model.fit(TEXTS[:3], ["a", "A", "b"])
    with pytest.raises(ValueError, match="in two ways"):
        model.set_params(class_weight={"spam": 1, "Spam": 2}).fit(TEXTS[:2], ["spam", "ham"])


@pytest.mark.parametrize(
    ("name", "kind", "needs_y"),
    [
        ("TextClassifier", "classifier", True),
        ("SentenceEncoder", None, False),
        ("CrossEncoder", None, True),
        ("TokenClassifier", None, True),
        ("TextGenerator", None, False),
        ("Translator", None, True),
    ],
)
def test_every_task_has_tags(name, kind, needs_y):
    tags = get_tags(getattr(transformer, name)())
    assert (tags.estimator_type, tags.target_tags.required) == (kind, needs_y)
    assert tags.input_tags.string
    assert (tags.transformer_tags is not None) == (name == "SentenceEncoder")
    assert kind is None or tags.classifier_tags.multi_label
