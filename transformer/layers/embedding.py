"""From ids and positions to vectors."""

from itertools import chain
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
        self.weight = Parameter(Matrix.normal(vocab_size, d_model, std=std, seed=seed, dtype=dtype))

    def forward(self, ids: Any, *, lengths: Any = None) -> Matrix:
        self._keep(copied_integers(ids))
        return self._scaled(nn.embedding(self.weight.stored, ids))

    def backward(self, d_out: Any) -> None:
        (ids,) = self._take()
        d_out = self._scaled(asmatrix(d_out, self.dtype))
        self.weight._accumulate(
            nn.embedding_backward(d_out, self.weight.stored, ids, sparse=self.sparse)
        )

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


class PositionalEncoding(Module):
    """y = x + the sines and cosines of each token's position, which is below `max_seq_len`.

    Positions count from 0 in each sequence, unless `positions` gives one for each token: a flat
    list, or for a batch, a row for each sequence if they differ.
    """

    def __init__(self, d_model: int, max_seq_len: int, *, dtype: Any = "float32") -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, max_seq_len=max_seq_len)
        self.max_seq_len = max_seq_len
        self.table = nn.sinusoidal_positions(max_seq_len, d_model, dtype=dtype)

    def forward(self, x: Any, *, lengths: Any = None, positions: Any = None) -> Matrix:
        x = asmatrix(x, self.dtype)
        if x.ndim < 2:
            raise ValueError(f"expected shape (seq, d) or (batch, seq, d), not {x.shape}")
        if positions is None:
            lengths = x.shape[-2:-1] if lengths is None else lengths
            check_length(max(lengths, default=0), self.max_seq_len)
            positions = list(chain.from_iterable(map(range, lengths)))
        else:
            check_positions(positions, self.max_seq_len)
        encoded = nn.embedding(self.table, positions)
        if encoded.shape not in (x.shape, x.shape[-2:]):
            raise ValueError(f"positions of shape {encoded.shape} do not fit x of shape {x.shape}")
        self._keep()
        return encoded + asmatrix(x)

    def backward(self, d_out: Any) -> Matrix:
        self._take()
        return asmatrix(d_out, self.dtype)

    def _set_dtype(self, dtype: Any) -> None:
        super()._set_dtype(dtype)
        if self.table.dtype != self.dtype:  # a cast would keep float32's rounding
            self.table = nn.sinusoidal_positions(*self.table.shape, dtype=dtype)


def copied_integers(values: Any) -> Any:
    """Ids or lengths on one axis or two, safe from a caller who refills them before `backward`."""
    if values is None:
        return None
    if isinstance(values, list | tuple):
        nested = values and hasattr(values[0], "__len__")
        return list(map(copied_integers, values)) if nested else list(values)
    if hasattr(values, "copy"):
        return values.copy()
    return values.tolist() if hasattr(values, "tolist") else values


def check_length(length: int, max_seq_len: int) -> None:
    if length > max_seq_len:
        raise ValueError(f"a sequence has {length} tokens, but max_seq_len is {max_seq_len}")


def check_positions(positions: Any, max_seq_len: int) -> None:
    if not hasattr(positions, "__len__"):
        raise TypeError(f"positions must be a list of integers, not {positions!r:.40}")
    if len(positions) and hasattr(positions[0], "__len__"):
        positions = list(chain.from_iterable(positions))
    for position in (min(positions, default=0), max(positions, default=0)):
        if not 0 <= position < max_seq_len:
            raise ValueError(
                f"position {position} is out of range: it must be at least 0 and below "
                f"max_seq_len, which is {max_seq_len}"
            )
