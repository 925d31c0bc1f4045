"""BERT, as in MiniLM, E5 and BGE."""

from transformer.core import Module
from transformer.layers import (
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LayerNorm,
    LearnedPositions,
    MultiHeadAttention,
)
from transformer.models import bert
from transformer.models.stack import Stack
from transformer.pretrained.config import Config
from transformer.pretrained.family import ACTIVATIONS, MOST_LAYERS, EncoderFamily, in_blocks

BLOCK = {
    "attention.qkv": "attention.self.query attention.self.key attention.self.value",
    "attention.output": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "feed_forward.linear1": "intermediate.dense",
    "feed_forward.linear2": "output.dense",
    "norm2": "output.LayerNorm",
}
NAMES = {
    "embedding": "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    **in_blocks("blocks", "encoder.layer", BLOCK),
    "pooler": "pooler.dense",
    "projection": "/classifier",
    "projection.linear1": "pooler.dense",
    "projection.linear2": "/classifier",
}


class Bert(EncoderFamily):
    architecture, tokenizer, prefix, names = "Bert", "Bert", "bert.", NAMES
    usual_vocab_size = 30522
    padding_position: int | None = None

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require(
            {"position_embedding_type": "absolute", "is_decoder": False, "is_causal": False}
        )
        self.num_layers = config.size("num_hidden_layers", 12, MOST_LAYERS)
        self.d_model = config.size("hidden_size", 768)
        self.n_heads = config.size("num_attention_heads", 12)
        self.d_ff = config.size("intermediate_size", 3072)
        self.vocab_size = config.size("vocab_size", self.usual_vocab_size)
        self.max_seq_len = self.num_positions = config.size("max_position_embeddings", 512)
        self.activation = config.choice("hidden_act", "gelu", ACTIVATIONS)
        self.eps = config.number("layer_norm_eps", 1e-12)
        self.token_types = config.size("type_vocab_size", 2)

    def encoder(self, head: bert.Head, pooler: Module | None) -> bert.Bert:
        stack = Stack(
            Embedding(self.vocab_size, self.d_model, sparse=True),
            [self.block() for _ in range(self.num_layers)],
            positions=LearnedPositions(self.d_model, self.num_positions),
            types=Embedding(self.token_types, self.d_model) if self.token_types else None,
            relative_positions=self.relative_positions(),
            embedding_norm=self.norm(),
            embedding_dropout=Dropout(0.0),
        )
        padding = self.padding_position
        return bert.Bert(stack, head, self.max_seq_len, padding_position=padding, pooler=pooler)

    def block(self) -> Module:
        attention = MultiHeadAttention(self.d_model, self.n_heads)
        network = FeedForward(self.d_model, self.d_ff, activation=self.activation)
        return EncoderBlock.from_parts(attention, network, norms=[self.norm(), self.norm()])

    def norm(self) -> Module:
        return LayerNorm(self.d_model, eps=self.eps)

    def relative_positions(self) -> Module | None:
        return None
