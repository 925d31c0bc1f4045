"""The one stack: embedding, positions, blocks. Every model but the LSTM puts a head on it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from fwmatrix import Generator
from transformer.core.checks import check_choice, check_sizes
from transformer.core.module import Module
from transformer.core.parameter import check_weights
from transformer.layers.bags import BagEmbedding
from transformer.layers.blocks import BlockConfig, DecoderBlock, EncoderBlock
from transformer.layers.cache import given
from transformer.layers.dropout import Dropout
from transformer.layers.embedding import Embedding, TiedProjection
from transformer.layers.linear import Linear
from transformer.layers.positions import (
    LearnedPositions,
    PositionalEncoding,
    RelativePositions,
    checked_positions,
)

from .batch import TokenBatch

# A feature in a bag is seen far less often than a block's weight, so it must learn faster.
BAG_SCALE = 30.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class StackConfig(BlockConfig):
    num_layers: int
    vocab_size: int
    max_seq_len: int
    norm_first: bool = False
    causal: bool = False
    positions: str = "sinusoidal"  # or "learned", "rotary" or "none"
    first_position: int = 0  # a table of learned positions has that many more rows
    relative_buckets: int = 0  # of RelativePositions, which all the blocks share
    relative_reach: int = 128
    token_types: int = 0  # each has a vector, to tell the texts of a pair apart
    embedding: str = "plain"  # or "scaled" by sqrt(d_model), stepped "sparse"ly, or of "bags"
    embedding_norm: bool = False

    def __post_init__(self) -> None:
        sizes = "num_layers", "d_model", "n_heads", "vocab_size", "max_seq_len"
        check_sizes(**{name: getattr(self, name) for name in sizes})
        check_sizes(d_ff=self.hidden_width)
        in_a_block = 4.0 * self.d_model + 2.0 * self.hidden_width  # for each of d_model's features
        check_weights(int((self.num_layers * in_a_block + self.vocab_size) * self.d_model))
        check_choice("positions", self.positions, ("learned", "sinusoidal", "rotary", "none"))
        check_choice("embedding", self.embedding, ("plain", "scaled", "sparse", "bags"))

    def new_embedding(self, seed: Generator) -> Module:
        vocab_size, d, dtype = self.vocab_size, self.d_model, self.dtype
        if self.embedding == "bags":
            return BagEmbedding(vocab_size, d, scale=BAG_SCALE, dtype=dtype)
        if self.embedding == "scaled":  # small as a projection's weights, and of size 1 as inputs
            return Embedding(vocab_size, d, std=d**-0.5, scale=d**0.5, dtype=dtype, seed=seed)
        return Embedding(vocab_size, d, sparse=self.embedding == "sparse", dtype=dtype, seed=seed)

    def new_positions(self, seed: Generator) -> Module | None:
        if self.positions == "learned":
            rows = self.first_position + self.max_seq_len
            return LearnedPositions(self.d_model, rows, dtype=self.dtype, seed=seed)
        if self.positions == "sinusoidal":
            return PositionalEncoding(self.d_model, self.max_seq_len, dtype=self.dtype)
        return None

    def new_types(self, seed: Generator) -> Module | None:
        if not self.token_types:
            return None
        return Embedding(self.token_types, self.d_model, dtype=self.dtype, seed=seed)

    def new_relative_positions(self, causal: bool) -> Module | None:
        if not self.relative_buckets:
            return None
        sizes = self.n_heads, self.relative_buckets, self.relative_reach
        return RelativePositions(*sizes, causal=causal, dtype=self.dtype)

    def new_block(self, seed: Generator, attends_to_memory: bool) -> Module:
        fields = dataclasses.fields(BlockConfig)[2:]  # after the two sizes
        options = {f.name: value for f in fields if f.default != (value := getattr(self, f.name))}
        options |= {"norm_first": self.norm_first, "seed": seed}
        if self.positions != "rotary":
            del options["positions"]
        if attends_to_memory:
            return DecoderBlock(self.d_model, self.n_heads, **options)
        return EncoderBlock(self.d_model, self.n_heads, causal=self.causal, **options)

    def new_projection(
        self, width: int, seed: Generator, tied_to: Any = None, bias: bool | None = None
    ) -> Module:
        """The usual head: to `width` scores, or with an embedding's own weight."""
        if tied_to is not None:
            return TiedProjection.of(tied_to)
        bias = self.bias if bias is None else bias
        return Linear(self.d_model, width, bias=bias, dtype=self.dtype, seed=seed)


class Stack(NamedTuple):
    """A model keeps these as attributes of its own, where they can be replaced, under the names
    that its saved weights have."""

    embedding: Module
    positions: Module | None
    types: Module | None
    relative_positions: Module | None
    embedding_norm: Module | None
    embedding_dropout: Module
    blocks: list[Module]
    final_norm: Module | None
    max_seq_len: int

    @classmethod
    def build(
        cls, config: StackConfig, seed: Generator, attends_to_memory: bool = False
    ) -> "Stack":
        return cls(
            config.new_embedding(seed),
            config.new_positions(seed),
            config.new_types(seed),
            config.new_relative_positions(config.causal or attends_to_memory),
            config.new_norm() if config.embedding_norm else None,
            Dropout(config.dropout, dtype=config.dtype, seed=seed),
            [config.new_block(seed, attends_to_memory) for _ in range(config.num_layers)],
            config.new_norm() if config.norm_first else None,
            config.max_seq_len,
        )

    def give_to(self, model: Module, names: Sequence[str] = ()) -> None:
        for name, part in zip(names or self._fields, self, strict=True):
            setattr(model, name, part)

    @classmethod
    def of(cls, model: Module, names: Sequence[str] = ()) -> "Stack":
        return cls._make(map(vars(model).get, names or cls._fields))

    def run(self, batch: TokenBatch, *memory: Any, caches: Any = None, **options: Any) -> Any:
        """(tokens, d_model) features. A decoder's `memory`, and the options, go to each block."""
        x, lengths = self.embedding.forward(batch.ids), batch.lengths
        if self.positions is not None:
            x = self.positions.forward(x, lengths=lengths, positions=batch.positions)
        else:  # any that there are come within the blocks
            checked_positions(x, lengths, batch.positions, self.max_seq_len)
            options |= given(positions=None if caches else batch.positions)
        if self.types is not None:
            x = x + self.types.forward(batch.types or [0])
        if self.relative_positions is not None:
            longest = max(batch.positions or [0]) + 1 if caches else max([0, *lengths])
            options["relative_bias"] = self.relative_positions.forward(longest)
        if self.embedding_norm is not None:
            x = self.embedding_norm.forward(x)
        x = self.embedding_dropout.forward(x)
        for i, block in enumerate(self.blocks):
            if caches:
                options["cache"] = caches[i]
            x = block.forward(x, *memory, lengths=lengths, **options)
        return x if self.final_norm is None else self.final_norm.forward(x)
