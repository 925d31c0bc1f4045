"""From ids to vectors, and back."""

from collections.abc import Sequence

from fwmatrix import Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Packing, Parameter, Seed, bypassable, check_sizes


class Embedding(Module):
    """y = scale weight[ids]: (tokens, d_model) for a list of ids, (batch, seq, d_model) for rows.

    The weights start as normal numbers of size `std`. With `sparse`, an optimiser steps only the
    rows that were used, which is much faster for a large table.
    """

    def __init__(
        self,
        vocab_size: int,
        d_model: int,
        *,
        std: float = 1.0,
        scale: float = 1.0,
        sparse: bool = False,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(vocab_size=vocab_size, d_model=d_model)
        self.scale, self.sparse = scale, sparse
        self.weight = Parameter._drawn(
            Matrix.normal, vocab_size, d_model, std=std, seed=seed, dtype=dtype
        )

    def forward(
        self, ids: Sequence[int] | Sequence[Sequence[int]], *, lengths: Lengths = None
    ) -> Matrix:
        rows = nn.embedding(self.weight.stored, ids, sparse=self.sparse)
        return rows if self.scale == 1 else self.scale * rows

    def _packings(self, precision: str | None) -> dict[Parameter, Packing]:
        is_smaller = precision not in (None, str(self.dtype))  # a lookup is no faster for it
        return {self.weight: Packing(precision, transposed=True)} if is_smaller else {}


class TiedProjection(Module):
    """y = x weight', from (tokens, d_model) to a score for each row of an embedding's weight."""

    def __init__(self, embedding: Embedding) -> None:
        super().__init__(dtype=embedding.dtype)
        self.weight = embedding.weight

    @bypassable
    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        return nn.linear(asmatrix(x, self.dtype), self.weight.stored.T)

    def _packings(self, precision: str | None) -> dict[Parameter, Packing]:
        return {self.weight: Packing(precision, transposed=True)}
