"""Options, weights, several labels and odd texts, on a published encoder or generator."""

import shutil

import numpy as np
import pytest
from checkpoints import hf
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import transformer
from transformer import SentenceEncoder, TextClassifier, TextGenerator, Translator

TEXTS, LABELS = ["the cat", "good cat", "bad film", "the film"] * 2, ["b", "b", "a", "a"] * 2
QUIET = {"seed": 0, "verbose": False}


@pytest.mark.parametrize("frozen", [True, False])
def test_several_labels_weights_and_a_warm_start(publish, frozen, tmp_path):
    labels = [["animal"], ["animal", "good"], [], []] * 2
    options = QUIET | {"freeze_encoder": frozen, "class_weight": "balanced", "lr": 0.02}
    options["epochs"] = None if frozen else 60
    task = TextClassifier.from_pretrained(publish("BertModel")[0], **options).fit(TEXTS, labels)
    task.save(tmp_path / "task.safetensors")
    loaded = transformer.load(tmp_path / "task.safetensors").set_params(freeze_encoder=False)
    assert loaded.predict(TEXTS) == labels
    loaded.set_params(lr=1e-4).fit(TEXTS, labels, np.arange(8), epochs=2, warm_start=True)
    assert loaded.predict(TEXTS) == labels
    assert loaded.model.embedding_norm.gamma.value != task.model.embedding_norm.gamma.value
    with pytest.warns(UserWarning, match="warm_start"):
        loaded.set_params(pretrained=task.pretrained).fit(TEXTS, labels, epochs=1)


def test_scikit_learn_takes_the_classifier_and_the_encoder(publish):
    folder = publish("BertModel")[0]
    classifier = TextClassifier.from_pretrained(folder, freeze_encoder=True, lr=0.05, **QUIET)
    search = GridSearchCV(make_pipeline(classifier), {"textclassifier__lr": [0.1]}, cv=2)
    encoder = make_pipeline(SentenceEncoder.from_pretrained(folder), LogisticRegression(C=1e3))
    for estimator in (search, CalibratedClassifierCV(classifier, cv=2), encoder):
        assert clone(estimator).fit(TEXTS, LABELS).predict(TEXTS).tolist() == LABELS


def test_classes_are_sorted_and_the_columns_follow_them(publish, edit_json, tmp_path):
    folder = publish("BertForSequenceClassification", id2label={0: "yes", 1: "no"})[0]
    task = TextClassifier.from_pretrained(folder)
    task.save_pretrained(tmp_path / "handed back")
    edit_json(folder / "config.json", id2label={0: "a", 1: "b"}, label2id={"a": 0, "b": 1})
    probs = TextClassifier.from_pretrained(folder).predict_proba(TEXTS)  # in the head's order
    truth = np.where(probs[:, 0] > np.median(probs[:, 0]), "yes", "no")
    for each in (task, TextClassifier.from_pretrained(tmp_path / "handed back")):
        assert each.classes_.tolist() == ["no", "yes"]
        assert np.array_equal(each.predict_proba(TEXTS), probs[:, ::-1])
        assert each.predict(TEXTS).tolist() == [["yes", "no"][i] for i in probs.argmax(1)]
        assert get_scorer("roc_auc")(each, TEXTS, truth) == 1
    with pytest.raises(TypeError, match="sort_classes"):
        TextClassifier.from_pretrained(folder, sort_classes=True)


@pytest.mark.parametrize("kind", [TextClassifier, SentenceEncoder, TextGenerator, Translator])
def test_reading_the_model_never_loads_a_checkpoint(kind, tmp_path):
    task = kind(pretrained=str(tmp_path / "missing"))  # to open it would be an error about that
    with pytest.raises(ValueError, match="not trained yet; call fit first"):
        _ = task.model
    assert not hasattr(task, "model")


def test_set_params_reads_and_rounds_at_once_so_that_model_need_not(publish):
    folder = publish("BertModel")[0]
    encoder = SentenceEncoder.from_pretrained(folder)
    plain, expected = encoder.model, encoder.encode(TEXTS)
    rounded = encoder.set_params(precision="int8").model
    assert rounded.blocks[0].attention.qkv.weight.stored.precision == "int8"
    assert plain.blocks[0].attention.qkv.weight.stored.precision == "float32"
    assert encoder.encode(TEXTS) != expected
    encoder.set_params(precision="float32")  # which reads the other digits again
    shutil.rmtree(folder)
    assert encoder.model is encoder.model is not rounded
    assert encoder.encode(TEXTS) == expected


def test_set_params_that_cannot_read_its_checkpoint_changes_nothing(publish, tmp_path):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0])
    model, params = encoder.model, encoder.get_params()
    (tmp_path / "empty").mkdir()
    with pytest.raises((OSError, ValueError), match=r"config\.json"):
        encoder.set_params(normalize=True, pretrained=str(tmp_path / "empty"))
    assert encoder.model is model
    assert encoder.get_params() == params


def test_options_set_after_loading_are_applied(publish, tmp_path):
    folder, options = publish("BertModel")[0], {"max_seq_len": 3, "pooling": "first"}
    encoder, plain = (SentenceEncoder.from_pretrained(folder) for _ in range(2))
    twin = SentenceEncoder.from_pretrained(folder, **options)
    twin.model.pack("int8")
    expected = twin.encode(TEXTS)
    encoder.set_params(precision="int8", **options).save(tmp_path / "encoder.safetensors")
    assert transformer.load(tmp_path / "encoder.safetensors").encode(TEXTS) == expected
    assert encoder.encode(TEXTS) == expected
    assert encoder.set_params(**plain.get_params()).encode(TEXTS) == plain.encode(TEXTS)


@pytest.mark.parametrize("side", ["left", "right"])
def test_only_the_needed_part_of_a_text_that_is_cut_is_read(publish, edit_json, side):
    folder = publish("BertModel")[0]
    edit_json(folder / "tokenizer_config.json", truncation_side=side)
    encoder = SentenceEncoder.from_pretrained(folder, max_seq_len=32)
    words = "the cat sat, good dog ran. "
    texts = [words * 10, words * 800_000, (words + " " * 300) * 10]
    vectors = encoder.encode(texts)
    assert vectors[0].allclose(vectors[1], atol=1e-5) and vectors[0].allclose(vectors[2], atol=1e-5)
    for endless in (texts[1], "a" + "\u0301" * 100_000):
        assert len(encoder._value.tokenizer._needed(endless)) <= 32_000


@pytest.mark.parametrize("kind", ["GPT2LMHeadModel", "LlamaForCausalLM", "Qwen2ForCausalLM"])
@pytest.mark.parametrize("adds_start", [False, True])
def test_a_start_token_and_an_added_pad_token(
    publish, resave, recorded, edit_json, kind, adds_start
):
    folder, peer = publish(kind)

    def save(to):
        peer.tokenizer.add_special_tokens({"pad_token": "[PAD]"})
        peer.tokenizer.save_pretrained(to)
        peer.model.resize_token_embeddings(len(peer.tokenizer), mean_resizing=False)
        peer.model.save_pretrained(to)

    resave(folder, save)
    edit_json(folder / "tokenizer_config.json", add_bos_token=adds_start)
    expected = recorded(lambda: hf.AutoTokenizer.from_pretrained(folder).encode("the cat[PAD]"))
    assert TextGenerator.from_pretrained(folder)._prompt("the cat[PAD]").ids == expected


def test_odd_texts_are_named(publish):
    encoder = SentenceEncoder.from_pretrained(publish("BertModel")[0])
    with pytest.warns(UserWarning, match="1 of the texts hold only unknown tokens.*row 2"):
        encoder.encode(["", "cat 😀", "cat😀"])
    with pytest.raises(ValueError, match=r"row 1 .*surrogates"):
        encoder.encode(["good", "bad \ud83d"])


def test_a_prompt_that_ends_in_a_space(publish):
    generator = TextGenerator.from_pretrained(publish("GPT2LMHeadModel")[0])
    assert generator._prompt("the cat ")[:2] == (generator._prompt("the cat").ids, True)
    assert generator._prompt("a\n    ").ids == generator._value.tokenizer.encode(["a\n   "])[0]
    tokenizer = generator._value.tokenizer
    logits = generator.model.logits([generator._prompt("the cat").ids])[0, -1]
    best = max(tokenizer.word_starts, key=logits.__getitem__)
    assert " " + generator.generate("the cat ", 1, temperature=0) == tokenizer.decode([best])


def test_an_absurd_number_of_labels(publish, edit_json):
    folder = publish("BertForSequenceClassification")[0]
    edit_json(folder / "config.json", id2label=None, num_labels=10**10)
    with pytest.raises(ValueError, match="num_labels must be at most"):
        TextClassifier.from_pretrained(folder)
