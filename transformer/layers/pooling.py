"""From a sequence's tokens to one vector."""

from itertools import accumulate, pairwise

from fwmatrix import Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Json, Module, check_choice

MODES = ("mean", "sqrtn", "first", "last", "max")


class Pooling(Module):
    """From flat (tokens, d) to (sequences, d): the "mean", the sum over the root of the length
    ("sqrtn"), the "first" or "last" token, or each feature's "max". An empty one gives zeros."""

    def __init__(self, mode: str = "mean", *, dtype: DTypeLike = "float32") -> None:
        super().__init__(dtype=dtype)
        check_choice("the pooling", mode, MODES)
        self.mode = mode

    def forward(self, x: MatrixLike, *, lengths: list[int]) -> Matrix:
        x = asmatrix(x, self.dtype)
        if self.mode == "mean":
            return nn.mean_pool(x, lengths=lengths)
        if self.mode != "max":
            return nn.embedding(x, **self._bags(lengths))
        out = Matrix.zeros(len(lengths), x.shape[1], dtype=x.dtype)
        for row, span in _spans(lengths):
            out[row] = x[span].max(axis=0)
        return out

    def _bags(self, lengths: list[int]) -> Json:
        if self.mode == "sqrtn":
            return {"ids": list(range(sum(lengths))), "lengths": lengths, "combiner": "sqrtn"}
        ids = [span.start if self.mode == "first" else span.stop - 1 for _, span in _spans(lengths)]
        return {"ids": ids, "lengths": [min(length, 1) for length in lengths]}


def _spans(lengths: list[int]) -> list[tuple[int, slice]]:
    """Each sequence that is not empty, and its rows."""
    ends = enumerate(pairwise(accumulate(lengths, initial=0)))
    return [(row, slice(start, stop)) for row, (start, stop) in ends if stop > start]
