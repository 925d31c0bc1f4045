"""Rows that have ended, kept so that a prompt which begins as one of them is not read again."""

import operator
from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain

from xxhash import xxh3_128

from fwmatrix import Matrix, detach
from transformer.core import Contents, Module

from .rows import Row

CACHE_BYTES = 1 << 30  # the default budget
TOKEN_BYTES, ROW_BYTES = 40, 10_000  # what Python's own objects take, at most


class PrefixCache:
    """Within a `budget` of bytes. The row that ended longest ago is dropped first."""

    def __init__(self, model: Module, budget: int) -> None:
        self._model, self._contents, self.budget = model, Contents(model), budget
        self._sorted: list[Row] = []  # by their tokens, so a prompt's best match is a neighbour
        self._sizes: dict[Row, int] = {}  # from the oldest
        self.nbytes = 0
        self._held: list[object] = []
        self._digest = b""

    def drop_if_stale(self) -> bool:
        """Whether the model has changed since the last call: a part, an attribute or a weight."""
        if not self._contents.is_current():
            self._contents = Contents(self._model)
        members = (module._members().values() for module in self._contents.modules.values())
        held = [*chain(*members), *(each.stored for each in self._contents.parameters.values())]
        digest = xxh3_128()
        for each in held:
            if isinstance(each, Matrix):  # which can change in place, as a packed weight cannot
                digest.update(detach(each))
        is_same = len(held) == len(self._held) and all(map(operator.is_, held, self._held))
        if is_same and digest.digest() == self._digest:
            return False
        self._held, self._digest = held, digest.digest()
        self._sorted, self._sizes, self.nbytes = [], {}, 0
        return True

    def resume(self, row: Row, running: Iterable[Row]) -> None:
        """Gives a new row the keys of its longest start that a kept or `running` row has read."""
        shares = {other: other.shared_with(row) for other in (*self._neighbours(row), *running)}
        if shared := max(shares.values(), default=0):
            donor = max(shares, key=shares.__getitem__)
            row.caches, row.read = [cache.copy(shared) for cache in donor.caches], shared

    def keep(self, row: Row) -> None:
        size = row.nbytes + TOKEN_BYTES * row.read + ROW_BYTES
        if not (row.caches and row.is_cached) or size > self.budget:
            return
        del row.tokens[row.read :]
        for other in self._neighbours(row):
            if other.tokens == row.tokens[: other.read]:
                self._drop(other)
        self._sorted.insert(self._place(row), row)
        self._sizes[row] = size
        self.nbytes += size
        while self.nbytes > self.budget:
            self._drop(next(iter(self._sizes)))

    def _place(self, row: Row) -> int:
        return bisect_left(self._sorted, row.tokens, key=operator.attrgetter("tokens"))

    def _neighbours(self, row: Row) -> list[Row]:
        place = self._place(row)
        return self._sorted[max(place - 1, 0) : place + 1]

    def _drop(self, row: Row) -> None:
        del self._sorted[self._place(row)]
        self.nbytes -= self._sizes.pop(row)
