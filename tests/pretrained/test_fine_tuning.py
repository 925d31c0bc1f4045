import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.base import clone

import transformer
from fwmatrix import Matrix
from transformer import SentenceEncoder, TextClassifier, TextGenerator, gradcheck
from transformer.commands import main

TEXTS = [f"{word} {noun}" for word in ("good", "bad", "the") for noun in ("film", "cat", "dog")]
LABELS = [10] * 3 + [-1] * 3 + [2] * 3


def weights(task):
    return {name: Matrix(p.stored) for name, p in task.model.parameters().items()}


def reopened(task, folder):
    task.save(folder / "task.safetensors")
    return transformer.load(folder / "task.safetensors")


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("kind", ["BertModel", "DistilBertForSequenceClassification"])
def test_a_new_head(publish, tmp_path, kind, frozen):
    folder, _ = publish(kind)
    options = {"freeze_encoder": frozen, "lr": 0.01, "seed": 0, "verbose": False}
    classifier = TextClassifier.from_pretrained(folder, **options)
    published = weights(classifier)
    classifier.fit(TEXTS, LABELS, validation=(TEXTS, LABELS))
    assert classifier.classes_.tolist() == [-1, 2, 10]
    assert classifier.predict(TEXTS).tolist() == LABELS
    assert classifier.history_["val_accuracy"][-1] == 1
    trained = weights(classifier)
    shared = trained.keys() & published.keys()
    kept = {name for name in shared if trained[name] == published[name]}
    assert kept == (shared if frozen else {"embedding.weight"})

    # Each fit starts from the published weights.
    assert weights(classifier.fit(TEXTS, LABELS, warm_start=False)) == trained
    assert weights(clone(classifier).fit(TEXTS, LABELS)) == trained
    shutil.rmtree(folder)
    for twin in (reopened(classifier, tmp_path), pickle.loads(pickle.dumps(classifier))):
        assert (twin.predict_proba(TEXTS) == classifier.predict_proba(TEXTS)).all()
        assert twin.classes_.tolist() == [-1, 2, 10]


def test_the_gradients_of_a_published_classifier(publish):
    model = TextClassifier.from_pretrained(publish("BertForSequenceClassification")[0]).model
    assert gradcheck(model, [[2, 5, 6, 3], [2, 3]])


@pytest.mark.parametrize("kind", ["BertModel", "BertForTokenClassification"])
def test_an_encoder_without_a_head_for_texts_must_be_fitted(publish, tmp_path, kind):
    folder, _ = publish(kind)
    classifier = reopened(TextClassifier.from_pretrained(folder), tmp_path)
    shutil.rmtree(folder)
    with pytest.raises(ValueError, match=r"no classification head.*; call fit"):
        classifier.predict(TEXTS)
    assert len(classifier.fit(TEXTS, LABELS, epochs=1, verbose=False).predict(TEXTS)) == 9


def test_a_failed_fit_leaves_the_published_classifier_whole(publish, tmp_path):
    folder, _ = publish("BertForSequenceClassification")
    classifier = TextClassifier.from_pretrained(folder, lr=1e30, verbose=False)
    before = classifier.predict_proba(TEXTS)
    with pytest.raises(FloatingPointError):
        classifier.fit(TEXTS, LABELS)
    assert (reopened(classifier, tmp_path).predict_proba(TEXTS) == before).all()


def test_a_generator(publish, tmp_path):
    folder, _ = publish("GPT2LMHeadModel")
    generator = TextGenerator.from_pretrained(folder, lr=0.01, seed=0, verbose=False)
    text = "the cat sat, the dog ran. " * 30
    loss = generator.fit(text, epochs=60).loss(text)
    assert generator.fit(text, epochs=60, warm_start=False).loss(text) == loss
    shutil.rmtree(folder)
    loaded = reopened(generator, tmp_path)
    assert loaded.generate("the cat", temperature=0, stop=".") == " sat, the dog ran"
    assert loaded.loss(text) == loss


def test_an_encoder_keeps_order_across_batches_threads_and_saving(publish, tmp_path):
    folder, _ = publish("BertModel")
    encoder = SentenceEncoder.from_pretrained(folder, pooling="max", normalize=True)
    texts = [" ".join(TEXTS[: 1 + i * 7 % 9]) for i in range(300)]
    vectors = encoder.encode(texts)
    with ThreadPoolExecutor(4) as pool:
        alone = [row[0] for row in pool.map(lambda text: encoder.encode([text]).tolist(), texts)]
    assert vectors.allclose(alone, atol=1e-5)
    assert vectors.power(2).sum(axis=1).allclose(1)
    assert encoder.encode([]).shape == (0, 24)
    shutil.rmtree(folder)
    assert reopened(encoder, tmp_path).encode(texts) == vectors


def test_the_commands_take_a_published_folder(publish, tmp_path, capsys):
    lines = tmp_path / "lines.txt"
    lines.write_text("the dog ran\r\n\r\ngood film\r\nthe cat sat", "utf-8-sig")
    assert main(["search", str(publish("BertModel")[0]), str(lines), "good film"]) == 0
    found = capsys.readouterr().out
    assert found.startswith("1.000  line 3: good film\n")
    assert found.count("\n") == 3
    shutil.rmtree(tmp_path / "published")
    assert main(["generate", str(publish("GPT2Model")[0]), "--prompt=the", "--seed=0"]) == 0
    written = capsys.readouterr().out
    assert written.startswith("the") and len(written) > 10


def test_int8_is_tuned_from_the_published_floats(publish, tmp_path):
    folder, _ = publish("BertModel")
    exact, rounded = (
        TextClassifier.from_pretrained(folder, precision=precision, seed=0, verbose=False)
        for precision in ("float32", "int8")
    )
    assert rounded.model.embedding.weight.stored.precision == "int8"
    exact.fit(TEXTS, LABELS, epochs=2).model.pack("int8")
    loaded = reopened(rounded.fit(TEXTS, LABELS, epochs=2), tmp_path)
    assert loaded.precision == "int8"
    assert (loaded.predict_proba(TEXTS) == exact.predict_proba(TEXTS)).all()
