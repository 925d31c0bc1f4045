"""BART, which writes summaries, or under another head classifies texts and pairs of them."""

from typing import NamedTuple

from transformer.core import Module
from transformer.layers import (
    CrossAttention,
    DecoderBlock,
    Dropout,
    Embedding,
    EncoderBlock,
    FeedForward,
    LayerNorm,
    LearnedPositions,
    MultiHeadAttention,
)
from transformer.models.bert import Bert, Head
from transformer.models.shifted_decoder import ShiftedDecoder
from transformer.models.stack import Stack
from transformer.models.transformer_seq2seq import TransformerSeq2Seq
from transformer.pretrained.config import Config
from transformer.pretrained.family import (
    ACTIVATIONS,
    MOST_LAYERS,
    TEXTS,
    EncoderFamily,
    Family,
    WriterFamily,
    in_blocks,
)

SELF_ATTENTION = {
    "attention.qkv": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
    "attention.output": "self_attn.out_proj",
    "norm1": "self_attn_layer_norm",
}
CROSS_ATTENTION = {
    "cross_attention.query": "encoder_attn.q_proj",
    "cross_attention.key_value": "encoder_attn.k_proj encoder_attn.v_proj",
    "cross_attention.output": "encoder_attn.out_proj",
    "norm2": "encoder_attn_layer_norm",
}
NETWORK = {"feed_forward.linear1": "fc1", "feed_forward.linear2": "fc2"}
ENCODER_BLOCK = SELF_ATTENTION | NETWORK | {"norm2": "final_layer_norm"}
DECODER_BLOCK = SELF_ATTENTION | CROSS_ATTENTION | NETWORK | {"norm3": "final_layer_norm"}
WRITER_NAMES = {
    "source_embedding": "shared",
    "source_positions": "encoder.embed_positions",
    "source_norm": "encoder.layernorm_embedding",
    **in_blocks("encoder", "encoder.layers", ENCODER_BLOCK),
    "target_positions": "decoder.embed_positions",
    "target_norm": "decoder.layernorm_embedding",
    **in_blocks("decoder", "decoder.layers", DECODER_BLOCK),
    "projection": "/lm_head",
}
ENCODER_NAMES = {
    "embedding": "shared",
    "positions": "encoder.embed_positions",
    "embedding_norm": "encoder.layernorm_embedding",
    **in_blocks("blocks", "encoder.layers", ENCODER_BLOCK),
    "decoder.positions": "decoder.embed_positions",
    "decoder.embedding_norm": "decoder.layernorm_embedding",
    **in_blocks("decoder.blocks", "decoder.layers", DECODER_BLOCK),
    "projection.linear1": "/classification_head.dense",
    "projection.linear2": "/classification_head.out_proj",
}


class Side(NamedTuple):
    num_layers: int
    n_heads: int
    d_ff: int


class Bart(Family):
    """The two stacks, which are the same under either head."""

    architecture, tokenizer, prefix = "Bart", "Bart", "model."

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        config.require({"is_encoder_decoder": True, "is_decoder": False, "is_causal": None})
        config.require({"normalize_before": False, "add_final_layer_norm": False})
        config.require({"static_position_embeddings": False, "tie_word_embeddings": True})
        self.source = Side(
            config.size("num_hidden_layers encoder_layers", 12, MOST_LAYERS),
            config.size("num_attention_heads encoder_attention_heads", 16),
            config.size("encoder_ffn_dim", 4096),
        )
        self.target = Side(
            config.size("decoder_layers", 12, MOST_LAYERS),
            config.size("decoder_attention_heads", 16),
            config.size("decoder_ffn_dim", 4096),
        )
        self.d_model = config.size("hidden_size d_model", 1024)
        self.vocab_size = config.size("vocab_size", 50265)
        self.max_seq_len = config.size("max_position_embeddings", 1024)
        self.activation = config.choice("activation_function", "gelu", ACTIVATIONS)
        self.embedding_scale = self.d_model**0.5 if config.flag("scale_embedding", False) else 1.0

    def stacks(self, table: Embedding) -> tuple[Stack, Stack]:
        encoder = [self.encoder_block(self.source) for _ in range(self.source.num_layers)]
        decoder = [self.decoder_block(self.target) for _ in range(self.target.num_layers)]
        return self.stack(table, encoder), self.stack(table, decoder)

    def stack(self, table: Embedding, blocks: list[Module]) -> Stack:
        return Stack(
            table,
            blocks,
            positions=LearnedPositions(self.d_model, self.max_seq_len, offset=2),
            embedding_norm=LayerNorm(self.d_model),
            embedding_dropout=Dropout(0.0),
        )

    def encoder_block(self, side: Side) -> Module:
        attention = MultiHeadAttention(self.d_model, side.n_heads)
        norms = [LayerNorm(self.d_model) for _ in range(2)]
        return EncoderBlock.from_parts(attention, self.network(side), norms=norms)

    def decoder_block(self, side: Side) -> Module:
        own = MultiHeadAttention(self.d_model, side.n_heads, causal=True)
        across = CrossAttention(self.d_model, side.n_heads)
        norms = [LayerNorm(self.d_model) for _ in range(3)]
        return DecoderBlock.from_parts(own, across, self.network(side), norms=norms)

    def network(self, side: Side) -> Module:
        return FeedForward(self.d_model, side.d_ff, activation=self.activation)


class BartWriter(Bart, WriterFamily[TransformerSeq2Seq]):
    """To write that its head is untied would untie the two stacks' embeddings as well."""

    names, head_class, zeros = WRITER_NAMES, "ForConditionalGeneration", ("final_logits_bias",)
    ties_embeddings, writes_tie, usual_end_id = True, False, 2

    def build(self, is_tied: bool) -> TransformerSeq2Seq:
        table = Embedding(self.vocab_size, self.d_model, scale=self.embedding_scale)
        projection = self.projection(table, is_tied)
        return TransformerSeq2Seq.from_parts(*self.stacks(table), projection, self.max_seq_len)


class BartEncoder(Bart, EncoderFamily):
    """Its head reads the decoder's vector for the end token, which has seen all the others."""

    names, heads, pooling = ENCODER_NAMES, (TEXTS,), "last"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.start_id = config.index("decoder_start_token_id", 2, self.vocab_size)
        self.last_id = config.index("eos_token_id", 2, self.vocab_size)

    def encoder(self, head: Head, pooler: Module | None) -> Bert:
        table = Embedding(self.vocab_size, self.d_model, scale=self.embedding_scale, sparse=True)
        encoder, decoder = self.stacks(table)
        return Bert(encoder, head, self.max_seq_len, decoder=ShiftedDecoder(decoder, self.start_id))
