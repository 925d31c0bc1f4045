"""GPT-2."""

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
from transformer.models.language import LanguageModel
from transformer.models.stack import Stack
from transformer.pretrained.config import Config
from transformer.pretrained.family import ACTIVATIONS, MOST_LAYERS, WriterFamily, in_blocks

BLOCK = {
    "norm1": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.output": "attn.c_proj",
    "norm2": "ln_2",
    "feed_forward.linear1": "mlp.c_fc",
    "feed_forward.linear2": "mlp.c_proj",
}
NAMES = {
    "embedding": "wte",
    "positions": "wpe",
    **in_blocks("blocks", "h", BLOCK),
    "final_norm": "ln_f",
    "projection": "/lm_head",
}


class GPT2(WriterFamily[LanguageModel]):
    architecture, tokenizer, prefix, names = "GPT2", "GPT2", "transformer.", NAMES
    head_class, linear_is_transposed, usual_end_id = "LMHeadModel", False, 50256

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False})
        config.require({"is_causal": True})
        self.num_layers = config.size("num_hidden_layers n_layer", 12, MOST_LAYERS)
        self.d_model = config.size("hidden_size n_embd", 768)
        self.n_heads = config.size("num_attention_heads n_head", 12)
        self.d_ff = config.size("n_inner", 4 * self.d_model)
        self.vocab_size = config.size("vocab_size", 50257)
        self.max_seq_len = config.size("max_position_embeddings n_positions", 1024)
        self.activation = config.choice("activation_function", "gelu_new", ACTIVATIONS)
        self.eps = config.number("layer_norm_epsilon", 1e-5)
        self.ties_embeddings = config.flag("tie_word_embeddings", True)

    def build(self, is_tied: bool) -> LanguageModel:
        embedding = Embedding(self.vocab_size, self.d_model)
        stack = Stack(
            embedding,
            [self.block() for _ in range(self.num_layers)],
            positions=LearnedPositions(self.d_model, self.max_seq_len),
            embedding_dropout=Dropout(0.0),
            final_norm=self.norm(),
        )
        return LanguageModel.from_parts(
            stack, self.projection(embedding, is_tied), self.max_seq_len
        )

    def block(self) -> Module:
        attention = MultiHeadAttention(self.d_model, self.n_heads, causal=True)
        network = FeedForward(self.d_model, self.d_ff, activation=self.activation)
        norms = self.norm(), self.norm()
        return EncoderBlock.from_parts(attention, network, norms=norms, norm_first=True)

    def norm(self) -> Module:
        return LayerNorm(self.d_model, eps=self.eps)
