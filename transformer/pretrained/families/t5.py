"""T5 and Flan-T5."""

from transformer.core import Module
from transformer.layers import (
    GATED,
    CrossAttention,
    DecoderBlock,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    MultiHeadAttention,
    RelativePositions,
    RMSNorm,
)
from transformer.models.stack import Stack
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.config import Config
from transformer.pretrained.family import (
    ACTIVATIONS,
    GATED_ACTIVATIONS,
    MOST_LAYERS,
    WIDEST_HEAD,
    WriterFamily,
    in_blocks,
)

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


def _names(is_gated: bool) -> dict[str, str]:
    def network(place: int) -> dict[str, str]:
        own = f"layer.{place}.DenseReluDense"
        return {
            f"norm{place + 1}": f"layer.{place}.layer_norm",
            "feed_forward.linear1": f"{own}.wi_0 {own}.wi_1" if is_gated else f"{own}.wi",
            "feed_forward.linear2": f"{own}.wo",
        }

    return {
        "source_embedding": "shared",
        "source_relative_positions": f"encoder.{RELATIVE_BIAS}",
        **in_blocks("encoder", "encoder.block", SELF_ATTENTION | network(1)),
        "encoder_norm": "encoder.final_layer_norm",
        "target_relative_positions": f"decoder.{RELATIVE_BIAS}",
        **in_blocks("decoder", "decoder.block", SELF_ATTENTION | CROSS_ATTENTION | network(2)),
        "decoder_norm": "decoder.final_layer_norm",
        "projection": "/lm_head",
    }


class T5(WriterFamily[TransformerSeq2Seq]):
    """Its tie_word_embeddings says whether to scale, and the weights say whether they are tied."""

    architecture, tokenizer, head_class = "T5", "T5", "ForConditionalGeneration"
    ties_embeddings, writes_tie = True, False
    max_seq_len = 1 << 16  # its positions are relative, so it has no limit of its own
    usual_source_length, usual_end_id = 512, 1

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"is_encoder_decoder": True, "is_decoder": False, "is_causal": None})
        self.num_layers = config.size("num_hidden_layers num_layers", 6, MOST_LAYERS)
        self.decoder_layers = config.size("num_decoder_layers", self.num_layers, MOST_LAYERS)
        self.d_model = config.size("hidden_size d_model", 512)
        self.n_heads = config.size("num_attention_heads num_heads", 8)
        self.head_size = config.size("head_dim d_kv", 64, WIDEST_HEAD)
        self.d_ff = config.size("d_ff", 2048)
        self.vocab_size = config.size("vocab_size", 32128)
        self.eps = config.number("layer_norm_epsilon", 1e-6)
        self.buckets = config.size("relative_attention_num_buckets", 32)
        self.reach = config.size("relative_attention_max_distance", 128)
        self.scales = config.flag("scale_decoder_outputs tie_word_embeddings", True)
        self.activation = config.choice("feed_forward_proj", "relu", FEED_FORWARDS)
        if "dense_act_fn" in config.settings:  # which outranks that
            choices = (
                GATED_ACTIVATIONS
                if config.flag("is_gated_act", self.activation in GATED)
                else ACTIVATIONS
            )
            self.activation = config.choice("dense_act_fn", "relu", choices)
        self.names = _names(self.activation in GATED)

    def build(self, is_tied: bool) -> TransformerSeq2Seq:
        table = Embedding(self.vocab_size, self.d_model)
        encoder = self.stack(table, [self.encoder_block() for _ in range(self.num_layers)], False)
        decoder = self.stack(
            table, [self.decoder_block() for _ in range(self.decoder_layers)], True
        )
        return TransformerSeq2Seq.from_parts(
            encoder, decoder, self.projection(table, is_tied), self.max_seq_len,
            output_scale=self.d_model**-0.5 if self.scales else 1.0,
        )  # fmt: skip

    def stack(self, table: Embedding, blocks: list[Module], causal: bool) -> Stack:
        return Stack(
            table,
            blocks,
            relative_positions=RelativePositions(
                self.n_heads, self.buckets, self.reach, causal=causal
            ),
            embedding_dropout=Dropout(0.0),
            final_norm=self.norm(),
        )

    def encoder_block(self) -> Module:
        norms = self.norm(), self.norm()
        return EncoderBlock.from_parts(
            self.attention(False), self.network(), norms=norms, norm_first=True
        )

    def decoder_block(self) -> Module:
        own, norms = self.attention(True), [self.norm() for _ in range(3)]
        across = CrossAttention.like(own, seed=None)
        return DecoderBlock.from_parts(own, across, self.network(), norms=norms, norm_first=True)

    def attention(self, causal: bool) -> MultiHeadAttention:
        sizes = self.d_model, self.n_heads
        return MultiHeadAttention(*sizes, causal, head_size=self.head_size, scale=1.0, bias=False)

    def network(self) -> Module:
        return FeedForward(self.d_model, self.d_ff, activation=self.activation, bias=False)

    def norm(self) -> Module:
        return RMSNorm(self.d_model, eps=self.eps)
