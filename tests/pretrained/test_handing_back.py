"""`save_pretrained` writes the tensors that `transformers` wrote, under the same names."""

import json

import numpy as np
import pytest
from checkpoints import layout_of, published_layout
from safetensors.numpy import load_file

from transformer import (
    CrossEncoder,
    SentenceEncoder,
    TextClassifier,
    TextGenerator,
    TokenClassifier,
    Translator,
)

ENCODERS = ["Bert", "DistilBert", "Roberta", "XLMRoberta", "MPNet"]
TAGS = dict(enumerate(["O", "B-PET", "I-PET", "B-ART", "I-ART"]))
HEADS = [
    ("Model", SentenceEncoder, {}),
    ("ForSequenceClassification", TextClassifier, {"num_labels": 3}),
    ("ForSequenceClassification", CrossEncoder, {"num_labels": 1}),
    ("ForTokenClassification", TokenClassifier, {"id2label": TAGS}),
]
GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
BIASED = {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "rms_norm_eps": 0.1}


@pytest.mark.parametrize(
    ("kind", "task", "options"),
    [
        *((family + head, task, options) for family in ENCODERS for head, task, options in HEADS),
        ("GPT2LMHeadModel", TextGenerator, {}),
        ("LlamaForCausalLM", TextGenerator, {}),
        ("LlamaForCausalLM", TextGenerator, BIASED),
        ("LlamaForCausalLM", TextGenerator, {"tie_word_embeddings": True, "head_dim": 8}),
        ("Qwen2ForCausalLM", TextGenerator, {}),
        ("Qwen2ForCausalLM", TextGenerator, {"tie_word_embeddings": True, "vocab_size": 320}),
        ("Qwen3ForCausalLM", TextGenerator, {"head_dim": 6, "attention_bias": True}),
        ("T5ForConditionalGeneration", Translator, {}),
        ("T5ForConditionalGeneration", Translator, GATED),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_the_same_tensors_and_settings(publish, tmp_path, kind, task, options):
    folder, _ = publish(kind, **options)
    task.from_pretrained(folder).save_pretrained(out := tmp_path / "out")
    ours, theirs = (load_file(each / "model.safetensors") for each in (out, folder))
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        np.testing.assert_array_equal(ours[name], tensor, err_msg=name, strict=True)
    ours, theirs = (json.loads((each / "config.json").read_bytes()) for each in (out, folder))
    if "id2label" in options:  # transformers leaves the inverse unset, and we write it
        theirs["label2id"] = {tag: i for i, tag in TAGS.items()}
    assert {key: ours[key] for key in theirs} == theirs


@pytest.mark.parametrize(
    ("head", "task", "targets", "options"),
    [
        ("ForSequenceClassification", TextClassifier, ["x", "y", "z"], {"num_labels": 3}),
        (
            "ForTokenClassification",
            TokenClassifier,
            [[(0, 3, "PET")], [(0, 4, "ART")], []],
            {"id2label": TAGS},
        ),
    ],
    ids=["texts", "tokens"],
)
@pytest.mark.parametrize("family", ENCODERS)
def test_a_new_head_has_their_names(publish, tmp_path, family, head, task, targets, options):
    own = {"pooling": "first"} if task is TextClassifier else {}
    tuned = task.from_pretrained(publish(f"{family}Model")[0], seed=0, verbose=False, **own)
    tuned.fit(["cat", "film", "the"], targets, epochs=1).save_pretrained(tmp_path / "out")
    ours, theirs = layout_of(tmp_path / "out"), published_layout(family + head, **options)
    assert ours["model.safetensors"] == theirs["model.safetensors"]
    assert ours["config.json"]["architectures"] == [family + head]
