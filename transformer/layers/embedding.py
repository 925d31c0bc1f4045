"""From ids to vectors, and back."""

from typing import Any

from fwmatrix import Matrix, asmatrix, nn

from .module import Module, Seed, check_sizes
from .parameter import Parameter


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
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(vocab_size=vocab_size, d_model=d_model)
        self.scale, self.sparse = scale, sparse
        self.weight = Parameter._drawn(
            Matrix.normal, vocab_size, d_model, std=std, seed=seed, dtype=dtype
        )

    def forward(self, ids: Any, *, lengths: Any = None) -> Matrix:
        self._keep(copied_integers(ids))
        return self._scaled(nn.embedding(self.weight.stored, ids))

    def backward(self, d_out: Any) -> None:
        (ids,) = self._take()
        d_out = self._scaled(asmatrix(d_out, self.dtype))
        self.weight._accumulate(
            nn.embedding_backward(d_out, self.weight.stored, ids, sparse=self.sparse)
        )

    def _pack(self, precision: str | None) -> None:
        if precision == "int8":  # a lookup is no faster for it, but the table is smaller
            self.weight._pack(precision, transposed=True)

    def _scaled(self, x: Matrix) -> Matrix:
        return x if self.scale == 1 else self.scale * x


class TiedProjection(Module):
    """y = x weight', from (tokens, d_model) to a score for each row of an embedding's weight."""

    weight: Parameter

    @classmethod
    def of(cls, embedding: Embedding) -> "TiedProjection":
        """Not the constructor's work, since a checkpoint records only plain arguments."""
        projection = cls(dtype=embedding.dtype)
        projection.weight = embedding.weight
        return projection

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        return TiedProjection._consume(self, self._private(x))

    def _consume(self, x: Any) -> Matrix:
        x = asmatrix(x, self.dtype)
        self._keep(x)
        return nn.linear(x, self.weight.stored.T)

    def backward(self, d_out: Any) -> Matrix:
        (x,) = self._take()
        d_out = asmatrix(d_out, self.dtype)
        self.weight._accumulate(d_out.T * x)
        return nn.linear(d_out, self.weight.stored)

    def _pack(self, precision: str | None) -> None:
        self.weight._pack(precision, transposed=True)


def copied_integers(values: Any) -> Any:
    """Ids or lengths on one axis or two, safe from a caller who refills them before `backward`."""
    if values is None:
        return None
    if isinstance(values, (list, tuple)):
        nested = values and hasattr(values[0], "__len__")
        return list(map(copied_integers, values)) if nested else list(values)
    if hasattr(values, "copy"):
        return values.copy()
    return values.tolist() if hasattr(values, "tolist") else values
