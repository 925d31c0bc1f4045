"""ModernBERT: a rotary, pre-norm encoder, in which two layers of three see only nearby tokens."""

from fwmatrix import Matrix
from transformer.core import Module, Seed
from transformer.layers import (
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LayerNorm,
    Linear,
    MultiHeadAttention,
    Pooling,
)
from transformer.models.bert import Bert, Head
from transformer.models.sequential import Sequential
from transformer.models.stack import Stack
from transformer.pretrained.config import Config
from transformer.pretrained.family import (
    ACTIVATIONS,
    AS_IN_FILE,
    GATED_ACTIVATIONS,
    MOST_LAYERS,
    TOKENS,
    WIDEST_HEAD,
    EncoderFamily,
    in_blocks,
    layer_windows,
)
from transformer.pretrained.rotary import of_layer_type, read_rotary

BLOCK = {
    "norm1": "attn_norm",
    "attention.qkv": "attn.Wqkv",
    "attention.output": "attn.Wo",
    "norm2": "mlp_norm",
    "feed_forward.linear1": "mlp.Wi",
    "feed_forward.linear2": "mlp.Wo",
}
NAMES = {
    "embedding": "embeddings.tok_embeddings",
    "embedding_norm": "embeddings.norm",
    **in_blocks("blocks", "layers", BLOCK),
    "final_norm": "final_norm",
    "projection.layers.0": "/head.dense",
    "projection.layers.2": "/head.norm",
    "projection.layers.3": "/classifier",
}
POOLINGS = {"cls": "first", "mean": "mean"}


class ModernBert(EncoderFamily):
    architecture, tokenizer, prefix, names = "ModernBert", AS_IN_FILE, "model.", NAMES

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"is_causal": False})
        self.num_layers = config.size("num_hidden_layers", 22, MOST_LAYERS)
        self.d_model = config.size("hidden_size", 768)
        self.n_heads = config.size("num_attention_heads", 12)
        self.head_size = config.size("head_dim", self.d_model // self.n_heads, WIDEST_HEAD)
        self.d_ff = config.size("intermediate_size", 1152)
        self.vocab_size = config.size("vocab_size", 50368)
        self.activation = config.choice("hidden_activation", "gelu", GATED_ACTIVATIONS)
        self.eps = config.number("norm_eps", 1e-5)
        self.norm_bias = config.flag("norm_bias", False)
        self.attention_bias = config.flag("attention_bias", False)
        self.mlp_bias = config.flag("mlp_bias", False)
        self.head_bias = config.flag("classifier_bias", False)
        self.head_activation = config.choice("classifier_activation", "gelu", ACTIVATIONS)
        self.pooling = config.choice("classifier_pooling", "cls", POOLINGS)

        reach = config.size("sliding_window", config.size("local_attention", 128) // 2)
        period = config.size("global_attn_every_n_layers", 3)
        slides = [i % period != 0 for i in range(self.num_layers)]
        self.windows = layer_windows(config, reach + 1, slides)

        context = config.size("max_position_embeddings", 8192)
        full = config.number("global_rope_theta", 160_000)
        local = config.number(
            "local_rope_theta", full if "local_rope_theta" in config.settings else 10_000
        )
        scaling = config.table("rope_scaling")
        self.full, self.local = (
            read_rotary(of_layer_type(config, kind, base, scaling), self.head_size, context)
            for kind, base in [("full_attention", full), ("sliding_attention", local)]
        )
        self.max_seq_len = self.full.context

    def encoder(self, head: Head, pooler: Module | None) -> Bert:
        stack = Stack(
            Embedding(self.vocab_size, self.d_model, sparse=True),
            list(map(self.block, range(self.num_layers))),
            embedding_norm=self.norm(),
            embedding_dropout=Dropout(0.0),
            final_norm=self.norm(),
        )
        return Bert(stack, head, self.max_seq_len)

    def block(self, layer: int) -> Module:
        window = self.windows[layer]
        attention = MultiHeadAttention(
            self.d_model, self.n_heads, window=window, bias=self.attention_bias,
            **(self.local if window else self.full).options,
        )  # fmt: skip
        network = FeedForward(
            self.d_model, self.d_ff, activation=self.activation, bias=self.mlp_bias
        )
        first = self.norm() if layer else Sequential()  # the embedding's norm has just run
        norms = first, self.norm()
        return EncoderBlock.from_parts(attention, network, norms=norms, norm_first=True)

    def norm(self) -> Module:
        return LayerNorm(self.d_model, eps=self.eps, bias=self.norm_bias)

    def new_head(self, kind: str, count: int, seed: Seed) -> Head:
        dense = Linear(self.d_model, self.d_model, bias=self.head_bias, seed=0)
        dense.weight.value = Matrix.identity(self.d_model)
        last = Linear(self.d_model, count, seed=seed)
        network = Sequential(dense, self.head_activation, self.norm(), last)
        return Head(None if kind == TOKENS else Pooling(self.pooling), network, count)
