"""A checkpoint that cannot be run as published gives an error that says why."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from transformer import SentenceEncoder, TextClassifier, TextGenerator, Translator


@pytest.mark.parametrize(
    ("kind", "task", "changes"),
    [
        ("BertModel", SentenceEncoder, {"model_type": "deberta-v2"}),
        ("BertModel", TextGenerator, {"model_type": "bert"}),
        ("BertModel", SentenceEncoder, {"hidden_act": "mish"}),
        ("BertModel", SentenceEncoder, {"position_embedding_type": "relative_key"}),
        ("BertModel", SentenceEncoder, {"is_decoder": True}),
        ("BertModel", SentenceEncoder, {"hidden_size": "24"}),
        ("BertModel", SentenceEncoder, {"quantization_config": {"bits": 4}}),
        ("BertModel", SentenceEncoder, {"auto_map": {"AutoModel": "theirs.Model"}}),
        ("BertModel", SentenceEncoder, {"is_causal": True}),
        ("GPT2Model", TextGenerator, {"scale_attn_by_inverse_layer_idx": True}),
        ("GPT2Model", TextGenerator, {"is_causal": False}),
        ("LlamaForCausalLM", TextGenerator, {"hidden_act": "mish"}),
        ("LlamaForCausalLM", Translator, {"model_type": "llama"}),
        ("LlamaForCausalLM", TextGenerator, {"use_sliding_window": True}),
        ("LlamaForCausalLM", TextGenerator, {"per_layer_config": {"0": {"hidden_act": "relu"}}}),
        ("MistralForCausalLM", TextGenerator, {"sliding_window": 0}),
        ("MistralForCausalLM", TextGenerator, {"layer_types": ["full_attention"]}),
        ("MistralForCausalLM", TextGenerator, {"attention_bias": True}),
        ("Phi3ForCausalLM", TextGenerator, {"auto_map": {"AutoModel": "theirs.Model"}}),
        ("SmolLM3ForCausalLM", TextGenerator, {"no_rope_layers": [1, 2]}),
        ("Gemma3ForCausalLM", TextGenerator, {"final_logit_softcapping": 30.0}),
        ("Gemma3ForCausalLM", TextGenerator, {"use_bidirectional_attention": True}),
        ("Gemma3ForCausalLM", SentenceEncoder, {"attn_logit_softcapping": 50.0}),
        ("Gemma3ForCausalLM", TextGenerator, {"rope_parameters": {"rope_theta": 5.0}}),
        ("ModernBertModel", SentenceEncoder, {"classifier_pooling": "max"}),
        ("ModernBertModel", SentenceEncoder, {"layer_types": ["chunked_attention"] * 4}),
        ("BartForConditionalGeneration", Translator, {"tie_word_embeddings": False}),
        ("BartForConditionalGeneration", Translator, {"normalize_before": True}),
        ("BartForConditionalGeneration", TextClassifier, {"decoder_start_token_id": 9999}),
        ("BartForConditionalGeneration", TextClassifier, {"eos_token_id": 5}),
        ("Qwen3ForCausalLM", TextGenerator, {"layer_types": ["sliding_attention"] * 2}),
        ("T5ForConditionalGeneration", Translator, {"is_encoder_decoder": False}),
    ],
    ids=str,
)
def test_an_unsupported_setting_is_named(publish, edit_json, kind, task, changes):
    folder, _ = publish(kind)
    edit_json(folder / "config.json", **changes)
    (folder / "model.safetensors").unlink()  # so it is refused before the weights are needed
    with pytest.raises(ValueError, match=f"{next(iter(changes))} = .*only .* is supported"):
        task.from_pretrained(folder)


@pytest.mark.parametrize(
    ("file", "changes", "named"),
    [
        ("config", {"rope_parameters": {"rope_type": "proportional"}}, "rope_type"),
        ("config", {"rope_parameters": {"rope_type": "longrope"}}, "short_factor"),
        ("config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("generation_config", {"no_repeat_ngram_size": 3}, "no_repeat_ngram_size"),
        ("generation_config", {"forced_bos_token_id": 0}, "forced_bos_token_id"),
        ("generation_config", {"num_beams": 4}, "num_beams"),
        ("tokenizer_config", {"tokenizer_class": "XLNetTokenizer"}, "tokenizer_class"),
        ("tokenizer_config", {"split_special_tokens": True}, "split_special_tokens"),
    ],
    ids=str,
)
def test_so_is_one_in_another_file(publish, edit_json, file, changes, named):
    folder, _ = publish("LlamaForCausalLM")
    edit_json(folder / f"{file}.json", **changes)
    (folder / "model.safetensors").unlink()
    with pytest.raises(ValueError, match=f"{named} = .*only .* is supported"):
        TextGenerator.from_pretrained(folder)


def test_a_head_for_another_task_is_named(publish):
    with pytest.raises(ValueError, match=r"num_labels = 1.*CrossEncoder"):
        TextClassifier.from_pretrained(publish("BertForSequenceClassification", num_labels=1)[0])
    classifier = TextClassifier.from_pretrained(publish("BertForTokenClassification")[0])
    with pytest.raises(ValueError, match=r"BertForTokenClassification.*use TokenClassifier"):
        classifier.predict(["the cat"])


def test_layers_that_the_configuration_leaves_out_give_a_warning(publish, edit_json):
    folder, _ = publish("BertModel")
    edit_json(folder / "config.json", num_hidden_layers=1)
    with pytest.warns(UserWarning, match="more layers than the 1"):
        SentenceEncoder.from_pretrained(folder)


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


def with_modules(*kinds):
    names = ["sentence_transformers.models.Transformer", *kinds]
    return lambda folder: (folder / "modules.json").write_text(
        json.dumps([{"type": n} for n in names])
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (pickled_only, "Pickled weights.*never read"),
        (with_modules("sentence_transformers.models.CNN"), "modules = .*CNN"),
        (with_modules("someones.Pooling"), "type = 'someones.Pooling'"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "beside a model"),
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
    assert b"ConnectionError: cannot download some/model" in run.stderr
