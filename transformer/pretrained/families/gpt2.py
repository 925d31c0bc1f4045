"""GPT-2."""

from transformer.models.language import LanguageModel
from transformer.pretrained.family import ACTIVATIONS, Family, Setting, in_blocks

BLOCK = {
    "norm1": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.output": "attn.c_proj",
    "norm2": "ln_2",
    "feed_forward.linear1": "mlp.c_fc",
    "feed_forward.linear2": "mlp.c_proj",
}
GPT2 = Family(
    architecture="GPT2",
    tokenizer="GPT2",
    model=LanguageModel,
    settings={
        "num_layers": Setting("num_hidden_layers n_layer", 12),
        "d_model": Setting("hidden_size n_embd", 768),
        "n_heads": Setting("num_attention_heads n_head", 12),
        "vocab_size": Setting("vocab_size", 50257),
        "max_seq_len": Setting("max_position_embeddings n_positions", 1024),
        "d_ff": Setting("n_inner", None),
        "activation": Setting("activation_function", "gelu_new", ACTIVATIONS),
        "eps": Setting("layer_norm_epsilon", 1e-5),
        "tie_embeddings": Setting("tie_word_embeddings", True),
    },
    options={"norm_first": True, "embedding": "plain", "projection_bias": False},
    required={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "is_causal": True,
    },
    prefix="transformer.",
    names={
        "embedding": "wte",
        "positions": "wpe",
        **in_blocks("blocks", "h", BLOCK),
        "final_norm": "ln_f",
        "projection": "/lm_head",
    },
    linear_is_transposed=False,
)
