"""T5 and Flan-T5."""

from typing import Any

from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.family import ACTIVATIONS, GATED_ACTIVATIONS, Family, Setting, in_blocks
from transformer.pretrained.folder import Folder

LONGEST = 1 << 16  # its positions are relative, so it has no limit of its own
FEED_FORWARDS = ACTIVATIONS | {f"gated-{name}": ours for name, ours in GATED_ACTIVATIONS.items()}
FEED_FORWARDS["gated-gelu"] = "geglu_tanh"
RELATIVE_BIAS = "block.0.layer.0.SelfAttention.relative_attention_bias"
SELF_ATTENTION = {
    "norm1": "layer.0.layer_norm",
    "attention.qkv": "layer.0.SelfAttention.q layer.0.SelfAttention.k layer.0.SelfAttention.v",
    "attention.output": "layer.0.SelfAttention.o",
}
CROSS_ATTENTION = {
    "norm2": "layer.1.layer_norm",
    "cross_attention.query": "layer.1.EncDecAttention.q",
    "cross_attention.key_value": "layer.1.EncDecAttention.k layer.1.EncDecAttention.v",
    "cross_attention.output": "layer.1.EncDecAttention.o",
}


def _feed_forward(place: int) -> dict[str, str]:
    network = f"layer.{place}.DenseReluDense"
    return {
        f"norm{place + 1}": f"layer.{place}.layer_norm",
        "feed_forward.linear1": f"{network}.wi",
        "feed_forward.linear1 gated": f"{network}.wi_0 {network}.wi_1",
        "feed_forward.linear2": f"{network}.wo",
    }


def _complete(folder: Folder, keywords: dict[str, Any]) -> None:
    """Here tie_word_embeddings says whether to scale, and the weights say whether they are tied."""
    config = folder.config
    scales = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)
    keywords["output_scale"] = keywords["d_model"] ** -0.5 if scales else 1.0
    keywords["tgt_vocab_size"] = keywords["src_vocab_size"]
    if "dense_act_fn" in config:  # which outranks feed_forward_proj
        is_gated = config.get("is_gated_act", "gated" in config.get("feed_forward_proj", ""))
        choices = GATED_ACTIVATIONS if is_gated else ACTIVATIONS
        keywords["activation"] = Setting("dense_act_fn", "relu", choices).read(folder)


T5 = Family(
    architecture="T5",
    tokenizer="T5",
    model=TransformerSeq2Seq,
    settings={
        "num_layers": Setting("num_hidden_layers num_layers", 6),
        "decoder_layers": Setting("num_decoder_layers", None),
        "d_model": Setting("hidden_size d_model", 512),
        "n_heads": Setting("num_attention_heads num_heads", 8),
        "head_size": Setting("head_dim d_kv", 64),
        "src_vocab_size": Setting("vocab_size", 32128),
        "d_ff": Setting("d_ff", 2048),
        "activation": Setting("feed_forward_proj", "relu", FEED_FORWARDS),
        "eps": Setting("layer_norm_epsilon", 1e-6),
        "relative_buckets": Setting("relative_attention_num_buckets", 32),
        "relative_reach": Setting("relative_attention_max_distance", 128),
    },
    options={
        "max_seq_len": LONGEST,
        "norm": "rms",
        "norm_first": True,
        "bias": False,
        "positions": "none",
        "attention_scale": 1.0,
        "embedding": "plain",
        "share_embeddings": True,
        "tie_embeddings": True,
        "pad_id": None,
    },
    derive=_complete,
    required={"is_encoder_decoder": True, "is_decoder": False, "is_causal": None},
    names={
        "source_embedding": "shared",
        "source_relative_positions": f"encoder.{RELATIVE_BIAS}",
        **in_blocks("encoder", "encoder.block", SELF_ATTENTION | _feed_forward(1)),
        "encoder_norm": "encoder.final_layer_norm",
        "target_relative_positions": f"decoder.{RELATIVE_BIAS}",
        **in_blocks(
            "decoder", "decoder.block", SELF_ATTENTION | CROSS_ATTENTION | _feed_forward(2)
        ),
        "decoder_norm": "decoder.final_layer_norm",
        "projection": "/lm_head",
    },
)
