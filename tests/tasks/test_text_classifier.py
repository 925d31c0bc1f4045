import copy
import os
import pickle
import random
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import transformer
from transformer import BagEmbedding, TextClassifier, gradcheck, read_labelled
from transformer.commands import main
from transformer.text.ngrams import NgramTokenizer, split

TOPICS = {
    "food": ["kochen", "suppe", "braten", "gemüse"],
    "sport": ["laufen", "torwart", "spielen", "rennen"],
    "travel": ["reisen", "flughafen", "koffer", "wandern"],
}
FILLER = ["der", "und", "heute", "mit", "sehr", "ein", "wir"]


def examples(count, seed=0, names=tuple(TOPICS)):
    """Sorted by class; one word of each text gives its topic."""
    draw = random.Random(seed)
    texts, labels = [], []
    for name, words in zip(names, TOPICS.values(), strict=False):
        for _ in range(count):
            text = [*draw.choices(FILLER, k=4), draw.choice(words)]
            texts.append(" ".join(draw.sample(text, len(text))))
            labels.append(name)
    return texts, labels


def fitted(texts, labels, **options):
    return TextClassifier(**{"seed": 0, "verbose": False} | options).fit(texts, labels)


@pytest.fixture(scope="module")
def classifier():
    return fitted(*examples(30), max_seq_len=20)


def test_it_learns_and_its_columns_follow_its_classes(classifier):
    texts, labels = examples(20, seed=1)
    assert classifier.score(texts, labels) == 1
    probabilities = classifier.predict_proba(texts)
    assert type(probabilities) is type(classifier.predict(texts)) is np.ndarray
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-6)
    assert classifier.classes_[probabilities.argmax(1)].tolist() == labels
    assert classifier.history_["loss"][-1] < classifier.history_["loss"][0]


def test_an_unseen_word_borrows_from_its_relatives(classifier):
    texts = ["heute Gemüsesuppe", "heute Torwarts", "heute Reisekoffer"]
    assert classifier.predict(texts).tolist() == list(TOPICS)


def test_empty_and_unknown_texts_get_a_prediction(classifier):
    probabilities = classifier.predict_proba(["", " \n", "žžž", "\0", "\ud800", "😀"])
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-6)
    assert classifier.predict([]).shape == (0,)
    assert classifier.predict_proba([]).shape == (0, 3)


def test_max_seq_len_cuts_a_text(classifier):
    start = "suppe " * 20
    assert np.array_equal(
        classifier.predict_proba([start]), classifier.predict_proba([start + "koffer " * 10_000])
    )


def long_texts(count, seed, clue):
    """Of 300 varied words and then a clue, or of words that each lean a little to the label."""
    draw, labels = random.Random(seed), [row % 2 for row in range(count)]

    def words(label):
        leaning = [1 + (not clue and word % 2 == label) for word in range(2000)]
        return " ".join(f"w{word}" for word in draw.choices(range(2000), leaning, k=300))

    return [words(label) + [" refund", " password"][label] * clue for label in labels], labels


@pytest.mark.parametrize("clue", [True, False])
def test_long_texts_are_learned_from_one_clue_or_from_all_their_words(clue):
    model = fitted(*long_texts(40, 0, clue), d_model=32, batch_size=8, epochs=10)
    assert bool(model._value.span) == clue
    assert model.score(*long_texts(40, 1, clue)) >= 0.95
    with pytest.raises(ValueError, match="2 windows"):
        model.attention_weights("w1 " * 300)


def test_the_pooling_is_the_mean_if_it_is_asked_for_or_nothing_is_read_in_windows():
    texts, labels = long_texts(20, 0, True)
    assert not fitted(texts, labels, epochs=1, pooling="mean")._value.span
    assert not fitted([text[-200:] for text in texts], labels, epochs=1)._value.span


def test_case_and_unicode_form_do_not_matter(classifier):
    rows = classifier.predict_proba(["gemüse", unicodedata.normalize("NFD", "GEMÜSE")])
    np.testing.assert_allclose(rows[0], rows[1], rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("¿Qué tal?", ["¿", "qué", "tal", "?"]),
        ("很好的film", ["很", "好", "的", "film"]),
        ("यह किताब", ["यह", "किताब"]),
        ("don’t\N{NO-BREAK SPACE}go\r\n", ["don", "'", "t", "go"]),
        ("a" * 50, ["a" * 40, "a" * 10]),
    ],
)
def test_splitting(text, words):
    assert split(text, 100) == words


def test_the_vocabulary_keeps_the_most_frequent_features():
    texts = [f"the w{i}" for i in range(500)]
    vocabulary = NgramTokenizer([], 10).extended(texts, 7, None)
    assert len(vocabulary.hashes) == 7
    the, rare = vocabulary.encode(["the w1"], None)[0]
    assert (sorted(the), rare) == (list(range(7)), ())


@pytest.mark.parametrize("held_out", [None, (["another secret phrase"], [1])])
def test_nothing_that_is_saved_holds_a_word_of_the_texts(tmp_path, held_out):
    texts = ["my password is hunter2", "zanzibar quokka"]
    model = TextClassifier(seed=0, verbose=False, epochs=2)
    model.fit(texts, [0, 1], validation=held_out, checkpoint=tmp_path / "job")
    model.save(tmp_path / "model")
    for saved in [pickle.dumps(model), *(path.read_bytes() for path in tmp_path.iterdir())]:
        assert not re.search(rb"passw|sword|hunte|nter2|zanzi|quokk|secret|phrase", saved)


def test_the_features_are_saved_in_no_order_of_the_texts():
    texts = ["my password is hunter2", "zanzibar quokka"]
    first, second = (fitted(each, [0, 1], epochs=1) for each in (texts, texts[::-1]))
    assert first._value.tokenizer.to_json() == second._value.tokenizer.to_json()


def test_a_released_file_loses_its_words_when_it_is_saved_again(tmp_path):
    old = Path(__file__).parents[1] / "migrations/e330458/text_classifier.safetensors"
    words = set(re.findall(rb"<[a-z]{4,}>", old.read_bytes()))
    transformer.load(old).save(tmp_path / "model")
    assert words
    assert not [word for word in words if word in (tmp_path / "model").read_bytes()]


@pytest.mark.parametrize(("precision", "lora"), [("float32", None), ("int8", None), ("float32", 2)])
def test_a_warm_start_learns_new_words(tmp_path, precision, lora):
    old, new = ["one two", "three four"], ["42 usd", "qwx zzz"]
    model = fitted(old, ["a", "b"], precision=precision)
    before, earlier = model.predict_proba(old), copy.copy(model)
    for labels in (["a", "b"], ["b", "a"]):
        twin = copy.copy(model).fit(new, labels, warm_start=True, lora=lora)
        twin.save(tmp_path / "model")
        assert transformer.load(tmp_path / "model").predict(new).tolist() == labels
        assert twin.predict(old).tolist() == ["a", "b"]
    assert np.array_equal(earlier.predict_proba(old), before)


def test_the_bag_embedding():
    layer = BagEmbedding(5, 2, scale=3.0, dtype="float64")
    table = layer.weight.value = np.arange(10.0).reshape(5, 2)
    bags = [(0, 4, 4, 1), (), (2,)]
    expected = [3 * (table[0] + 2 * table[4] + table[1]) / 2, [0, 0], 3 * table[2]]
    assert layer(bags).allclose(expected)
    assert gradcheck(layer, bags)


@pytest.mark.parametrize(
    "names", [(10, 2, -1), ("10", "2", "-1"), (True, False), (2.0, 1.0), (2**63, -1)]
)
def test_labels_come_back_as_given_after_loading(names, tmp_path):
    texts, labels = examples(10, names=names)
    fitted(texts, labels).save(tmp_path / "model")
    loaded = transformer.load(tmp_path / "model")
    assert repr(loaded.classes_.tolist()) == repr(sorted(names))
    assert repr(loaded.predict(texts).tolist()) == repr(labels)
    assert loaded.predict_proba(texts[:1]).argmax() == sorted(names).index(names[0])


def test_saving_and_pickling_keep_everything(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    assert os.listdir(tmp_path) == ["model"]
    texts = examples(5, seed=2)[0]
    for twin in (transformer.load(tmp_path / "model"), pickle.loads(pickle.dumps(classifier))):
        assert np.array_equal(twin.predict_proba(texts), classifier.predict_proba(texts))
        assert twin.get_params() == classifier.get_params()
        assert twin.history_ == classifier.history_


def test_a_seed_fixes_the_result_and_fit_starts_afresh(set_threads):
    texts, labels = examples(20)
    first = fitted(texts, labels, epochs=2)
    expected = first.predict_proba(texts)
    set_threads(3)
    first.fit(*examples(5, names=(1, 2))).fit(iter(texts), np.array(labels))
    assert np.array_equal(first.predict_proba(texts), expected)
    assert not np.array_equal(
        fitted(texts, labels, epochs=2, seed=1).predict_proba(texts), expected
    )


def test_validation_on_sorted_texts(capsys):
    model = TextClassifier(seed=0).fit(*examples(30), validation=0.2, epochs=30)
    assert len(model.history_["val_loss"]) == 30
    assert model.history_["val_accuracy"][-1] == 1
    assert "val_accuracy" in capsys.readouterr().err


def test_a_series_is_taken_by_position(classifier):
    pandas = pytest.importorskip("pandas")
    texts = pandas.Series(["koffer", "suppe"], index=[1, 0])
    assert classifier.score(texts, pandas.Series(["travel", "food"], index=[5, 6])) == 1


def test_threads_can_share_it(classifier):
    batches = [examples(40, seed)[0] for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(classifier.predict_proba, batches))
    for texts, result in zip(batches, results, strict=True):
        assert np.array_equal(result, classifier.predict_proba(texts))


def test_attention_weights_come_with_their_words(classifier):
    words, (weights,) = classifier.attention_weights("Wir kochen!")
    assert words == ["wir", "kochen", "!"]
    assert weights.sum(axis=2).allclose(np.ones((2, 3)))
    assert classifier.attention_weights("")[1][0].shape == (2, 0, 0)


def test_scikit_learn_takes_it_for_a_classifier():
    from sklearn.base import clone, is_classifier
    from sklearn.model_selection import GridSearchCV

    model = TextClassifier(seed=0, verbose=False, epochs=20)
    assert is_classifier(model)
    assert repr(clone(model)) == "TextClassifier(epochs=20, seed=0, verbose=False)"
    search = GridSearchCV(model, {"lr": [1e-9, 3e-3]}, cv=2, scoring="neg_log_loss")
    assert search.fit(*examples(20)).best_params_ == {"lr": 3e-3}


@pytest.mark.parametrize(
    ("texts", "labels", "options", "message"),
    [
        (["a", "b"], [1, 1], {}, "single class"),
        (["a", "b"], [1], {}, "texts has 2 rows, but labels has 1"),
        ([], [], {}, "no rows"),
        ("ab", [0, 1], {}, "single string"),
        (["a", float("nan")], [0, 1], {}, "row 1 .* is nan"),
        (["a", "b"], [0, float("nan")], {}, "row 1 .* is nan"),
        (["a", "b"], [0, None], {}, "row 1 .* is None"),
        (["a", "b"], [0, "1"], {}, "mix strings and numbers"),
        (["", " "], [0, 1], {}, "every text is empty"),
        (["a", "b"], [0, 1], {"validation": (["c"], [2])}, "validation label 2"),
        (["a", "b"], [0, 1], {"epochs": 0}, "epochs must be at least 1"),
    ],
)
def test_a_refused_fit_leaves_the_old_model(classifier, texts, labels, options, message):
    model = classifier.model
    with pytest.raises((TypeError, ValueError), match=message):
        classifier.fit(texts, labels, **options)
    assert classifier.model is model


def test_other_mistakes(classifier, tmp_path):
    for call in (lambda c: c.predict(["a"]), lambda c: c.save(tmp_path / "model")):
        with pytest.raises(ValueError, match="call fit or from_pretrained first"):
            call(TextClassifier())
    with pytest.raises(TypeError, match="single string"):
        classifier.predict("suppe")
    with pytest.raises(ValueError, match="0 is not among the training labels"):
        classifier.score(["suppe"], [0])
    with pytest.raises(ValueError, match="no option 'depth'"):
        TextClassifier().set_params(depth=2)
    with pytest.raises(ValueError, match=r"d_model \(64\) must be divisible by n_heads \(3\)"):
        fitted(*examples(2), n_heads=3)
    with pytest.raises(FloatingPointError, match="learning rate"):
        fitted(*examples(20), lr=1e30)


def test_the_defaults_on_real_text(shared_data):
    train, dev = (
        read_labelled(shared_data / f"german-topics/{part}.tsv", text="text", label="category")
        for part in ("train", "dev")
    )
    assert np.mean([fitted(*train, seed=seed).score(*dev) for seed in range(3)]) >= 0.6


def test_the_command_on_a_spreadsheets_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{label};{text}\r\n" for text, label in zip(*examples(30), strict=True)]
    (tmp_path / "a.csv").write_text("Label;Text\r\n" + "".join(rows), encoding="utf-8-sig")
    command = ["train", "classify", "a.csv", "--held-out=0.2", "--seed=0", "-o", "model"]
    assert main([*command, "--label", "queue"]) == 1
    assert "queue" in capsys.readouterr().err
    assert main(command) == 0
    assert "held-out accuracy: 100.0% of 18 texts" in capsys.readouterr().out
    assert transformer.load("model").predict(["suppe"]).tolist() == ["food"]
