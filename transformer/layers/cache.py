"""What attention keeps from one step of decoding to the next."""

import operator
from collections.abc import Sequence
from typing import Any

from fwmatrix import Matrix, nn
from transformer.core import Json, Lengths

# The room that a batch has beyond its needs. It costs nothing until it is written, unless it is so
# large that it gets huge pages.
SPARE_ELEMENTS = 800_000


class KeyValueCache:
    """The keys and values that one attention layer has seen, for each row of a batch.

    Rows that continue the same row share its keys until they get new ones.
    """

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._sheets: list[int] = []  # each row's
        self._hold(Matrix.zeros(0, 0, 0))

    def extend(self, keys_values: Matrix, lengths: Sequence[int]) -> None:
        """Append flat (tokens, 2 d) keys and values, of which row i has lengths[i]."""
        rows = len(lengths)
        if not self.lengths:
            self.lengths, self._sheets = [0] * rows, list(range(rows))
            self._hold(Matrix.empty(rows, 0, keys_values.shape[-1], dtype=keys_values.dtype))
        elif rows != len(self.lengths):
            raise ValueError(f"the cache holds {len(self.lengths)} rows, but {rows} were given")
        starts, stops = self.lengths, list(map(operator.add, self.lengths, lengths))
        if self._is_regrouped or max(stops) > self._capacity:
            self._move(max(stops))
        self.lengths = stops
        if starts.count(starts[0]) == stops.count(stops[0]) == rows:
            new = keys_values.reshape(rows, lengths[0], self._width)
            self._store[:, starts[0] : stops[0]] = new
            return
        done = 0
        for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            self._store[row, start : start + length] = keys_values[done : done + length]
            done += length

    def attend(
        self, queries: Matrix, n_heads: int, lengths: Lengths, causal: bool = False, **options: Any
    ) -> Matrix:
        """`nn.attention` of flat queries over what each row has seen."""
        return nn.attention(
            queries, self._keys, self._values, n_heads, lengths=lengths, key_lengths=self.lengths,
            key_starts=self._key_starts, causal=causal, **options,
        )  # fmt: skip

    def select(self, rows: list[int]) -> None:
        """Keep these rows, in this order. A row may be named several times."""
        self._sheets = [self._sheets[row] for row in rows]
        self.lengths = [self.lengths[row] for row in rows]
        self._hold(self._store)

    def __setstate__(self, state: Json) -> None:
        """A copy needs views of its own store."""
        vars(self).update(state)
        self._hold(self._store)

    def _move(self, needed: int) -> None:
        """To a store where each row has a sheet of its own, with room to grow."""
        old, rows, used = self._store, len(self.lengths), max(self.lengths)
        capacity = needed + max(SPARE_ELEMENTS // (rows * self._width or 1), needed // 2)
        store = Matrix.empty(rows, capacity, self._width, dtype=old.dtype)
        store[:, :used] = old[:, :used].take(self._sheets, axis=0)
        self._sheets = list(range(rows))
        self._hold(store)

    def _hold(self, store: Matrix) -> None:
        """Of (sheets, capacity, keys and values side by side)."""
        sheets, capacity, width = store.shape
        table = store.reshape(sheets * capacity, width)
        self._store, self._capacity, self._width = store, capacity, width
        self._key_starts = [sheet * capacity for sheet in self._sheets]
        self._is_regrouped = self._sheets != list(range(sheets))
        self._keys, self._values = table[:, : width // 2], table[:, width // 2 :]
