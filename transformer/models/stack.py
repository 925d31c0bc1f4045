"""The one stack: embedding, positions, blocks. Every model but the LSTM puts a head on it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from fwmatrix import Generator, Matrix
from transformer.core import Module, check_choice, check_sizes, check_weights, given
from transformer.layers import (
    DecoderBlock,
    Dropout,
    Embedding,
    EncoderBlock,
    LearnedPositions,
    PositionalEncoding,
)

from .batch import TokenBatch

Part = TypeVar("Part")


@dataclass
class Stack:
    """From ids to a vector for each token, through whichever of these parts it is given.

    `types` has a vector for each text of a pair, and `relative_positions` gives the blocks a bias.
    A model shows the parts of its stack as attributes of its own, where they can be replaced.
    """

    embedding: Module
    blocks: list[Module]
    positions: Module | None = None
    types: Module | None = None
    relative_positions: Module | None = None
    embedding_norm: Module | None = None
    embedding_dropout: Module | None = None
    final_norm: Module | None = None

    def forward(
        self, batch: TokenBatch, *memory: Matrix, caches: Sequence[object] = (), **options: object
    ) -> Matrix:
        """(tokens, d_model) features. A decoder's `memory`, and the options, go to each block."""
        x: Matrix = self.embedding.forward(batch.ids)
        lengths = batch.lengths
        if self.positions is not None:
            x = self.positions.forward(x, lengths=lengths, positions=batch.positions)
        elif batch.positions is not None and not caches:  # for blocks that are rotary
            options["positions"] = batch.positions
        if self.types is not None:
            x = x + self.types.forward(batch.types or [0])
        if self.relative_positions is not None:
            longest = max(batch.positions or [0]) + 1 if caches else max(lengths, default=0)
            options["relative_bias"] = self.relative_positions.forward(longest)
        if self.embedding_norm is not None:
            x = self.embedding_norm.forward(x)
        if self.embedding_dropout is not None:
            x = self.embedding_dropout.forward(x)
        for i, block in enumerate(self.blocks):
            if caches:
                options["cache"] = caches[i]
            x = block.forward(x, *memory, lengths=lengths, **options)
        return x if self.final_norm is None else self.final_norm.forward(x)

    @property
    def table_shape(self) -> tuple[int, ...]:
        """The embedding's: (vocab_size, d_model)."""
        return next(iter(self.embedding.parameters().values())).shape


class InStack(Generic[Part]):
    """A model's attribute that is a field of one of its stacks; by default, the one so named."""

    def __init__(self, stack: str = "_stack", field: str = "") -> None:
        self._stack, self._field = stack, field

    def __set_name__(self, owner: type[Module], name: str) -> None:
        self._field = self._field or name
        owner._aliases, owner._transient = (*owner._aliases, name), owner._transient | {self._stack}

    def __get__(self, model: Module | None, owner: type) -> Part:
        found = self if model is None else getattr(getattr(model, self._stack), self._field)
        return cast(Part, found)

    def __set__(self, model: Module, part: Part) -> None:
        # A model that is being loaded has no stack yet.
        setattr(vars(model).setdefault(self._stack, object.__new__(Stack)), self._field, part)


def uniform_stack(
    num_layers: int,
    d_model: int,
    n_heads: int,
    vocab_size: int,
    max_seq_len: int,
    seed: Generator,
    *,
    block: type[EncoderBlock | DecoderBlock] = EncoderBlock,
    is_scaled: bool = False,
    positions: str = "sinusoidal",
    d_ff: int | None = None,
    **options: Any,
) -> Stack:
    """What the models' constructors make: blocks that are all alike, which take the `options`.

    An embedding that `is_scaled` is as small as a projection's weights, and of size 1 as an input.
    """
    check_sizes(num_layers=num_layers, d_model=d_model, n_heads=n_heads, vocab_size=vocab_size)
    check_sizes(max_seq_len=max_seq_len, **given(d_ff=d_ff))
    check_choice("positions", positions, ("learned", "sinusoidal", "rotary", "none"))
    in_a_block = 4.0 * d_model + 2.0 * (d_ff or 4 * d_model)  # for each of the features
    check_weights(int((num_layers * in_a_block + vocab_size) * d_model))
    dtype, scale = options["dtype"], d_model**0.5 if is_scaled else 1.0
    embedding = Embedding(vocab_size, d_model, std=1 / scale, scale=scale, dtype=dtype, seed=seed)
    stack = Stack(
        embedding,
        [],
        embedding_dropout=Dropout(options.get("dropout", 0.0), dtype=dtype, seed=seed),
    )
    if positions == "learned":
        stack.positions = LearnedPositions(d_model, max_seq_len, dtype=dtype, seed=seed)
    elif positions == "sinusoidal":
        stack.positions = PositionalEncoding(d_model, max_seq_len, dtype=dtype)
    elif positions == "rotary":
        options["positions"] = positions
    blocks = [block(d_model, n_heads, d_ff, seed=seed, **options) for _ in range(num_layers)]
    stack.blocks += blocks
    if options.get("norm_first"):
        stack.final_norm = copy.deepcopy(blocks[0].norm1)
    return stack
