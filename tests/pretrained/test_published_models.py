"""Three real checkpoints against their own libraries."""

import numpy as np
import pytest

from fwmatrix.testing import assert_close
from transformer import SentenceEncoder, TextClassifier, TextGenerator, read_labelled

pytestmark = pytest.mark.download

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "distilbert/distilgpt2"
SENTENCES = [
    "The ferry was late again, so we walked along the harbour wall.",
    "¿Dónde está la estación? 駅はどこですか 🚉",
    "NOT a film I'd watch twice...",
    "",
    "It rained and rained. " * 70,
]


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_minilm():
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer(MINILM)
    ours = np.asarray(SentenceEncoder.from_pretrained(MINILM).encode(SENTENCES))
    assert_close(np.linalg.norm(ours, axis=1), np.ones(len(SENTENCES)), atol=1e-6)
    assert (ours * peer.encode(SENTENCES)).sum(1).min() >= 0.99999


def test_distilbert(hf):
    classifier = TextClassifier.from_pretrained(DISTILBERT)
    answers = hf.pipeline("text-classification", DISTILBERT, top_k=None)(SENTENCES)
    by_label = [{each["label"]: each["score"] for each in answer} for answer in answers]
    expected = [[scores[label] for label in classifier.classes_] for scores in by_label]
    assert_close(classifier.predict_proba(SENTENCES), expected, atol=1e-3)


def test_distilbert_on_sst2(shared_data):
    texts, labels = read_labelled(shared_data / "sst2" / "stsa.binary.dev")
    classifier = TextClassifier.from_pretrained(DISTILBERT)
    assert round(classifier.score(texts, classifier.classes_[labels]), 3) == 0.909


def test_distilgpt2(hf):
    generator, tokenizer = (
        TextGenerator.from_pretrained(GPT2),
        hf.AutoTokenizer.from_pretrained(GPT2),
    )
    peer = hf.AutoModelForCausalLM.from_pretrained(GPT2)
    for prompt in SENTENCES[:4]:
        ids = tokenizer(prompt or tokenizer.bos_token, return_tensors="pt")["input_ids"]
        new = peer.generate(ids, max_new_tokens=30, do_sample=False)[0, ids.shape[1] :]
        expected = tokenizer.decode(new, skip_special_tokens=True).rstrip("\ufffd")
        assert generator.generate(prompt, 30, temperature=0) == expected


@pytest.mark.filterwarnings("ignore:.*were cut")
def test_minilm_in_int8():
    exact, rounded = (
        np.asarray(SentenceEncoder.from_pretrained(MINILM, precision=precision).encode(SENTENCES))
        for precision in ("float32", "int8")
    )
    assert 0.99 <= (exact * rounded).sum(1).min() < 0.999999


def test_distilgpt2_in_int8():
    exact, rounded = (
        TextGenerator.from_pretrained(GPT2, precision=precision).loss(" ".join(SENTENCES[:3]))
        for precision in ("float32", "int8")
    )
    assert rounded == pytest.approx(exact, rel=0.01)
    assert rounded != exact
