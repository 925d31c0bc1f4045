"""DistilBERT: BERT with other names, and no token types."""

from transformer.models.bert import Bert
from transformer.pretrained.family import ACTIVATIONS, Family, Setting, in_blocks

BLOCK = {
    "attention.qkv": "attention.q_lin attention.k_lin attention.v_lin",
    "attention.output": "attention.out_lin",
    "norm1": "sa_layer_norm",
    "feed_forward.linear1": "ffn.lin1",
    "feed_forward.linear2": "ffn.lin2",
    "norm2": "output_layer_norm",
}
DISTILBERT = Family(
    architecture="DistilBert",
    tokenizer="DistilBert",
    model=Bert,
    settings={
        "num_layers": Setting("num_hidden_layers n_layers", 6),
        "d_model": Setting("hidden_size dim", 768),
        "n_heads": Setting("num_attention_heads n_heads", 12),
        "vocab_size": Setting("vocab_size", 30522),
        "max_seq_len": Setting("max_position_embeddings", 512),
        "d_ff": Setting("hidden_dim", 3072),
        "activation": Setting("activation", "gelu", ACTIVATIONS),
    },
    options={"eps": 1e-12},
    required={"is_causal": False},
    prefix="distilbert.",
    names={
        "embedding": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        **in_blocks("blocks", "transformer.layer", BLOCK),
        "projection": "/classifier",
        "projection.linear1": "/pre_classifier",
        "projection.linear2": "/classifier",
    },
    head_activation="relu",
)
