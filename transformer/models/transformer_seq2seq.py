"""Translation by the encoder-decoder Transformer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fwmatrix import Generator, Matrix
from fwmatrix.typing import DTypeLike
from transformer.core import Module, Seed, bare
from transformer.decoding import Row
from transformer.layers import DecoderBlock, Embedding, Linear, TiedProjection

from .batch import TokenBatch
from .reader import own_caches, source_caches
from .seq2seq import Seq2Seq
from .stack import InStack, Stack, uniform_stack


class TransformerSeq2Seq(Seq2Seq):
    """On each side, embeddings times sqrt(d_model), plus positions, and `num_layers`
    blocks. The decoder's blocks attend to the encoder's output.

    With `tie_embeddings`, the projection to the vocabulary uses the target's embedding. With
    `share_embeddings`, so does the source, which needs one vocabulary for both sides. The decoder
    may have `decoder_layers` of its own, and its output is multiplied by `output_scale` before the
    projection. The other keywords are Transformer's.
    """

    source_embedding = InStack[Embedding]("_source", "embedding")
    source_positions = InStack[Module | None]("_source", "positions")
    source_relative_positions = InStack[Module | None]("_source", "relative_positions")
    source_norm = InStack[Module | None]("_source", "embedding_norm")
    source_dropout = InStack[Module | None]("_source", "embedding_dropout")
    encoder = InStack[list[Module]]("_source", "blocks")
    encoder_norm = InStack[Module | None]("_source", "final_norm")
    target_embedding = InStack[Embedding]("_target", "embedding")
    target_positions = InStack[Module | None]("_target", "positions")
    target_relative_positions = InStack[Module | None]("_target", "relative_positions")
    target_norm = InStack[Module | None]("_target", "embedding_norm")
    target_dropout = InStack[Module | None]("_target", "embedding_dropout")
    decoder = InStack[list[Module]]("_target", "blocks")
    decoder_norm = InStack[Module | None]("_target", "final_norm")

    max_seq_len: int
    output_scale = 1.0

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        src_vocab_size: int,
        tgt_vocab_size: int,
        max_seq_len: int,
        *,
        tie_embeddings: bool = True,
        share_embeddings: bool = False,
        decoder_layers: int | None = None,
        output_scale: float = 1.0,
        pad_id: int | None = 0,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__(src_vocab_size, tgt_vocab_size, pad_id, dtype)
        if share_embeddings and src_vocab_size != tgt_vocab_size:
            raise ValueError(
                f"share_embeddings needs one vocabulary, but src_vocab_size is {src_vocab_size} "
                f"and tgt_vocab_size is {tgt_vocab_size}"
            )
        seed, depth = Generator(seed), num_layers if decoder_layers is None else decoder_layers
        side = partial(
            uniform_stack, d_model=d_model, n_heads=n_heads, max_seq_len=max_seq_len, seed=seed,
            is_scaled=True, dtype=dtype, **options,
        )  # fmt: skip
        self._source = side(num_layers=num_layers, vocab_size=src_vocab_size)
        self._target = side(num_layers=depth, vocab_size=tgt_vocab_size, block=DecoderBlock)
        if share_embeddings:
            self.target_embedding.weight = self.source_embedding.weight
        bias = options.get("bias", True)
        self.projection = (
            TiedProjection(self.target_embedding)
            if tie_embeddings
            else Linear(d_model, tgt_vocab_size, bias=bias, dtype=dtype, seed=seed)
        )
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.max_seq_len, self.output_scale = max_seq_len, output_scale
        self.shuffler = Generator(seed)

    @classmethod
    def from_parts(
        cls,
        encoder: Stack,
        decoder: Stack,
        projection: Module,
        max_seq_len: int,
        *,
        output_scale: float = 1.0,
    ) -> "TransformerSeq2Seq":
        """The decoder's blocks take the encoder's output, as a DecoderBlock does."""
        model = bare(cls)
        (sources, model.d_model), (targets, _) = encoder.table_shape, decoder.table_shape
        Seq2Seq.__init__(model, sources, targets, None, projection.dtype)
        model._source, model._target, model.projection = encoder, decoder, projection
        model.max_seq_len, model.output_scale = max_seq_len, output_scale
        return model

    def _features(self, *batches: TokenBatch) -> Matrix:
        source, target = batches
        return self._decode(target, self._encode(source)[0], source.lengths)

    def _encode(self, source: TokenBatch) -> tuple[Matrix, None]:
        return self._source.forward(source.within(self.max_seq_len)), None

    def _decode(
        self, target: TokenBatch, memory: Matrix, lengths: list[int], caches: Sequence[object] = ()
    ) -> Matrix:
        target = target.within(self.max_seq_len)
        x = self._target.forward(target, memory, caches=caches, memory_lengths=lengths)
        return x if self.output_scale == 1 else self.output_scale * x

    def _caches_stand_for_memory(self) -> bool:
        parts = (getattr(block, "cross_attention", block) for block in self.decoder)
        return all(part._can_bypass_forward() for part in (*self.decoder, *parts))

    def _continue(
        self, rows: list[Row], new: TokenBatch, memory: Matrix, memory_lengths: list[int]
    ) -> Matrix:
        layers = len(self.decoder)
        caches = list(zip(own_caches(rows, layers), source_caches(rows, layers), strict=True))
        return self._decode(new, memory, memory_lengths, caches)

    def _to_source(self, weights: list[Matrix]) -> list[Matrix]:
        return weights[len(self.encoder) + 1 :: 2]
