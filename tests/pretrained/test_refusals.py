"""A checkpoint that cannot be run as published gives an error that says why."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from transformer import SentenceEncoder, TextClassifier, TextGenerator


@pytest.mark.parametrize(
    ("kind", "task", "changes"),
    [
        ("BertModel", SentenceEncoder, {"model_type": "roberta"}),
        ("BertModel", TextGenerator, {"model_type": "bert"}),
        ("BertModel", SentenceEncoder, {"hidden_act": "mish"}),
        ("BertModel", SentenceEncoder, {"position_embedding_type": "relative_key"}),
        ("BertModel", SentenceEncoder, {"is_decoder": True}),
        ("BertModel", SentenceEncoder, {"hidden_size": "24"}),
        ("BertModel", SentenceEncoder, {"quantization_config": {"bits": 4}}),
        (
            "BertForSequenceClassification",
            TextClassifier,
            {"problem_type": "multi_label_classification"},
        ),
        ("GPT2Model", TextGenerator, {"scale_attn_by_inverse_layer_idx": True}),
        ("GPT2Model", TextGenerator, {"tie_word_embeddings": False}),
    ],
    ids=str,
)
def test_an_unsupported_setting_is_named(publish, edit_json, kind, task, changes):
    folder, _ = publish(kind)
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ValueError, match=f"{next(iter(changes))} = .*only .* is supported"):
        task.from_pretrained(folder)


def test_no_weight_is_left_unset(publish):
    folder, _ = publish("BertForSequenceClassification", num_hidden_layers=1)
    path = folder / "model.safetensors"
    weights = load_file(path)
    for name in weights:
        save_file({other: w for other, w in weights.items() if other != name}, path)
        with pytest.raises(ValueError, match=f"has no weight {name.removeprefix('bert.')}"):
            TextClassifier.from_pretrained(folder)
        save_file(weights | {name: np.zeros((3, 5), "float32")}, path)
        with pytest.raises(ValueError, match=rf"{name} has shape \(3, 5\)"):
            TextClassifier.from_pretrained(folder)


def pickled_only(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def dense_module(folder):
    modules = [
        {"type": f"sentence_transformers.models.{n}"} for n in ("Transformer", "Pooling", "Dense")
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pickled_only, "Pickled weights.*never read"),
        (dense_module, "Dense"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is not valid JSON"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "needs tokenizer.json"),
        (lambda folder: (folder / "tokenizer.json").write_text("[]"), "tokenizer cannot be read"),
        (lambda folder: os.truncate(folder / "model.safetensors", 9000), "cut off"),
        (lambda folder: folder.rename(folder.parent / "moved"), "there is no folder"),
    ],
)
def test_a_damaged_folder(publish, damage, message):
    folder, _ = publish("BertModel")
    damage(folder)
    with pytest.raises((OSError, ValueError), match=message):
        SentenceEncoder.from_pretrained(folder)


def test_no_network(tmp_path):
    with socket.socket() as deaf:  # ours, and never listening
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        code = "import transformer; transformer.SentenceEncoder.from_pretrained('some/model')"
        environment = os.environ | hub | {"HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
        run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"OSError: cannot download some/model" in run.stderr
