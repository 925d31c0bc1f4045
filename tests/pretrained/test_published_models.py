"""Real checkpoints against their own libraries."""

import json

import numpy as np
import pytest

from fwmatrix.testing import assert_close
from transformer import (
    CrossEncoder,
    SentenceEncoder,
    TextClassifier,
    TextGenerator,
    TokenClassifier,
    Translator,
    read_labelled,
)

pytestmark = pytest.mark.download

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT2 = "distilbert/distilgpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROBERTA = "FacebookAI/roberta-base"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TAGGER = "dslim/bert-base-NER"
T5 = "google-t5/t5-small"
SENTENCES = [
    "The ferry was late again, so we walked along the harbour wall.",
    "¿Dónde está la estación? 駅はどこですか 🚉",
    "NOT a film I'd watch twice...",
    "",
    "It rained and rained. " * 70,
]


def test_minilm():
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer(MINILM)
    ours = np.asarray(SentenceEncoder.from_pretrained(MINILM, max_seq_len=256).encode(SENTENCES))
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


def test_smollm(hf, torch):
    llm, tokenizer = TextGenerator.from_pretrained(SMOLLM), hf.AutoTokenizer.from_pretrained(SMOLLM)
    peer = hf.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).requires_grad_(
        False
    )
    messages = []
    for question in ("What is the capital of France?", "And name a river there, s'il vous plaît."):
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        ids = inputs["input_ids"]
        assert_close(llm.model.logits(ids.tolist()), peer(ids).logits.numpy(), atol=1e-3)
        new = peer.generate(**inputs, max_new_tokens=24, do_sample=False)[0, ids.shape[1] :]
        messages.append({"role": "assistant", "content": llm.chat(messages, 24)})
        assert messages[-1]["content"] == tokenizer.decode(new, skip_special_tokens=True)
    city = {"enum": ["Rome", "Paris", "Oslo"]}
    schema = {"properties": {"city": city}, "required": ["city"], "additionalProperties": False}
    assert json.loads(llm.chat(messages[:1], json_schema=schema | {"type": "object"})) == {
        "city": "Paris"
    }


def test_roberta(hf):
    inputs = hf.AutoTokenizer.from_pretrained(ROBERTA)(SENTENCES, padding=True, return_tensors="pt")
    states = hf.AutoModel.from_pretrained(ROBERTA).requires_grad_(False)(**inputs).last_hidden_state
    mask = inputs["attention_mask"][..., None]
    expected = ((states * mask).sum(1) / mask.sum(1)).numpy()
    assert_close(SentenceEncoder.from_pretrained(ROBERTA).encode(SENTENCES), expected, atol=1e-3)


def test_the_reranker():
    pairs = [("why was the boat late?", passage) for passage in SENTENCES]
    expected = pytest.importorskip("sentence_transformers").CrossEncoder(RERANKER).predict(pairs)
    assert_close(CrossEncoder.from_pretrained(RERANKER).predict(pairs), expected, atol=1e-3)


def test_the_tagger(hf):
    texts = [
        "She said (🚉) that Zoë Kowalczyk left New York for Siemens in São Paulo.",
        *SENTENCES[:3],
    ]
    expected = hf.pipeline("token-classification", TAGGER, aggregation_strategy="first")(texts)
    found = TokenClassifier.from_pretrained(TAGGER).predict(texts)
    assert [each["text"] for each in found[0]] == [
        "Zoë Kowalczyk",
        "New York",
        "Siemens",
        "São Paulo",
    ]
    for own, theirs in zip(found, expected, strict=True):
        for ours, peer in zip(own, theirs, strict=True):
            assert (ours["start"], ours["end"], ours["label"]) == (
                peer["start"],
                peer["end"],
                peer["entity_group"],
            )
            assert ours["score"] == pytest.approx(peer["score"], abs=1e-3)


def test_t5(hf):
    translator, tokenizer = Translator.from_pretrained(T5), hf.AutoTokenizer.from_pretrained(T5)
    peer = hf.AutoModelForSeq2SeqLM.from_pretrained(T5).requires_grad_(False)
    for sentence in SENTENCES[:3]:
        text = f"translate English to German: {sentence}"
        ids = tokenizer(text, return_tensors="pt")["input_ids"]
        new = peer.generate(ids, max_new_tokens=60, do_sample=False)
        logits = peer(ids, decoder_input_ids=new).logits.numpy()
        assert_close(translator.model.logits(ids.tolist(), new.tolist()), logits, atol=1e-3)
        if tokenizer.unk_token_id in ids:  # which transformers drops
            with pytest.raises(ValueError, match="has no token"):
                translator.translate([text])
            continue
        assert translator.translate([text], beam_size=1) == [
            tokenizer.decode(new[0], skip_special_tokens=True).strip()
        ]
