"""ModernBERT's heads and BART's, against `transformers`, and handed back to it."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import transformer
from fwmatrix.testing import assert_close
from transformer import CrossEncoder, SentenceEncoder, TextClassifier, TokenClassifier, Translator
from transformer.commands.loading import open_task

ATOL = 1e-4  # a few layers of float32, on values of a few units
TEXTS = ["The Cat sat.", "a good, good film! " * 2, "dog"]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))
THREE = {"id2label": {0: "a", 1: "b", 2: "c"}, "max_position_embeddings": 64}
BIASED = dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
BART = "BartForConditionalGeneration"
QUIET = {"seed": 0, "verbose": False}


def outputs(peer, texts):
    """Of each text or pair, alone."""
    sides = ([text] if isinstance(text, str) else text for text in texts)
    ids = (peer.tokenizer(*each, return_tensors="pt")["input_ids"] for each in sides)
    return [peer.model(each)[0][0].numpy() for each in ids]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def and_back(task, tmp_path):
    """The task, and what has been through our file and then through a folder."""
    task.save(tmp_path / "saved.safetensors")
    transformer.load(tmp_path / "saved.safetensors").save_pretrained(tmp_path / "out")
    return task, open_task(str(tmp_path / "out"), {})


@pytest.mark.parametrize("family", ["ModernBert", "Bart"])
def test_the_mean_of_a_plain_encoders_tokens(publish, recorded, tmp_path, family):
    folder, peer = publish(f"{family}Model")
    expected = recorded(lambda: [states.mean(0) for states in outputs(peer, TEXTS)], ATOL)
    for encoder in and_back(SentenceEncoder.from_pretrained(folder), tmp_path):
        assert_close(encoder.encode(TEXTS), expected, atol=ATOL)


def test_the_older_spelling_of_modernbert(publish, recorded, edit_json):
    folder, peer = publish("ModernBertForMaskedLM")
    older = {"global_attn_every_n_layers": 2, "global_rope_theta": 70.0, "local_rope_theta": 5.0}
    edit_json(folder / "config.json", ["layer_types", "rope_parameters"], **older)
    expected = recorded(lambda: peer.model.model(peer.ids(TEXTS[1]))[0].mean(1), ATOL)
    assert_close(SentenceEncoder.from_pretrained(folder).encode(TEXTS[1:2]), expected, atol=ATOL)


each_classifier = pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ModernBert", {"classifier_activation": "silu"}),
        ("ModernBert", {"classifier_pooling": "mean", "norm_eps": 0.1} | BIASED),
        ("Bart", {"scale_embedding": True}),
    ],
    ids=["ModernBert", "ModernBert on the mean", "Bart"],
)


@each_classifier
def test_a_classifier_of_texts_and_pairs(publish, recorded, tmp_path, family, options):
    folder, peer = publish(f"{family}ForSequenceClassification", **THREE | options)
    logits = recorded(lambda: np.array(outputs(peer, TEXTS + PAIRS)), ATOL)
    for classifier in and_back(TextClassifier.from_pretrained(folder), tmp_path):
        assert_close(classifier.predict_proba(TEXTS), softmax(logits[:3]), atol=ATOL)
        assert_close(classifier.predict_proba(PAIRS), softmax(logits[3:]), atol=ATOL)
    assert_close(CrossEncoder.from_pretrained(folder).predict(PAIRS), logits[3:], atol=ATOL)


@each_classifier
def test_transformers_reopens_a_new_head(publish, reopen, family, options):
    folder, _ = publish(f"{family}ForSequenceClassification", **THREE | options)
    classifier = TextClassifier.from_pretrained(folder, pooling="first", **QUIET)
    classifier.fit(TEXTS, list("xyx"), epochs=1)
    peer = reopen(classifier, "AutoModelForSequenceClassification")[1]
    assert_close(classifier.predict_proba(TEXTS), softmax(outputs(peer, TEXTS)), atol=ATOL)
    ranker = CrossEncoder.from_pretrained(folder, **QUIET).fit(PAIRS, [0, 1, 0], epochs=1, lora=2)
    logits = np.ravel(outputs(reopen(ranker, "AutoModelForSequenceClassification")[1], PAIRS))
    assert_close(ranker.predict(PAIRS), 1 / (1 + np.exp(-logits)), atol=ATOL)


TAGS = {"id2label": dict(enumerate(["O", "B-PET", "I-PET"]))}


def test_a_modernbert_for_tokens(publish, recorded, tmp_path):
    folder, peer = publish("ModernBertForTokenClassification", **TAGS)
    ids = recorded(lambda: peer.ids(TEXTS[1]).tolist())
    (expected,) = recorded(lambda: outputs(peer, TEXTS[1:2]), ATOL)
    for tagger in and_back(TokenClassifier.from_pretrained(folder), tmp_path):
        assert_close(tagger.model.logits(ids), expected, atol=ATOL)


def test_transformers_reopens_a_new_tagger(publish, reopen):
    tagger = TokenClassifier.from_pretrained(publish("ModernBertModel")[0], **QUIET)
    tagger.fit(["the cat"], [[{"start": 4, "end": 7, "label": "PET"}]], epochs=1)
    peer = reopen(tagger, "AutoModelForTokenClassification")[1]
    with transformer.inference():
        found = tagger.model.logits(peer.ids(TEXTS[1]).tolist())
    assert_close(found, outputs(peer, TEXTS[1:2])[0], atol=ATOL)


def test_bart_has_no_head_for_tokens(publish):
    tagger = TokenClassifier.from_pretrained(publish("BartModel")[0], **QUIET)
    with pytest.raises(ValueError, match="BartForTokenClassification is not supported"):
        tagger.fit(["the cat"], [[{"start": 4, "end": 7, "label": "PET"}]])


RULES = {"forced_bos_token_id": 0, "no_repeat_ngram_size": 2, "min_length": 6}
ENDS = list(range(2, 300, 9))  # enough of them that random weights come to an end


@pytest.fixture
def summariser(publish, edit_json):
    def summariser(**settings):
        folder, peer = publish(BART)
        edit_json(folder / "generation_config.json", **RULES | settings)
        return folder, peer

    return summariser


def summaries(peer, **options):
    written = (peer.model.generate(peer.ids(text), **options)[0, :-1] for text in TEXTS)
    return [peer.tokenizer.decode(ids, skip_special_tokens=True) for ids in written]


@pytest.mark.parametrize(
    "search",
    [
        {"num_beams": 1},
        {"num_beams": 3, "length_penalty": 2.0, "early_stopping": True},
        {"num_beams": 3, "length_penalty": 2.0},
        {"num_beams": 3, "length_penalty": 1.2, "early_stopping": "never"},
    ],
    ids=str,
)
def test_barts_own_way_of_decoding(summariser, recorded, tmp_path, search):
    folder, peer = summariser(eos_token_id=ENDS, **search)
    expected = recorded(lambda: summaries(peer, max_new_tokens=20))
    for translator in and_back(Translator.from_pretrained(folder), tmp_path):
        assert translator.translate(TEXTS, max_new_tokens=20) == expected


def test_score_searches_as_translate_does(summariser):
    translator = Translator.from_pretrained(summariser(eos_token_id=ENDS, num_beams=1)[0])
    written = translator.translate(texts := TEXTS[:2])
    assert translator.score(texts, written) == pytest.approx(100)
    assert translator.score(texts, written, beam_size=4) < 99


def test_a_call_outranks_the_checkpoints_rules(summariser, recorded):
    folder, peer = summariser(eos_token_id=ENDS, num_beams=2)
    options = {"min_new_tokens": 9, "no_repeat_ngram_size": 0, "max_new_tokens": 14}
    expected = recorded(lambda: summaries(peer, **options))
    assert Translator.from_pretrained(folder).translate(TEXTS, **options) == expected


@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_the_checkpoints_max_length_cuts_nothing(summariser, recorded):
    ends = list(range(2, 300, 2))
    folder, peer = summariser(eos_token_id=ends, num_beams=3, early_stopping=True, max_length=5)
    cut, whole = recorded(lambda: [summaries(peer), summaries(peer, max_length=32)])
    assert Translator.from_pretrained(folder).translate(TEXTS) == whole != cut
    folder, _ = summariser(min_length=99, max_length=5)
    with pytest.raises(transformer.UnfinishedTranslationError):
        Translator.from_pretrained(folder).translate(TEXTS)


@pytest.mark.parametrize(
    "changes",
    [{"min_length": -1}, {"forced_bos_token_id": 999}, {"early_stopping": "yes"}],
    ids=str,
)
def test_a_rule_that_makes_no_sense_is_refused(summariser, changes):
    folder, _ = summariser(**changes)
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=f"{next(iter(changes))} = .*only .* is supported"):
        Translator.from_pretrained(folder)


@pytest.mark.parametrize("lora", [None, 8])
def test_bart_learns_targets_below_its_min_length(summariser, tmp_path, lora):
    translator = Translator.from_pretrained(summariser()[0], dropout=0.0, lr=0.01, **QUIET)
    translator.fit(["cat", "dog"], ["the cat", "the dog"], lora=lora, epochs=120)
    for each in and_back(translator, tmp_path):
        assert each.translate(["cat", "dog"], beam_size=1) == ["the cat", "the dog"]
    read, written, weights = translator.attention_weights("the dog")
    assert (read, weights.shape) == (["the", "dog"], (len(written), 2))


def test_transformers_reopens_bart(summariser, reopen):
    translator = Translator.from_pretrained(summariser(num_beams=2)[0], **QUIET)
    translator.fit(TEXTS, TEXTS, epochs=1)
    peer = reopen(translator, "AutoModelForSeq2SeqLM")[1]
    assert translator.translate(TEXTS, max_new_tokens=9) == summaries(peer, max_new_tokens=9)
    ids = peer.ids(TEXTS[1])
    expected = peer.model(ids, decoder_input_ids=ids).logits.numpy()
    with transformer.inference():
        assert_close(translator.model.logits(ids.tolist(), ids.tolist()), expected, atol=ATOL)


def test_a_special_token_that_the_weights_lack(publish, edit_json):
    folder, _ = publish(BART)
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocab = tokenizer["model"]["vocab"]
    vocab["<unused>"], vocab["<mask>"] = vocab["<mask>"], len(vocab)
    edit_json(folder / "tokenizer.json", model=tokenizer["model"])
    translator = Translator.from_pretrained(folder)
    assert len(translator.translate(["the cat"], max_new_tokens=3)) == 1
    with pytest.raises(ValueError, match="has '<mask>', which is a token of"):
        translator.translate(["the <mask>"])


def test_barts_weights_as_they_are_published(publish):
    folder, _ = publish(BART)
    path, ids = folder / "model.safetensors", [[0, 9, 8, 2]]
    expected, weights = Translator.from_pretrained(folder).model.logits(ids, ids), load_file(path)
    weights["model.decoder.embed_tokens.weight"] = weights.pop("model.shared.weight")
    bias = weights.pop("final_logits_bias")
    save_file(weights, path)
    assert Translator.from_pretrained(folder).model.logits(ids, ids) == expected
    save_file(weights | {"final_logits_bias": bias - 1}, path)
    with pytest.raises(ValueError, match="final_logits_bias = 1"):
        Translator.from_pretrained(folder)
