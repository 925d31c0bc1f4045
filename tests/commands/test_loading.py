"""What the commands take as a model."""

import json

import pytest


def rename_head(checkpoint, name):
    config = json.loads((checkpoint / "config.json").read_text())
    (checkpoint / "config.json").write_text(json.dumps(config | {"architectures": [name]}))


@pytest.mark.parametrize(
    "name",
    ["BertForMaskedLM", "BertForQuestionAnswering", "BertForMultipleChoice", "BertLMHeadModel"],
)
def test_an_encoder_under_a_head_that_we_lack_only_embeds(run, refused, published, name):
    rename_head(published("bert"), name)
    assert name in refused("predict bert rows.csv")
    assert name in refused("evaluate bert rows.csv")
    assert run("embed bert rows.csv -o vectors.npy")[0] == 0
    assert run("info bert")[0] == 0


@pytest.mark.parametrize(
    ("model", "name"), [("gpt2", "GPT2ForSequenceClassification"), ("t5", "T5ForQuestionAnswering")]
)
def test_nor_does_a_model_write_in_place_of_its_head(refused, published, model, name):
    rename_head(published(model), name)
    assert name in refused(f"predict {model} rows.csv --max-new-tokens 1")


def test_a_sentence_encoder_may_name_the_head_that_it_began_with(run, published):
    rename_head(published("mpnet"), "MPNetForMaskedLM")
    assert run("predict mpnet rows.csv --json")[1].startswith('{"vector": [')


@pytest.mark.parametrize(
    "line", ["predict llm.gguf", "chat llm.gguf", "train generate rows.csv -o new --from llm.gguf"]
)
def test_a_gguf_file_is_named(refused, folder, line):
    (folder / "llm.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(100))
    assert "is a GGUF file" in refused(line)
