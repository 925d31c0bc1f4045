"""A text that is being written, and what the model keeps of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fwmatrix import Matrix, nn
from transformer.core import shared_length


@dataclass(eq=False, slots=True)
class Source:
    """What is being translated. It is encoded once, for all the rows of a beam."""

    ids: Sequence[int]
    memory: Matrix | None = None  # (tokens, d_model), from the encoder
    state: Matrix | None = None  # the last of an LSTM encoder
    caches: list[nn.KeyValues] = field(default_factory=list)  # of each attention to the memory


@dataclass(eq=False, slots=True)
class Row:
    """Its caches are its own, so it joins or leaves a batch without moving another row's."""

    tokens: list[int]
    source: Source | None = None
    read: int = 0  # how many of the tokens the model has read
    phase: int = 0  # how many of the model's `cache_breaks` the text had passed by then
    state: Matrix | None = None  # an LSTM decoder's
    caches: list[nn.KeyValues] = field(default_factory=list)  # of each self-attention
    guesses: Sequence[int] = ()  # which one step reads after the tokens, to check them

    @property
    def nbytes(self) -> int:
        return sum(cache.nbytes for cache in self.caches)

    @property
    def is_cached(self) -> bool:
        """Whether every cache holds all that was read."""
        return all(len(cache) == self.read for cache in self.caches)

    def fork(self) -> Row:
        caches = [cache.copy() for cache in self.caches]
        return Row(self.tokens.copy(), self.source, self.read, self.phase, self.state, caches)

    def forget(self) -> None:
        self.read, self.state, self.caches, self.guesses = 0, None, [], ()

    def keep_right_guesses(self) -> None:
        """Those that have become tokens count as read. The last token never does."""
        self.read += shared_length(self.guesses, self.tokens[self.read : -1])
        self.guesses = ()
        for cache in self.caches:
            cache.truncate(self.read)

    def shared_with(self, other: Row) -> int:
        """How many of that row's tokens this one's caches can stand for. Its last is left out,
        since reading that gives the logits."""
        shared = min(shared_length(self.tokens, other.tokens), self.read, len(other.tokens) - 1)
        if not (shared and self.caches and self.phase == other.phase and self.is_cached):
            return 0
        return shared if all(cache.earliest <= shared for cache in self.caches) else 0
