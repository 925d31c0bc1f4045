"""Translation by the encoder-decoder Transformer."""

import dataclasses
from collections.abc import Iterable
from itertools import chain
from typing import Any

from fwmatrix import Generator, Matrix
from transformer.core.checks import Seed
from transformer.layers.cache import KeyValueCache

from .batch import TokenBatch
from .seq2seq import Seq2Seq
from .stack import Stack, StackConfig
from .tokens import Features

# The attributes that hold each stack's parts.
_FIRST = "embedding", "positions", "types", "relative_positions", "norm", "dropout"
ENCODER = *(f"source_{part}" for part in _FIRST), "encoder", "encoder_norm", "max_seq_len"
DECODER = *(f"target_{part}" for part in _FIRST), "decoder", "decoder_norm", "max_seq_len"


class TransformerSeq2Seq(Seq2Seq):
    """On each side, embeddings times sqrt(d_model), plus positions, and `num_layers`
    blocks. The decoder's blocks attend to the encoder's output.

    With `tie_embeddings`, the projection to the vocabulary uses the target's embedding. With
    `share_embeddings`, so does the source, which needs one vocabulary for both sides. The decoder
    may have `decoder_layers` of its own, and its output is multiplied by `output_scale` before the
    projection. The other keywords are Transformer's.
    """

    source_embedding: Any
    target_embedding: Any
    source_positions: Any
    target_positions: Any
    encoder: list[Any]
    decoder: list[Any]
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
        d_ff: int | None = None,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        tie_embeddings: bool = True,
        share_embeddings: bool = False,
        decoder_layers: int | None = None,
        output_scale: float = 1.0,
        pad_id: int | None = 0,
        dtype: Any = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        super().__init__(src_vocab_size, tgt_vocab_size, pad_id, dtype)
        if share_embeddings and src_vocab_size != tgt_vocab_size:
            raise ValueError(
                f"share_embeddings needs one vocabulary, but src_vocab_size is {src_vocab_size} "
                f"and tgt_vocab_size is {tgt_vocab_size}"
            )
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        config = StackConfig(
            num_layers=num_layers, d_model=d_model, n_heads=n_heads, vocab_size=src_vocab_size,
            max_seq_len=max_seq_len, d_ff=d_ff, dropout=dropout, norm_first=norm_first,
            activation=activation, dtype=dtype, **{"embedding": "scaled", **options},
        )  # fmt: skip
        seed = Generator(seed)
        Stack.build(config, seed).give_to(self, ENCODER)
        depth = num_layers if decoder_layers is None else decoder_layers
        config = dataclasses.replace(config, vocab_size=tgt_vocab_size, num_layers=depth)
        Stack.build(config, seed, attends_to_memory=True).give_to(self, DECODER)
        if share_embeddings:
            self.target_embedding.weight = self.source_embedding.weight
        tied_to = self.target_embedding if tie_embeddings else None
        self.projection = config.new_projection(tgt_vocab_size, seed, tied_to)
        self.output_scale, self._shuffler = output_scale, Generator(seed)

    def _features(self, *batches: TokenBatch) -> Matrix:
        source, target = batches
        return self._reading(source)(target)

    def _reading(self, source: TokenBatch, caches: Any = None) -> Features:
        """Encodes the source, and gives the decoder that attends to it."""
        memory, decoder = Stack.of(self, ENCODER).run(source), Stack.of(self, DECODER)

        def features(new: TokenBatch) -> Any:
            x = decoder.run(new, memory, caches=caches, memory_lengths=source.lengths)
            return x if self.output_scale == 1 else self.output_scale * x

        return features

    def _cached(self, source: TokenBatch) -> tuple[Features, Iterable[Any]]:
        caches = [(KeyValueCache(), KeyValueCache()) for _ in self.decoder]
        return self._reading(source, caches), chain(*caches)

    def _to_source(self, weights: list[Matrix]) -> list[Matrix]:
        return weights[len(self.encoder) + 1 :: 2]
