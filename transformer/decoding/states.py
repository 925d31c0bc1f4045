"""How a model answers the decoder: from caches, or by reading each row again."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Protocol

from fwmatrix import Matrix
from transformer.core import Module, warn

from .search import State


class Cache(Protocol):
    """What a part keeps for each row."""

    lengths: list[int]

    def select(self, rows: list[int]) -> None: ...


class Cached:
    """`features(tokens, starts)` reads only each row's new tokens, from those positions, and keeps
    what it needs in `caches`. If a user's part does not fill its cache, `uncached` takes over."""

    def __init__(
        self,
        features: Callable[[list[list[int]], list[int]], Matrix],
        projection: Module,
        caches: Iterable[Cache],
        uncached: State,
    ) -> None:
        self._features, self._projection, self._caches = features, projection, list(caches)
        self._uncached, self._is_lost = uncached, False
        self._lengths: list[int] = []

    def feed(self, tokens: list[list[int]]) -> Matrix:
        lengths, starts = list(map(len, tokens)), self._lengths or [0] * len(tokens)
        if self._is_lost:
            return self._uncached.feed(tokens)
        x = self._features(tokens, starts)
        if not self._lengths and not all(cache.lengths for cache in self._caches):
            warn_of_lost_cache("a part's forward does not pass `cache` on")
            self._is_lost = True
            return self._uncached.feed(tokens)
        self._lengths = [start + length for start, length in zip(starts, lengths, strict=True)]
        if len(x) > len(tokens):
            x = x.take([end - 1 for end in accumulate(lengths)], axis=0)
        logits: Matrix = self._projection.forward(x)
        return logits

    def select(self, rows: list[int]) -> None:
        if self._is_lost:
            self._uncached.select(rows)
            return
        self._lengths = [self._lengths[row] for row in rows]
        for cache in self._caches:
            cache.select(rows)

    def truncate(self, length: int) -> None:
        if self._is_lost:
            self._uncached.truncate(length)
            return
        self._lengths = [length]
        for cache in self._caches:
            cache.lengths = [length]


def warn_of_lost_cache(cause: str) -> None:
    warn(
        f"{cause}, so decoding reads the whole text again for each token, which is far slower; "
        "use_cache=False does that without this warning"
    )


class Uncached:
    """`logits(numbers, rows)` gives (rows, longest, vocabulary) for whole rows, where `numbers`
    says which prompt each continues."""

    def __init__(self, logits: Callable[[list[int], list[list[int]]], Matrix], count: int) -> None:
        self._logits = logits
        self._numbers = list(range(count))
        self._rows: list[list[int]] = [[] for _ in range(count)]

    def feed(self, tokens: list[list[int]]) -> Matrix:
        self._rows = [row + new for row, new in zip(self._rows, tokens, strict=True)]
        logits = self._logits(self._numbers, self._rows)
        count, width, vocabulary = logits.shape
        last = [i * width + len(row) - 1 for i, row in enumerate(self._rows)]
        return logits.reshape(count * width, vocabulary).take(last, axis=0)

    def select(self, rows: list[int]) -> None:
        self._numbers = [self._numbers[row] for row in rows]
        self._rows = [self._rows[row] for row in rows]

    def truncate(self, length: int) -> None:
        self._rows = [self._rows[0][:length]]


class Sliding:
    """Goes on past a model's `limit` of tokens. A row that would pass it keeps its last three
    quarters, and every position then changes, so a new state from `start(rows)` reads them again.
    Sliding by one token would need that at every step."""

    def __init__(self, start: Callable[[int], State], count: int, limit: int) -> None:
        self._start, self._limit, self._state = start, limit, start(count)
        self.rows: list[list[int]] = [[] for _ in range(count)]  # what the state has read

    def feed(self, tokens: list[list[int]]) -> Matrix:
        self.rows = [row + new for row, new in zip(self.rows, tokens, strict=True)]
        if max(map(len, self.rows)) > self._limit:
            kept = self._limit - self._limit // 4
            tokens = [row[-kept:] if len(row) > self._limit else row for row in self.rows]
            self.rows, self._state = tokens, self._start(len(tokens))
        return self._state.feed(tokens)

    def select(self, rows: list[int]) -> None:
        self.rows = [self.rows[row] for row in rows]
        self._state.select(rows)

    def truncate(self, length: int) -> None:
        self.rows = [self.rows[0][:length]]
        self._state.truncate(length)
