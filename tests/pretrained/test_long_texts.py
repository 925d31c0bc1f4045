"""A text that is longer than the model's window, in each task that reads one."""

import pickle
import random

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

import transformer
from fwmatrix import detach
from fwmatrix.testing import assert_close
from transformer import CrossEncoder, SentenceEncoder, TextClassifier
from transformer.models import long_texts
from transformer.models.long_texts import WholeTexts
from transformer.models.stack import Stack
from transformer.training import Objective

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

QUICK = {"lr": 0.01, "seed": 0, "verbose": False}
WORDS = ["the", "cat", "dog", "sat", "ran", "film"]  # each is one token
LABELS = ["good", "bad"] * 4


def filler(count, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=count))


def ending_in(labels, count, seed=0):
    return [f"{filler(count, seed + i)} {label}" for i, label in enumerate(labels)]


@pytest.fixture
def ranker(publish):
    return publish("BertForSequenceClassification", num_labels=1)[0]


@pytest.mark.parametrize("pooling", ["mean", "first", "max"])
@pytest.mark.parametrize("prompt", ["", "good cat "])
def test_a_vector_is_made_of_its_windows(publish, pooling, prompt):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0], pooling=pooling)
    words, room = filler(45).split(), 30 - len(prompt.split())
    parts = encoder.encode([" ".join(words[:room]), " ".join(words[-room:])], prompt=prompt)
    expected = parts.max(axis=0) if pooling == "max" else (22 * parts[0] + 23 * parts[1]) / 45
    assert_close(encoder.encode([" ".join(words)], prompt=prompt)[0], expected, atol=1e-5)


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_the_end_counts_unless_max_seq_len_cuts_it(publish, family):
    encoder = SentenceEncoder.from_pretrained(publish(f"{family}Model")[0])
    texts = [filler(330) + " good", filler(330) + " bad"]
    for limit, is_cut in [(None, False), (20, True), (100, True), (2000, False), (None, False)]:
        vectors = encoder.set_params(max_seq_len=limit).encode(texts)
        assert (vectors[0].tolist() == vectors[1].tolist()) == is_cut


def test_a_passage_has_its_best_windows_score(ranker):
    model, words = CrossEncoder.from_pretrained(ranker), filler(45).split()
    parts = [" ".join(words[:27]), " ".join(words[-27:])]
    scores = model.predict([("good cat", text) for text in [*parts, " ".join(words)]])
    assert scores[0] != scores[1]
    assert scores[2] == pytest.approx(max(scores[:2]), abs=1e-6)


def test_two_long_texts_are_refused_unless_they_may_be_cut(ranker):
    model, pairs = CrossEncoder.from_pretrained(ranker), [("a", "b"), (filler(40), filler(50))]
    with pytest.raises(ValueError, match=r"row 1 .* cannot be read whole.*max_seq_len"):
        model.predict(pairs)
    assert model.set_params(max_seq_len=32).predict(pairs).shape == (2,)


def test_passages_are_ranked_by_their_logits(ranker):
    model, passages = CrossEncoder.from_pretrained(ranker), ["the cat", "bad film", "dog", "ran"]
    order = [index for index, _ in model.rank("cat", passages)]
    [*model.model.projection.parameters().values()][-1].value += 20  # the last bias
    assert model.rank("cat", passages) == [(index, 1.0) for index in order]
    assert order != sorted(order)


def test_a_reranker_learns_from_the_end_of_a_passage(ranker):
    pairs = [("cat", text) for text in ending_in(LABELS, 40)]
    model = CrossEncoder.from_pretrained(ranker, dropout=0.0, **QUICK)
    model.fit(pairs, [1, 0] * 4, validation=(pairs, [1, 0] * 4))
    assert model.predict(pairs).round().tolist() == [1, 0] * 4


@pytest.mark.parametrize(
    ("options", "lora"),
    [
        ({"pooling": "first"}, None),
        ({"pooling": "mean"}, 4),
        ({"pooling": "peak"}, None),
        ({"pooling": "peak", "freeze_encoder": True}, None),
        ({"pooling": "mean", "freeze_encoder": True}, None),
    ],
)
@pytest.mark.parametrize("several", [False, True])
def test_a_classifier_learns_from_the_end_of_a_text(publish, tmp_path, options, lora, several):
    texts = [f"{filler(60)} {label}" for label in LABELS[:2]] + ["", "the cat"]
    labels = [[label] if several else label for label in LABELS[:4]]
    model = TextClassifier.from_pretrained(publish("BertModel")[0], dropout=0.0, **QUICK, **options)
    model.set_params(lr=0.1 if model.freeze_encoder else 0.01)
    epochs = None if model.freeze_encoder else 60
    model.fit(texts, labels, epochs=epochs, lora=lora, validation=(texts, labels))
    assert model.score(texts, labels) == model.history_["val_accuracy"][-1] == 1
    model.save(tmp_path / "model")
    expected = model.predict_proba(texts)
    for twin in (transformer.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_close([twin.predict_proba([text])[0] for text in texts], expected, atol=1e-6)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_job_on_long_texts_resumes(publish, tmp_path, frozen):
    options = {"pretrained": str(publish("BertModel")[0]), "pooling": "peak", "epochs": 2, **QUICK}
    texts, job = ending_in(LABELS[:2], 60), tmp_path / "job"
    first, second = (
        TextClassifier(freeze_encoder=frozen, **options).fit(texts, [0, 1], checkpoint=job)
        for _ in range(2)
    )
    assert first.predict_proba(texts).tolist() == second.predict_proba(texts).tolist()
    with pytest.raises(ValueError, match="another job"):
        second.fit([texts[0], texts[1] + " cat"], [0, 1], checkpoint=job, warm_start=False)


def test_a_head_for_peaks_has_no_published_form(publish, tmp_path):
    model = TextClassifier.from_pretrained(publish("BertModel")[0], epochs=1, **QUICK)
    with pytest.raises(ValueError, match='no place for pooling="peak"'):
        model.fit(ending_in(LABELS * 2, 300), LABELS * 2).save_pretrained(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [{}, {"takes_best": True}, {"span": 1}, {"span": 8}])
@pytest.mark.parametrize("is_published", [False, True])
def test_two_passes_give_the_gradient_of_one(publish, monkeypatch, options, is_published):
    texts = [filler(700), "good", filler(300, 1), ""]
    task = TextClassifier(pretrained=str(publish("BertModel")[0]) if is_published else None)
    fitted = task.set_params(epochs=2, dropout=0.0, **QUICK).fit(texts, [0, 1, 2, 1])._value

    def gradients():
        fitted.model.zero_grad()
        _, loss = WholeTexts(fitted.model, **options)._add_gradients(
            fitted.encode(texts, None), [0, 1, 2, 1], Objective(), [1, 2, 0.5, 0.5]
        )
        return loss, [np.array(p.grad) for p in fitted.model.parameters().values()]

    loss, expected = gradients()
    monkeypatch.setattr(long_texts, "FEATURES_ON_TAPE", 300 * 64)
    again, found = gradients()
    assert again == pytest.approx(loss)
    scale = max(abs(each).max() for each in expected)
    assert scale > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, atol=1e-5 * scale)


def test_both_passes_have_the_same_dropout_and_few_tokens(monkeypatch):
    forward, seen = Stack.forward, []

    def noted(stack, batch):
        features = forward(stack, batch)
        seen.append((len(batch.ids), detach(features).tolist()))
        return features

    monkeypatch.setattr(Stack, "forward", noted)
    monkeypatch.setattr(long_texts, "FEATURES_ON_TAPE", 1024 * 64)
    model = TextClassifier(epochs=1, dropout=0.5, **QUICK).fit([filler(5000), "a"], [0, 1])
    half = len(seen) // 2
    assert half > 5
    assert seen[:half] == seen[half:]
    model.predict([filler(5000)])
    assert max(tokens for tokens, _ in seen) <= 1024 + 256


def test_set_output_gives_a_data_frame(publish):
    pandas = pytest.importorskip("pandas")
    encoder = SentenceEncoder(pretrained=str(publish("BertModel")[0]))
    texts = pandas.Series(["the cat", "dog"], index=[7, 3])
    plain = encoder.fit_transform(texts)
    frame = clone(make_pipeline(encoder).set_output(transform="pandas")).fit_transform(texts)
    assert (frame.index.tolist(), frame.to_numpy().tolist()) == ([7, 3], plain.tolist())
    assert frame.columns.tolist() == encoder.get_feature_names_out().tolist()
    assert type(encoder.set_output(transform="default").transform(texts)) is np.ndarray
    columns = make_column_transformer((SentenceEncoder(pretrained=encoder.pretrained), "text"))
    with config_context(transform_output="pandas"):
        assert columns.fit_transform(texts.to_frame("text")).shape == (2, 24)
