"""Translation by the encoder-decoder Transformer."""

from itertools import chain
from typing import Any

from fwmatrix import Generator, Matrix
from transformer import decoding
from transformer.layers.blocks import DecoderBlock, EncoderBlock
from transformer.layers.cache import KeyValueCache, with_cache
from transformer.layers.dropout import Dropout
from transformer.layers.embedding import Embedding, TiedProjection
from transformer.layers.linear import Linear
from transformer.layers.module import Module, Seed, check_sizes
from transformer.layers.norm import LayerNorm
from transformer.layers.positions import PositionalEncoding

from .packing import Packed
from .seq2seq import Seq2Seq
from .states import Cached


class TransformerSeq2Seq(Seq2Seq):
    """On each side, embeddings times sqrt(d_model), plus sinusoidal positions, and `num_layers`
    blocks. The decoder's blocks attend to the encoder's output.

    With `tie_embeddings`, the projection to the vocabulary uses the target's embedding. With
    `share_embeddings`, so does the source, which needs one vocabulary for both sides. The other
    keywords are Transformer's.
    """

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
        pad_id: int | None = 0,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(src_vocab_size, tgt_vocab_size, pad_id, dtype)
        check_sizes(num_layers=num_layers, d_model=d_model)
        if share_embeddings and src_vocab_size != tgt_vocab_size:
            raise ValueError(
                f"share_embeddings needs one vocabulary, but src_vocab_size is {src_vocab_size} "
                f"and tgt_vocab_size is {tgt_vocab_size}"
            )
        self.num_layers, self.d_model, self.n_heads = num_layers, d_model, n_heads
        self.max_seq_len = max_seq_len

        drawn: dict[str, Any] = {"dtype": dtype, "seed": Generator(seed)}
        block = {"dropout": dropout, "norm_first": norm_first, "activation": activation, **drawn}
        # Small as the projection's weights, and of size 1 as inputs.
        embedding = {"std": d_model**-0.5, "scale": d_model**0.5, **drawn}
        self.source_embedding = Embedding(src_vocab_size, d_model, **embedding)
        self.source_positions = PositionalEncoding(d_model, max_seq_len, dtype=dtype)
        self.source_dropout = Dropout(dropout, **drawn)
        self.encoder = [EncoderBlock(d_model, n_heads, d_ff, **block) for _ in range(num_layers)]
        self.encoder_norm: Module | None = LayerNorm(d_model, dtype=dtype) if norm_first else None
        self.target_embedding = Embedding(tgt_vocab_size, d_model, **embedding)
        self.target_positions = PositionalEncoding(d_model, max_seq_len, dtype=dtype)
        self.target_dropout = Dropout(dropout, **drawn)
        self.decoder = [DecoderBlock(d_model, n_heads, d_ff, **block) for _ in range(num_layers)]
        self.decoder_norm: Module | None = LayerNorm(d_model, dtype=dtype) if norm_first else None
        if share_embeddings:
            self.target_embedding.weight = self.source_embedding.weight
        if tie_embeddings:
            self.projection = TiedProjection.of(self.target_embedding)
        else:
            self.projection = Linear(d_model, tgt_vocab_size, **drawn)
        self._shuffler = Generator(drawn["seed"])

    def _features(self, *batches: Packed) -> Matrix:
        source, target = batches
        return self._decode(target, self._encode(source), source, [None] * len(self.decoder))

    def _encode(self, source: Packed) -> Matrix:
        x = self.source_embedding.forward(source.ids)
        x = self.source_dropout.forward(self.source_positions.forward(x, lengths=source.lengths))
        for block in self.encoder:
            x = block.forward(x, lengths=source.lengths)
        return x if self.encoder_norm is None else self.encoder_norm.forward(x)

    def _decode(self, target: Packed, memory: Matrix, source: Packed, caches: list[Any]) -> Matrix:
        x = self.target_embedding.forward(target.ids)
        x = self.target_positions.forward(x, lengths=target.lengths, positions=target.positions)
        x = self.target_dropout.forward(x)
        for block, cache in zip(self.decoder, caches, strict=True):
            layout = with_cache(cache, lengths=target.lengths, memory_lengths=source.lengths)
            x = block.forward(x, memory, **layout)
        return x if self.decoder_norm is None else self.decoder_norm.forward(x)

    def _features_backward(self, d_features: Matrix) -> None:
        d = d_features if self.decoder_norm is None else self.decoder_norm.backward(d_features)
        d_memories = []
        for decoder_block in reversed(self.decoder):
            d, d_memory = decoder_block.backward(d)
            d_memories.append(d_memory)
        self.target_embedding.backward(
            self.target_positions.backward(self.target_dropout.backward(d))
        )
        d = sum(d_memories[1:], d_memories[0])
        d = d if self.encoder_norm is None else self.encoder_norm.backward(d)
        for block in reversed(self.encoder):
            d = block.backward(d)
        self.source_embedding.backward(
            self.source_positions.backward(self.source_dropout.backward(d))
        )

    def _cached(self, source: Packed) -> decoding.State:
        memory = self._encode(source)
        caches = [(KeyValueCache(), KeyValueCache()) for _ in self.decoder]
        return Cached(
            lambda new: self._decode(new, memory, source, caches), self.projection, chain(*caches)
        )

    def _to_source(self, weights: list[Matrix]) -> list[Matrix]:
        return weights[len(self.encoder) + 1 :: 2]
