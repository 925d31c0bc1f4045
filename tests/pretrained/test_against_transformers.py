import json

import numpy as np
import pytest
from checkpoints import ST, st
from tokenizers import Tokenizer

from fwmatrix.testing import assert_close
from transformer import SentenceEncoder, TextClassifier, TextGenerator, TokenClassifier

TEXTS = ["The Cat sat.", "", "a good, good film! " * 3, "Café 猫 [SEP] <pad> dogs"]
ATOL = 2e-5  # two layers of float32, on values of about 1


def run_peer(peer, model, **options):
    inputs = peer.tokenizer(TEXTS, padding=True, return_tensors="pt", **options)
    mask = inputs["attention_mask"]
    return model(inputs["input_ids"], attention_mask=mask), mask[..., None]


def mean_states(peer, **options):
    output, mask = run_peer(peer, peer.model.base_model, **options)
    return ((output.last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()


@pytest.fixture
def check_embeddings(recorded):
    def check(folder, peer, encoder=None, **options):
        expected = recorded(lambda: mean_states(peer, **options), ATOL)
        encoder = encoder or SentenceEncoder.from_pretrained(folder)
        assert_close(encoder.encode(TEXTS), expected, atol=ATOL)

    return check


each_plain_encoder = pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("BertModel", {}),
        ("BertModel", {"lower_case": False, "hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("BertModel", {"dtype": "float16", "hidden_act": "gelu_new"}),
        ("BertModel", {"dtype": "bfloat16", "saving": {"max_shard_size": "8KB"}}),
        ("BertForMaskedLM", {}),
        ("BertForSequenceClassification", {"num_labels": 1}),
        ("DistilBertModel", {"activation": "relu"}),
        ("DistilBertForMaskedLM", {}),
        ("RobertaModel", {"type_vocab_size": 1}),
        ("RobertaForMaskedLM", {}),
        ("XLMRobertaModel", {}),
        ("MPNetModel", {}),
        ("MPNetForMaskedLM", {}),
    ],
    ids=str,
)


@each_plain_encoder
def test_a_plain_encoder_gets_the_mean(publish, check_embeddings, kind, options):
    check_embeddings(*publish(kind, max_position_embeddings=64, **options))


@each_plain_encoder
def test_transformers_reopens_a_plain_encoder(publish, reopen, kind, options):
    encoder = SentenceEncoder.from_pretrained(
        publish(kind, max_position_embeddings=64, **options)[0]
    )
    assert_close(encoder.encode(TEXTS), mean_states(reopen(encoder, "AutoModel")[1]), atol=ATOL)


def test_the_configurations_casing_outranks_the_tokenizers(publish, check_embeddings, edit_json):
    folder, peer = publish("BertModel")
    before = SentenceEncoder.from_pretrained(folder).encode(TEXTS)
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    check_embeddings(folder, peer)
    assert SentenceEncoder.from_pretrained(folder).encode(TEXTS) != before


@pytest.mark.parametrize("lower_case", [True, False])
def test_older_files_and_names(publish, check_embeddings, lower_case):
    from safetensors.numpy import load_file, save_file

    folder, peer = publish("BertForMaskedLM", lower_case=lower_case)
    weights = load_file(folder / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weight
        for name, weight in weights.items()
    }
    save_file(
        old | {"bert.embeddings.position_ids": np.arange(32)[None]}, folder / "model.safetensors"
    )
    vocab = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(vocab, key=vocab.get)), "utf-8")
    (folder / "tokenizer.json").unlink()
    check_embeddings(folder, peer)


def test_max_seq_len_cuts_a_text_and_keeps_its_special_tokens(publish, check_embeddings):
    folder, peer = publish("BertModel")
    encoder = SentenceEncoder.from_pretrained(folder, max_seq_len=5)
    check_embeddings(folder, peer, encoder, truncation=True, max_length=5)


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken"])
def test_a_sentence_models_pooling_normalisation_and_limit(publish, resave, recorded, pooling):
    folder, _ = publish("BertModel")

    def save(to):
        parts = st.sentence_transformer.modules
        modules = [parts.Transformer(str(folder), max_seq_length=9), parts.Pooling(24, pooling)]
        modules += [parts.Normalize()] * (pooling in ("mean", "cls"))
        st.SentenceTransformer(modules=modules).save(to, create_model_card=False)

    resave(folder, save, ST)
    expected = recorded(lambda: st.SentenceTransformer(str(folder)).encode(TEXTS), ATOL, ST)
    cut = SentenceEncoder.from_pretrained(folder, max_seq_len=9)
    assert_close(cut.encode(TEXTS), expected, atol=ATOL)
    whole = SentenceEncoder.from_pretrained(folder).encode(TEXTS)
    assert [whole[i].allclose(expected[i], atol=ATOL) for i in range(3)] == [True, True, False]


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_a_classifier_and_its_labels(publish, recorded, family):
    labels = {i: f"label {11 - i}" for i in range(11)}  # as text, the id 10 sorts before 2
    folder, peer = publish(
        f"{family}ForSequenceClassification", id2label=labels, max_position_embeddings=64
    )
    classifier = TextClassifier.from_pretrained(folder)
    expected = recorded(lambda: run_peer(peer, peer.model)[0].logits.softmax(-1), ATOL)
    assert classifier.classes_.tolist() == sorted(labels.values())
    columns = sorted(labels, key=labels.get)
    assert_close(classifier.predict_proba(TEXTS), expected[:, columns], atol=ATOL)
    assert classifier.predict(TEXTS).tolist() == [labels[i] for i in expected.argmax(1)]
    assert classifier.predict([]).tolist() == []


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_a_head_for_tokens(publish, recorded, family):
    tags = dict(enumerate(["O", "B-PET", "I-PET", "B-ART", "I-ART"]))
    folder, peer = publish(f"{family}ForTokenClassification", id2label=tags)
    ids = recorded(lambda: peer.ids(TEXTS[0]).tolist())
    expected = recorded(lambda: peer.model(peer.ids(TEXTS[0])).logits[0], ATOL)
    assert_close(TokenClassifier.from_pretrained(folder).model.logits(ids), expected, atol=ATOL)


def test_a_classifiers_attention(publish):
    classifier = TextClassifier.from_pretrained(publish("BertForSequenceClassification")[0])
    words, layers = classifier.attention_weights("The cat")
    assert (words, layers[1].shape) == (["[CLS]", "the", "cat", "[SEP]"], (3, 4, 4))


@pytest.mark.parametrize("penalty", [1.0, 1.7])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "dtype": "bfloat16",
            "n_inner": 20,
            "layer_norm_epsilon": 0.1,
            "activation_function": "relu",
        },
    ],
    ids=str,
)
def test_gpt2(publish, recorded, options, penalty):
    folder, peer = publish("GPT2LMHeadModel", **options)
    generator = TextGenerator.from_pretrained(folder)

    def continuation(prompt):
        ids = peer.ids(prompt or peer.tokenizer.bos_token)
        new = peer.model.generate(
            ids, max_new_tokens=15, do_sample=False, repetition_penalty=penalty
        )
        return peer.tokenizer.decode(new[0, ids.shape[1] :], skip_special_tokens=True)

    def scores():
        ids = peer.ids("the dog ran")
        output = peer.model(ids, labels=ids)
        return ids.tolist(), output.logits.softmax(-1), output.loss.item()

    prompts = "the cat sat\non a", ""
    for prompt, expected in zip(
        prompts, recorded(lambda: [*map(continuation, prompts)]), strict=True
    ):
        found = generator.generate(prompt, 15, temperature=0, repetition_penalty=penalty)
        assert found.rstrip("\ufffd") == expected.rstrip("\ufffd")  # half a character is left out
    ids, probs, loss = recorded(scores, ATOL)
    assert_close(generator.model.predict(ids), probs, atol=ATOL)
    assert generator.loss("the dog ran", per="token") == pytest.approx(loss, rel=1e-5)


def test_gpt2_from_vocab_and_merges(publish):
    folder, _ = publish("GPT2Model")
    text = "the cat<|endoftext|> é ran"
    expected = TextGenerator.from_pretrained(folder).loss(text)
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    assert TextGenerator.from_pretrained(folder).loss(text) == expected
