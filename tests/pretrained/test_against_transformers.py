import json

import numpy as np
import pytest

from fwmatrix.testing import assert_close
from transformer import SentenceEncoder, TextClassifier, TextGenerator

TEXTS = ["The Cat sat.", "", "a good, good film! " * 3, "Café 猫 [SEP] <pad> dogs"]
ATOL = 2e-5  # two layers of float32, on values of about 1


@pytest.fixture
def run_peer(hf):
    def run(folder, model, texts=TEXTS, **options):
        inputs = hf.AutoTokenizer.from_pretrained(folder)(
            texts, padding=True, return_tensors="pt", **options
        )
        mask = inputs["attention_mask"]
        return model(inputs["input_ids"], attention_mask=mask), mask[..., None]

    return run


@pytest.fixture
def check_embeddings(run_peer):
    def check(folder, model, encoder=None, **options):
        output, mask = run_peer(folder, model.base_model, **options)
        expected = (output.last_hidden_state * mask).sum(1) / mask.sum(1)
        encoder = encoder or SentenceEncoder.from_pretrained(folder)
        assert_close(encoder.encode(TEXTS), expected.numpy(), atol=ATOL)

    return check


@pytest.mark.parametrize(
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
def test_a_plain_encoder_gets_the_mean(publish, check_embeddings, reopen, kind, options):
    folder, model = publish(kind, max_position_embeddings=64, **options)
    check_embeddings(folder, model)
    encoder = SentenceEncoder.from_pretrained(folder)
    check_embeddings(*reopen(encoder, "AutoModel"), encoder)


def test_the_configurations_casing_outranks_the_tokenizers(publish, check_embeddings, edit_json):
    folder, model = publish("BertModel")
    before = SentenceEncoder.from_pretrained(folder).encode(TEXTS)
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    check_embeddings(folder, model)
    assert SentenceEncoder.from_pretrained(folder).encode(TEXTS) != before


@pytest.mark.parametrize("lower_case", [True, False])
def test_older_files_and_names(publish, check_embeddings, lower_case):
    from safetensors.numpy import load_file, save_file

    folder, model = publish("BertForMaskedLM", lower_case=lower_case)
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
    check_embeddings(folder, model)


def test_a_long_text_is_cut_with_one_warning_and_keeps_its_special_tokens(
    publish, check_embeddings
):
    folder, model = publish("BertModel")
    encoder = SentenceEncoder.from_pretrained(folder, max_seq_len=5)
    with pytest.warns(UserWarning, match="3 of the 4 texts were cut to 5 tokens") as caught:
        check_embeddings(folder, model, encoder, truncation=True, max_length=5)
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="cut to 32 tokens"):
        SentenceEncoder.from_pretrained(folder, max_seq_len=99).encode(["cat " * 99])


@pytest.mark.filterwarnings("ignore:.*were cut")
@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "mean_sqrt_len_tokens", "lasttoken"])
def test_a_sentence_models_pooling_normalisation_and_limit(publish, tmp_path, pooling):
    st = pytest.importorskip("sentence_transformers")
    parts = st.sentence_transformer.modules
    modules = [
        parts.Transformer(str(publish("BertModel")[0]), max_seq_length=9),
        parts.Pooling(24, pooling),
    ]
    peer = st.SentenceTransformer(
        modules=modules + [parts.Normalize()] * (pooling in ("mean", "cls"))
    )
    peer.save(str(tmp_path / "sentences"), create_model_card=False)
    found = SentenceEncoder.from_pretrained(tmp_path / "sentences").encode(TEXTS)
    assert_close(found, peer.encode(TEXTS), atol=ATOL)


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"])
def test_a_classifier_and_its_labels(publish, run_peer, family):
    labels = {i: f"label {11 - i}" for i in range(11)}  # as text, the id 10 sorts before 2
    folder, model = publish(
        f"{family}ForSequenceClassification", id2label=labels, max_position_embeddings=64
    )
    classifier = TextClassifier.from_pretrained(folder)
    expected = run_peer(folder, model)[0].logits.softmax(-1).numpy()
    assert_close(classifier.predict_proba(TEXTS), expected, atol=ATOL)
    assert classifier.predict(TEXTS).tolist() == [labels[i] for i in expected.argmax(1)]
    assert classifier.predict([]).tolist() == []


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
def test_gpt2(publish, hf, options, penalty):
    folder, model = publish("GPT2LMHeadModel", **options)
    tokenizer, generator = (
        hf.AutoTokenizer.from_pretrained(folder),
        TextGenerator.from_pretrained(folder),
    )
    for prompt in ("the cat sat\non a", ""):
        ids = tokenizer(prompt or tokenizer.bos_token, return_tensors="pt")["input_ids"]
        new = model.generate(ids, max_new_tokens=15, do_sample=False, repetition_penalty=penalty)
        expected = tokenizer.decode(new[0, ids.shape[1] :], skip_special_tokens=True)
        found = generator.generate(prompt, 15, temperature=0, repetition_penalty=penalty)
        assert found.rstrip("\ufffd") == expected.rstrip("\ufffd")  # half a character is left out
    ids = tokenizer("the dog ran", return_tensors="pt")["input_ids"]
    peer = model(ids, labels=ids)
    assert_close(generator.model.predict(ids.tolist()), peer.logits.softmax(-1).numpy(), atol=ATOL)
    assert generator.loss("the dog ran", per="token") == pytest.approx(peer.loss.item(), rel=1e-5)


def test_gpt2_from_vocab_and_merges(publish):
    folder, _ = publish("GPT2Model")
    text = "the cat<|endoftext|> é ran"
    expected = TextGenerator.from_pretrained(folder).loss(text)
    pytest.importorskip("tokenizers").Tokenizer.from_file(
        str(folder / "tokenizer.json")
    ).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    assert TextGenerator.from_pretrained(folder).loss(text) == expected
