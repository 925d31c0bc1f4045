"""What attention keeps from one step of decoding to the next."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from fwmatrix import Matrix, asmatrix, nn
from fwmatrix.typing import MatrixLike
from transformer.core import Lengths


class KeyValueCache:
    """For one step, the keys and values that one attention has seen of each row of the batch.

    A row's new tokens follow its first `lengths`. Its whole text has `totals`, which is more while
    a prompt is being read in chunks.
    """

    def __init__(
        self, rows: list[nn.KeyValues], lengths: Sequence[int] = (), totals: Sequence[int] = ()
    ) -> None:
        self.rows, self.lengths, self.totals = rows, lengths, totals

    def extend(
        self, keys_values: Matrix, lengths: Sequence[int], kv_heads: int, window: int | None = None
    ) -> None:
        """Append flat (tokens, 2 d) keys and values, of which row i has lengths[i]."""
        nn.remember(self.rows, keys_values, lengths, kv_heads=kv_heads, window=window)

    def fill(
        self,
        keys_values: Callable[..., Matrix],
        inputs: Sequence[MatrixLike],
        lengths: Lengths,
        kv_heads: int,
    ) -> None:
        """Gives each row that is still empty `keys_values` of its share of the flat inputs."""
        if all(map(len, self.rows)):
            return
        lengths = lengths or [len(asmatrix(inputs[0]))]
        starts = [0, *accumulate(lengths)]
        empty = [i for i, row in enumerate(self.rows) if not len(row)]
        places = [place for i in empty for place in range(starts[i], starts[i + 1])]
        new = keys_values(*(asmatrix(x).take(places, axis=0) for x in inputs))
        nn.remember(
            [self.rows[i] for i in empty], new, [lengths[i] for i in empty], kv_heads=kv_heads
        )

    def attend(self, queries: Matrix, n_heads: int, lengths: Lengths, **options: Any) -> Matrix:
        """`nn.attention` of flat queries over what each row has seen."""
        return nn.cached_attention(
            queries, self.rows, n_heads, lengths=lengths or [len(queries)], **options
        )
