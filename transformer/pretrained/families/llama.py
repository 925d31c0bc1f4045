"""Llama, as in SmolLM2 and Llama 3; Qwen2, with biases; and Qwen3, with query and key norms."""

from transformer.core import Module
from transformer.layers import (
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    MultiHeadAttention,
    RMSNorm,
)
from transformer.models.language import LanguageModel
from transformer.models.stack import Stack
from transformer.pretrained.config import Config
from transformer.pretrained.family import (
    GATED_ACTIVATIONS,
    MOST_LAYERS,
    WIDEST_HEAD,
    WriterFamily,
    in_blocks,
)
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
NAMES = {
    "embedding": "embed_tokens",
    **in_blocks("blocks", "layers", BLOCK),
    "final_norm": "norm",
    "projection": "/lm_head",
}


class Llama(WriterFamily[LanguageModel]):
    architecture, tokenizer, prefix, names = "Llama", "Llama", "model.", NAMES
    usual_vocab_size, usual_max_seq_len, usual_d_ff, usual_head_size = 32000, 2048, 11008, 0
    qk_norm = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"is_causal": True, "use_sliding_window": False})
        if any(kind != "full_attention" for kind in config.settings.get("layer_types") or []):
            raise config.unsupported(
                "layer_types", config.settings["layer_types"], "full_attention"
            )
        self.num_layers = config.size("num_hidden_layers", 32, MOST_LAYERS)
        self.d_model = config.size("hidden_size", 4096)
        self.n_heads = config.size("num_attention_heads", 32)
        self.kv_heads = config.size("num_key_value_heads", self.n_heads)
        usual = self.usual_head_size or self.d_model // self.n_heads
        self.head_size = config.size("head_dim", usual, WIDEST_HEAD)
        self.d_ff = config.size("intermediate_size", self.usual_d_ff)
        self.vocab_size = config.size("vocab_size", self.usual_vocab_size)
        self.max_seq_len = config.size("max_position_embeddings", self.usual_max_seq_len)
        self.activation = config.choice("hidden_act", "silu", GATED_ACTIVATIONS)
        self.eps = config.number("rms_norm_eps", 1e-6)
        self.frequencies, self.scale = read_rotary(config, self.head_size, self.max_seq_len)
        self.mlp_bias = config.flag("mlp_bias", False)
        self.qkv_bias = self.output_bias = config.flag("attention_bias", False)
        self.ties_embeddings = config.flag("tie_word_embeddings", False)

    def build(self, is_tied: bool) -> LanguageModel:
        embedding = Embedding(self.vocab_size, self.d_model)
        blocks = [self.block() for _ in range(self.num_layers)]
        stack = Stack(embedding, blocks, embedding_dropout=Dropout(0.0), final_norm=self.norm())
        return LanguageModel.from_parts(
            stack, self.projection(embedding, is_tied), self.max_seq_len
        )

    def block(self) -> Module:
        attention = MultiHeadAttention(
            self.d_model, self.n_heads, causal=True, kv_heads=self.kv_heads,
            head_size=self.head_size, scale=self.scale, rotary=True,
            rotary_frequencies=self.frequencies, qk_norm=self.qk_norm, eps=self.eps,
            bias=self.output_bias, qkv_bias=self.qkv_bias,
        )  # fmt: skip
        network = FeedForward(
            self.d_model, self.d_ff, activation=self.activation, bias=self.mlp_bias
        )
        norms = self.norm(), self.norm()
        return EncoderBlock.from_parts(attention, network, norms=norms, norm_first=True)

    def norm(self) -> Module:
        return RMSNorm(self.d_model, eps=self.eps)


class Qwen2(Llama):
    architecture, tokenizer = "Qwen2", "Qwen2"
    usual_vocab_size, usual_max_seq_len, usual_d_ff = 151936, 32768, 22016

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.qkv_bias, self.output_bias, self.mlp_bias = True, False, False


class Qwen3(Qwen2):
    architecture, usual_head_size, qk_norm = "Qwen3", 128, True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.qkv_bias = self.output_bias = config.flag("attention_bias", False)
