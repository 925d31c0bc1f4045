"""What attention keeps from one step of decoding to the next."""

from typing import Any

from fwmatrix import Matrix, nn


class KeyValueCache:
    """The keys and values that one attention layer has seen, for each row of a batch.

    Rows that continue the same row share its keys until they get new ones.
    """

    def __init__(self) -> None:
        self.lengths: list[int] = []
        self._sheets: list[int] = []  # each row's
        self._hold(Matrix.zeros(0, 0, 0))

    def extend(self, keys_values: Matrix, lengths: list[int]) -> None:
        """Append flat (tokens, 2 d) keys and values, of which row i has lengths[i]."""
        rows, width = len(lengths), keys_values.shape[-1]
        if not self.lengths:
            self.lengths = [0] * rows
            self._hold(Matrix.zeros(rows, 0, width, dtype=keys_values.dtype))
        elif rows != len(self.lengths):
            raise ValueError(f"the cache holds {len(self.lengths)} rows, but {rows} were given")
        elif self._sheets != list(range(len(self._store))):
            self._hold(self._store.take(self._sheets, axis=0))
        starts, self._sheets = self.lengths, list(range(rows))
        self.lengths = [start + length for start, length in zip(starts, lengths, strict=True)]

        old, capacity = self._store, self._store.shape[1]
        if max(self.lengths) > capacity:
            grown = max(*self.lengths, capacity + capacity // 2 + 8)
            self._hold(Matrix.zeros(rows, grown, width, dtype=old.dtype))
            self._store[:, :capacity] = old
        if len(set(starts)) == len(set(lengths)) == 1:
            new = keys_values.reshape(rows, lengths[0], width)
            self._store[:, starts[0] : self.lengths[0]] = new
            return
        done = 0
        for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            self._store[row, start : start + length] = keys_values[done : done + length]
            done += length

    def next_positions(self, lengths: list[int]) -> list[int]:
        """Those of the tokens that `extend` would append."""
        starts = self.lengths or [0] * len(lengths)
        return [start + i for start, n in zip(starts, lengths, strict=True) for i in range(n)]

    def attend(
        self, queries: Matrix, n_heads: int, lengths: Any, causal: bool = False, **options: Any
    ) -> Matrix:
        """`nn.attention` of flat queries over what each row has seen."""
        return nn.attention(
            queries, self._keys, self._values, n_heads, lengths=lengths, key_lengths=self.lengths,
            key_starts=[sheet * self._store.shape[1] for sheet in self._sheets], causal=causal,
            **options,
        )  # fmt: skip

    def select(self, rows: list[int]) -> None:
        """Keep these rows, in this order. A row may be named several times."""
        self._sheets = [self._sheets[row] for row in rows]
        self.lengths = [self.lengths[row] for row in rows]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy needs views of its own store."""
        vars(self).update(state)
        self._hold(self._store)

    def _hold(self, store: Matrix) -> None:
        """Of (sheets, capacity, keys and values side by side)."""
        sheets, capacity, width = store.shape
        table = store.reshape(sheets * capacity, width)
        self._store = store
        self._keys, self._values = table[:, : width // 2], table[:, width // 2 :]


def given(**options: Any) -> dict[str, Any]:
    """Those that are not None, so that a user's part need not take a keyword that is not in use."""
    return {name: value for name, value in options.items() if value is not None}
