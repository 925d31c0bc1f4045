"""A size that the weights cannot have is refused before it costs memory or time."""

import json

import pytest

import fwmatrix
import transformer
from transformer import Classifier, SentenceEncoder, TextClassifier, TextGenerator, Translator

LLAMA, T5 = ("LlamaForCausalLM", TextGenerator), ("T5ForConditionalGeneration", Translator)
BERT = "BertForSequenceClassification", TextClassifier
HUGE, LARGE = 10**9, 9_000_000  # the second passes alone, and not in a product
BUCKETS = {"relative_attention_num_buckets": LARGE, "relative_attention_max_distance": LARGE}
REFUSAL = "is supported|far larger model|at most|the limit is"


@pytest.mark.parametrize(
    ("kind", "task", "changes"),
    [
        (*LLAMA, {"head_dim": HUGE}),
        (*LLAMA, {"head_dim": None, "hidden_size": HUGE}),
        (*LLAMA, {"head_dim": 65_536, "num_hidden_layers": 10_000}),
        (*LLAMA, {"num_hidden_layers": HUGE}),
        (*LLAMA, {"num_attention_heads": LARGE}),
        (*LLAMA, {"intermediate_size": HUGE}),
        (*LLAMA, {"vocab_size": 10**30}),
        (*T5, {"d_kv": HUGE}),
        (*T5, {"num_decoder_layers": HUGE}),
        (*T5, BUCKETS | {"num_heads": 2000, "d_kv": 1}),
        (*BERT, {"num_labels": HUGE, "id2label": None}),
        (*BERT, {"hidden_size": LARGE}),
        (*BERT, {"max_position_embeddings": HUGE}),
        (*BERT, {"type_vocab_size": HUGE}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_in_a_configuration(publish, edit_json, kind, task, changes):
    folder, _ = publish(kind)
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ValueError, match=REFUSAL):
        task.from_pretrained(folder)


def edited(path, section, edit):
    with fwmatrix.open_matrices(path) as file:
        weights, metadata = dict(file), file.metadata
    edit(description := json.loads(metadata[section]))
    fwmatrix.save_matrices(path, weights, metadata | {section: json.dumps(description)})
    return path


def test_in_a_tokenizer(publish, tmp_path):
    folder, _ = publish("BertModel")
    encoder, path = SentenceEncoder.from_pretrained(folder), tmp_path / "file"
    described = json.loads((folder / "tokenizer.json").read_bytes())
    described["model"]["vocab"]["cat"] = HUGE
    (folder / "tokenizer.json").write_text(text := json.dumps(described))
    with pytest.raises(ValueError, match="one has the id 1,000,000,000"):
        SentenceEncoder.from_pretrained(folder)
    encoder.save(path)
    edited(path, "task", lambda task: task["fitted"]["tokenizer"].update(subwords=text))
    with pytest.raises(ValueError, match="one has the id 1,000,000,000"):
        transformer.load(path)


class Wider(Classifier):
    def __init__(self, *sizes):
        super().__init__(*sizes)


@pytest.mark.parametrize("place", [0, 1, 2, 3, 5])  # the other is a limit, which costs nothing
def test_in_a_saved_files_arguments(tmp_path, place):
    def edit(model):
        model["parts"][""]["arguments"]["args"][place] = HUGE

    Wider(1, 16, 2, 4, 5, 2).save(path := tmp_path / "file")
    with pytest.raises(ValueError, match=REFUSAL):
        transformer.load(edited(path, "model", edit))


def test_in_a_saved_files_attributes(tmp_path):
    Classifier(1, 16, 2, 4, 5, 2).save(path := tmp_path / "file")
    edited(path, "model", lambda m: m["parts"]["positions"]["attributes"].update(d_model=HUGE))
    with pytest.raises(ValueError, match="do not fit"):
        transformer.load(path).predict([[1, 2]])
