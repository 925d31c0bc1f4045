"""A classifier from its labels' names, and from a few texts besides."""

import json
import pickle
import shutil

import numpy as np
import pytest
from sklearn.base import clone

import transformer
from fwmatrix import nn
from fwmatrix.testing import assert_close
from transformer import CrossEncoder, Linear, SentenceEncoder, Sequential, TextClassifier
from transformer.commands import main
from transformer.training import Loop

pytestmark = pytest.mark.filterwarnings("ignore:transformers has no head")

TEXTS = [f"{word} {noun}" for noun in ("film", "cat", "dog") for word in ("good", "bad", "the")]
LABELS = ["film"] * 3 + ["cat"] * 3 + ["dog"] * 3
NAMES = ["film", "cat", "dog"]
DESCRIBED = {3: "the cat sat", 1: "a good film", 2: "the dog ran"}
QUICK = {"seed": 0, "verbose": False}


@pytest.fixture
def sentences(publish, tmp_path):
    """A sentence encoder's folder, with the first token and a Dense module."""
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0], pooling="first")
    encoder.model.projection = Sequential(Linear(24, 10, seed=0), "tanh")
    encoder.save_pretrained(tmp_path / "sentences")
    shutil.rmtree(tmp_path / "published")
    return tmp_path / "sentences"


@pytest.fixture
def nli(publish, edit_json):
    folder, _ = publish("BertForSequenceClassification", num_labels=3)
    outputs = dict(enumerate(["CONTRADICTION", "NEUTRAL", "ENTAILMENT"]))
    edit_json(folder / "config.json", without=["label2id"], id2label=outputs)
    return folder


@pytest.fixture(params=["sentences", "nli"])
def folder(request):
    return request.getfixturevalue(request.param)


def twins(classifier, tmp_path):
    classifier.save(tmp_path / "file")
    classifier.save_pretrained(tmp_path / "out")
    yield transformer.load(tmp_path / "file")
    yield pickle.loads(pickle.dumps(classifier))
    yield TextClassifier.from_pretrained(tmp_path / "out")


def test_a_sentence_encoder_gives_the_nearest_description(sentences):
    encoder = SentenceEncoder.from_pretrained(sentences, normalize=True)
    cosines = encoder.encode(TEXTS) * encoder.encode([DESCRIBED[i] for i in (1, 2, 3)]).T
    classifier = TextClassifier.from_pretrained(sentences, labels=DESCRIBED)
    assert classifier.classes_.tolist() == [1, 2, 3]
    assert_close(classifier.predict_proba(TEXTS), nn.softmax(20 * cosines), atol=1e-5)
    assert classifier.report(list(DESCRIBED.values()), list(DESCRIBED)).accuracy == 1


@pytest.mark.parametrize(
    ("labels", "hypotheses"),
    [
        (["the_dog", "cat"], ["This example is cat.", "This example is the dog."]),
        (DESCRIBED, [DESCRIBED[i] for i in (1, 2, 3)]),
    ],
)
def test_an_nli_model_gives_the_label_that_is_entailed(nli, labels, hypotheses):
    pairs = [(text, each) for text in TEXTS for each in hypotheses]
    entailed = CrossEncoder.from_pretrained(nli).predict(pairs)[:, 2].reshape(len(TEXTS), -1)
    classifier = TextClassifier.from_pretrained(nli, labels=labels)
    assert_close(classifier.predict_proba(TEXTS), nn.softmax(entailed), atol=1e-5)
    assert classifier.predict_proba([]).shape == (0, len(labels))
    tokens = CrossEncoder.from_pretrained(nli).count_tokens(pairs[: len(labels)])
    assert classifier.count_tokens(TEXTS[0]) == sum(tokens)


def test_it_is_saved_like_any_other_and_reads_a_long_text_whole(folder, tmp_path):
    classifier = TextClassifier.from_pretrained(folder, labels=DESCRIBED)
    texts = [*TEXTS, "the " * 60 + "cat", "the " * 60 + "dog"]
    expected = classifier.predict_proba(texts)
    assert (expected[-1] != expected[-2]).all()
    for twin in twins(classifier, tmp_path):
        assert twin.classes_.tolist() == [1, 2, 3]
        assert_close(twin.predict_proba(texts), expected, atol=1e-5)


@pytest.mark.parametrize("several", [False, True])
def test_fit_goes_on_from_the_names(folder, tmp_path, several):
    labels = [[label] if several else label for label in LABELS]
    named = dict(zip(NAMES, NAMES, strict=True))
    classifier = TextClassifier.from_pretrained(folder, labels=named, lr=0.005, dropout=0, **QUICK)
    classifier.fit(TEXTS, labels, epochs=70, validation=(TEXTS, labels))
    assert classifier.score(TEXTS, labels) == classifier.history_["val_accuracy"][-1] == 1
    for twin in twins(classifier, tmp_path):
        assert_close(twin.predict_proba(TEXTS), classifier.predict_proba(TEXTS), atol=1e-5)
    with pytest.raises(ValueError, match="was trained on its own"):
        classifier.set_params(labels=["good", "bad"])


def test_a_label_without_texts_stays_a_class(sentences):
    described = dict(zip(NAMES, ["good film", "good cat", "the dog ran"], strict=True))
    classifier = TextClassifier.from_pretrained(sentences, labels=described, **QUICK)
    classifier.fit(["good film", "good cat"] * 2, ["film", "cat"] * 2)
    assert classifier.predict(described.values()).tolist() == NAMES
    with pytest.raises(ValueError, match="'bird' is not among"):
        classifier.fit(TEXTS[:2], ["film", "bird"], warm_start=False)


def test_codes_are_not_read(publish):
    folder = publish("BertModel")[0]

    def fitted(names):
        labels = [names[NAMES.index(label)] for label in LABELS]
        classifier = TextClassifier.from_pretrained(folder, freeze_encoder=True, **QUICK)
        return classifier.fit(TEXTS, labels).predict_proba(TEXTS).tolist()

    assert fitted([0, 1, 2]) == fitted(["Q1", "Q7", "Q8"]) != fitted(["bad", "cat", "dog"])


def test_many_texts_and_pairs_get_the_head_that_transformers_has(publish, monkeypatch):
    monkeypatch.setattr("transformer.tasks.classifier_heads.MANY_TEXTS", 3)
    classifier = TextClassifier(pretrained=str(publish("BertModel")[0]), epochs=1, **QUICK)
    for texts, pooling in (TEXTS, "first"), (TEXTS[:8], "mean"), ([("a", "b")] * 8, "first"):
        assert clone(classifier).fit(texts, LABELS[: len(texts)]).model.pooling.mode == pooling


@pytest.mark.parametrize("lora", [None, 2])
def test_an_interrupted_job_ends_as_a_whole_one_does(folder, tmp_path, monkeypatch, lora):
    whole = TextClassifier(pretrained=str(folder), labels=NAMES, epochs=2, lr=0.01, **QUICK)
    cut, resumed, job = clone(whole), clone(whole), tmp_path / "job"
    end_epoch = Loop._end_epoch

    def interrupted(loop, progress):
        end_epoch(loop, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_end_epoch", interrupted)
        cut.fit(TEXTS, LABELS, lora=lora, checkpoint=job)
    expected = whole.fit(TEXTS, LABELS, lora=lora).predict_proba(TEXTS)
    assert abs(cut.predict_proba(TEXTS) - expected).max() > 1e-4
    resumed.fit(TEXTS, LABELS, lora=lora, checkpoint=job)
    for each in resumed, transformer.load(job):
        assert_close(each.predict_proba(TEXTS), expected, atol=1e-6)


def test_labels_change_at_once_and_may_be_an_array(folder, tmp_path):
    classifier = TextClassifier.from_pretrained(folder, labels=np.array(NAMES))
    assert f"labels={NAMES}" in repr(clone(classifier))
    classifier.set_params(labels=np.array(["good", "bad"])).save(tmp_path / "file")
    expected = TextClassifier.from_pretrained(folder, labels=("bad", "good")).predict_proba(TEXTS)
    assert (transformer.load(tmp_path / "file").predict_proba(TEXTS) == expected).all()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("cat,dog", "not a single string"),
        (["cat"], "at least two"),
        (["cat", "Cat"], "each class once"),
        (["cat", 1], "all strings or all integers"),
        (["cat", " "], "not be blank"),
        ({"cat": "a pet", "dog": "a pet"}, "each say something else"),
        ({"cat": "a pet", "dog": None}, "must be a string"),
        (["0", "1"], "a description of each"),
    ],
)
def test_labels_that_are_refused(nli, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TextClassifier.from_pretrained(nli, labels=labels)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("BertModel", "is a plain encoder"), ("BertForSequenceClassification", "has a head for")],
)
def test_a_model_that_cannot_read_names_is_refused(publish, kind, message):
    with pytest.raises(ValueError, match=message):
        TextClassifier.from_pretrained(publish(kind)[0], labels=NAMES)


def test_options_that_cannot_be_honoured(nli):
    with pytest.raises(ValueError, match="labels= is for a published encoder"):
        TextClassifier(labels=NAMES).fit(TEXTS, LABELS)
    with pytest.raises(ValueError, match="an NLI model keeps its own"):
        TextClassifier.from_pretrained(nli, labels=NAMES, freeze_encoder=True).fit(TEXTS, LABELS)


def test_the_commands(folder, tmp_path, capsys):
    table = tmp_path / "new.csv"
    table.write_text("text,label\n" + "".join(map("{},{}\n".format, TEXTS, LABELS)))
    described = {"cat": "the cat, good", "dog": "a dog"}
    for flag, labels in ("film, cat,dog", NAMES), ('"cat=the cat, good",dog=a dog', described):
        assert main(["predict", str(folder), str(table), "--labels", flag, "--json"]) == 0
        answers = map(json.loads, capsys.readouterr().out.splitlines())
        expected = TextClassifier.from_pretrained(folder, labels=labels).predict_proba(TEXTS)
        assert_close([list(each["probabilities"].values()) for each in answers], expected)
    assert main(["evaluate", str(folder), str(table), "--labels=film,cat,dog"]) == 0
    assert "recall" in capsys.readouterr().out
    training = ["train", "classify", str(table), f"--from={folder}", f"-o{tmp_path / 'file'}"]
    assert main([*training, "--labels=film,cat,dog,bird", "--epochs=1"]) == 0
    assert transformer.load(tmp_path / "file").classes_.tolist() == ["bird", "cat", "dog", "film"]


def test_sentence_transformers_gives_the_logits(sentences, tmp_path):
    peer = pytest.importorskip("sentence_transformers")
    classifier = TextClassifier.from_pretrained(sentences, labels=NAMES, **QUICK).fit(TEXTS, LABELS)
    classifier.save_pretrained(tmp_path / "out")
    logits = peer.SentenceTransformer(str(tmp_path / "out")).encode(TEXTS)
    assert_close(nn.softmax(logits), classifier.predict_proba(TEXTS), atol=1e-3)
