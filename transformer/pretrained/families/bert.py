"""BERT, as in MiniLM, E5 and BGE."""

from transformer.models.bert import Bert
from transformer.pretrained.family import ACTIVATIONS, Family, Setting, in_blocks

BLOCK = {
    "attention.qkv": "attention.self.query attention.self.key attention.self.value",
    "attention.output": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "feed_forward.linear1": "intermediate.dense",
    "feed_forward.linear2": "output.dense",
    "norm2": "output.LayerNorm",
}
BERT = Family(
    architecture="Bert",
    tokenizer="Bert",
    model=Bert,
    settings={
        "num_layers": Setting("num_hidden_layers", 12),
        "d_model": Setting("hidden_size", 768),
        "n_heads": Setting("num_attention_heads", 12),
        "vocab_size": Setting("vocab_size", 30522),
        "max_seq_len": Setting("max_position_embeddings", 512),
        "d_ff": Setting("intermediate_size", 3072),
        "activation": Setting("hidden_act", "gelu", ACTIVATIONS),
        "eps": Setting("layer_norm_eps", 1e-12),
        "token_types": Setting("type_vocab_size", 2),
    },
    required={"position_embedding_type": "absolute", "is_decoder": False, "is_causal": False},
    prefix="bert.",
    names={
        "embedding": "embeddings.word_embeddings",
        "positions": "embeddings.position_embeddings",
        "types": "embeddings.token_type_embeddings",
        "embedding_norm": "embeddings.LayerNorm",
        **in_blocks("blocks", "encoder.layer", BLOCK),
        "pooler": "pooler.dense",
        "projection": "/classifier",
        "projection.linear1": "pooler.dense",
        "projection.linear2": "/classifier",
    },
)
