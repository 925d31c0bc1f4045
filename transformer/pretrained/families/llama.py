"""Llama, as in SmolLM2 and Llama 3; Qwen2, with biases; and Qwen3, with query and key norms."""

from dataclasses import replace
from typing import Any

from transformer.models.language import LanguageModel
from transformer.pretrained.family import GATED_ACTIVATIONS, Family, Setting, in_blocks
from transformer.pretrained.folder import Folder
from transformer.pretrained.rotary import read_rotary

BLOCK = {
    "norm1": "input_layernorm",
    "attention.qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attention.query_norm": "self_attn.q_norm",
    "attention.key_norm": "self_attn.k_norm",
    "attention.output": "self_attn.o_proj",
    "norm2": "post_attention_layernorm",
    "feed_forward.linear1": "mlp.gate_proj mlp.up_proj",
    "feed_forward.linear2": "mlp.down_proj",
}


def _attention(folder: Folder, keywords: dict[str, Any]) -> None:
    kinds = folder.config.get("layer_types") or []
    if any(kind != "full_attention" for kind in kinds):
        raise folder.unsupported("layer_types", kinds, "full_attention")
    head_size = keywords["head_size"] or keywords["d_model"] // keywords["n_heads"]
    keywords |= read_rotary(folder, head_size, keywords["max_seq_len"])


LLAMA = Family(
    architecture="Llama",
    tokenizer="Llama",
    model=LanguageModel,
    settings={
        "num_layers": Setting("num_hidden_layers", 32),
        "d_model": Setting("hidden_size", 4096),
        "n_heads": Setting("num_attention_heads", 32),
        "kv_heads": Setting("num_key_value_heads", None),
        "head_size": Setting("head_dim", None),
        "vocab_size": Setting("vocab_size", 32000),
        "max_seq_len": Setting("max_position_embeddings", 2048),
        "d_ff": Setting("intermediate_size", 11008),
        "activation": Setting("hidden_act", "silu", GATED_ACTIVATIONS),
        "eps": Setting("rms_norm_eps", 1e-6),
        "bias": Setting("mlp_bias", False),
        "attention_bias": Setting("attention_bias", False),
        "tie_embeddings": Setting("tie_word_embeddings", False),
    },
    options={
        "norm": "rms",
        "norm_first": True,
        "positions": "rotary",
        "embedding": "plain",
        "projection_bias": False,
    },
    derive=_attention,
    required={"is_causal": True, "use_sliding_window": False},
    prefix="model.",
    names={
        "embedding": "embed_tokens",
        **in_blocks("blocks", "layers", BLOCK),
        "final_norm": "norm",
        "projection": "/lm_head",
    },
)
QWEN2 = replace(
    LLAMA,
    architecture="Qwen2",
    tokenizer="Qwen2",
    settings=LLAMA.settings
    | {
        "vocab_size": Setting("vocab_size", 151936),
        "max_seq_len": Setting("max_position_embeddings", 32768),
        "d_ff": Setting("intermediate_size", 22016),
    },
    options=LLAMA.options | {"bias": False, "attention_bias": False, "qkv_bias": True},
)
QWEN3 = replace(
    QWEN2,
    architecture="Qwen3",
    settings=QWEN2.settings | {"head_size": Setting("head_dim", 128)},
    options=LLAMA.options | {"bias": False, "qk_norm": True},
)
