"""Llama, as in SmolLM2 and Llama 3. Most later decoders differ from it in a few settings."""

from typing import ClassVar

from transformer.core import Json, Module
from transformer.layers import (
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    MultiHeadAttention,
    RMSNorm,
)
from transformer.models.bert import Bert, Head
from transformer.models.language import LanguageModel
from transformer.models.stack import Stack
from transformer.pretrained.config import Config
from transformer.pretrained.family import (
    GATED_ACTIVATIONS,
    MOST_LAYERS,
    WIDEST_HEAD,
    EncoderFamily,
    WriterFamily,
    in_blocks,
    layer_windows,
)
from transformer.pretrained.rotary import Rotary, read_rotary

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
NAMES = {
    "embedding": "embed_tokens",
    **in_blocks("blocks", "layers", BLOCK),
    "final_norm": "norm",
    "projection": "/lm_head",
}


class Llama(EncoderFamily, WriterFamily[LanguageModel]):
    """Without its head it is a sentence encoder, in which only the last token has seen them all."""

    architecture, tokenizer, prefix, names = "Llama", "Llama", "model.", NAMES
    heads, sentence_pooling = (), "last"
    defaults: ClassVar[Json] = {}  # of the settings that config.json leaves out, if not Llama's
    activation_setting = "hidden_act"
    causal, qk_norm, embedding_scale = True, False, 1.0
    scale: float | None = None

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.read(Config(config.owner, self.defaults | config.settings))

    def read(self, config: Config) -> None:
        config.require({"is_causal": True})
        self.num_layers = config.size("num_hidden_layers", 32, MOST_LAYERS)
        self.d_model = config.size("hidden_size", 4096)
        self.n_heads = config.size("num_attention_heads", 32)
        self.kv_heads = config.size("num_key_value_heads", self.n_heads)
        self.head_size = config.size("head_dim", self.d_model // self.n_heads, WIDEST_HEAD)
        self.d_ff = config.size("intermediate_size", 11008)
        self.vocab_size = config.size("vocab_size", 32000)
        self.activation = config.choice(self.activation_setting, "silu", GATED_ACTIVATIONS)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.mlp_bias = config.flag("mlp_bias", False)
        self.qkv_bias = self.output_bias = config.flag("attention_bias", False)
        self.ties_embeddings = config.flag("tie_word_embeddings", False)
        self.windows = self.read_windows(config)
        self.rotaries = self.read_rotaries(config, config.size("max_position_embeddings", 2048))
        self.max_seq_len = max(rotary.context for rotary in self.rotaries)

    def read_windows(self, config: Config) -> list[int | None]:
        """Each layer's."""
        config.require({"use_sliding_window": False})
        return layer_windows(config, None, [False] * self.num_layers)

    def read_rotaries(self, config: Config, context: int) -> list[Rotary]:
        """Each layer's."""
        return [read_rotary(config, self.head_size, context)] * self.num_layers

    def build(self, is_tied: bool) -> LanguageModel:
        table = Embedding(self.vocab_size, self.d_model, scale=self.embedding_scale)
        projection = self.projection(table, is_tied)
        return LanguageModel.from_parts(self.stack(table), projection, self.max_seq_len)

    def encoder(self, head: Head, pooler: Module | None) -> Bert:
        table = Embedding(self.vocab_size, self.d_model, scale=self.embedding_scale, sparse=True)
        return Bert(self.stack(table), head, self.max_seq_len)

    def stack(self, table: Embedding) -> Stack:
        blocks = list(map(self.block, range(self.num_layers)))
        return Stack(table, blocks, embedding_dropout=Dropout(0.0), final_norm=self.norm())

    def block(self, layer: int) -> Module:
        norms = self.norm(), self.norm()
        return EncoderBlock.from_parts(
            self.attention(layer), self.network(), norms=norms, norm_first=True
        )

    def attention(self, layer: int) -> Module:
        return MultiHeadAttention(
            self.d_model, self.n_heads, self.causal, kv_heads=self.kv_heads,
            head_size=self.head_size, scale=self.scale, window=self.windows[layer],
            qk_norm=self.qk_norm, eps=self.eps, bias=self.output_bias, qkv_bias=self.qkv_bias,
            **self.rotaries[layer].options,
        )  # fmt: skip

    def network(self) -> Module:
        return FeedForward(self.d_model, self.d_ff, activation=self.activation, bias=self.mlp_bias)

    def norm(self) -> Module:
        return RMSNorm(self.d_model, eps=self.eps)
