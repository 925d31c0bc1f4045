"""DistilBERT: BERT with other names, and no token types."""

from transformer.pretrained.config import Config
from transformer.pretrained.family import ACTIVATIONS, MOST_LAYERS, in_blocks

from .bert import Bert

BLOCK = {
    "attention.qkv": "attention.q_lin attention.k_lin attention.v_lin",
    "attention.output": "attention.out_lin",
    "norm1": "sa_layer_norm",
    "feed_forward.linear1": "ffn.lin1",
    "feed_forward.linear2": "ffn.lin2",
    "norm2": "output_layer_norm",
}
NAMES = {
    "embedding": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    **in_blocks("blocks", "transformer.layer", BLOCK),
    "projection": "/classifier",
    "projection.linear1": "/pre_classifier",
    "projection.linear2": "/classifier",
}


class DistilBert(Bert):
    architecture, tokenizer, prefix, names = "DistilBert", "DistilBert", "distilbert.", NAMES
    head_activation = "relu"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.num_layers = config.size("num_hidden_layers n_layers", 6, MOST_LAYERS)
        self.d_model = config.size("hidden_size dim", 768)
        self.n_heads = config.size("num_attention_heads n_heads", 12)
        self.d_ff = config.size("hidden_dim", 3072)
        self.activation = config.choice("activation", "gelu", ACTIVATIONS)
        self.eps, self.token_types = 1e-12, 0
