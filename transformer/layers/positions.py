"""Positions: added to a token's vector or to its scores, or turning its queries and keys."""

import math
import operator
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeAlias

from fwmatrix import Matrix, asmatrix, nn, outer, stack
from fwmatrix.typing import DType, DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Parameter, Seed, check_sizes

Positions: TypeAlias = Sequence[int] | Sequence[Sequence[int]] | None
Frequencies: TypeAlias = int | tuple[float, ...]  # a width stands for the usual ones


class PositionalEncoding(Module):
    """y = x + the sines and cosines of each token's position, which is below `max_seq_len`.

    Positions count from 0 in each sequence, unless `positions` gives one for each token: a flat
    list, or for a batch, a row for each sequence if they differ.
    """

    def __init__(self, d_model: int, max_seq_len: int, *, dtype: DTypeLike = "float32") -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, max_seq_len=max_seq_len)
        self.d_model, self.max_seq_len = d_model, max_seq_len

    def forward(
        self, x: MatrixLike, *, lengths: Lengths = None, positions: Positions = None
    ) -> Matrix:
        x = asmatrix(x, self.dtype)
        if x.shape[-1] != self.d_model:
            raise ValueError(f"positions of width {self.d_model} do not fit x of shape {x.shape}")
        return _added(x, sinusoids(x, self.d_model, lengths, positions, self.max_seq_len))


class LearnedPositions(Module):
    """y = x + weight[offset + position], with the positions of PositionalEncoding."""

    offset = 0

    def __init__(
        self,
        d_model: int,
        max_seq_len: int,
        *,
        offset: int = 0,
        std: float = 1.0,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, max_seq_len=max_seq_len)
        if operator.index(offset) < 0:
            raise ValueError(f"offset must be at least 0, not {offset}")
        self.offset = offset
        self.weight = Parameter._drawn(
            Matrix.normal, offset + max_seq_len, d_model, std=std, seed=seed, dtype=dtype
        )

    def forward(
        self, x: MatrixLike, *, lengths: Lengths = None, positions: Positions = None
    ) -> Matrix:
        x = asmatrix(x, self.dtype)
        table = self.weight.value[self.offset :] if self.offset else self.weight.stored
        if positions is None:
            positions = counted(_checked_lengths(x, lengths, table.shape[0]))
        else:
            highest_position(positions, table.shape[0])
        return _added(x, nn.embedding(table, positions))


class RelativePositions(Module):
    """`nn.attention`'s relative_bias for sequences up to some length: for each head, a learned
    number for each bucket of distances, as in T5.

    Half of the buckets are for single distances. The rest grow geometrically up to `reach`, past
    which all are alike. Unless it is `causal`, each direction has half of them all.
    """

    def __init__(
        self,
        n_heads: int,
        buckets: int = 32,
        reach: int = 128,
        *,
        causal: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(n_heads=n_heads, buckets=buckets, reach=reach)
        if not 4 <= buckets < 2 * reach:
            raise ValueError(f"{buckets} buckets must be at least 4, and below twice their reach")
        self.reach, self.causal = reach, causal
        self.weight = Parameter._drawn(Matrix.zeros, buckets, n_heads, dtype=dtype)

    def forward(self, length: int) -> Matrix:
        room = 1 << length.bit_length()  # so that few lists are ever made
        ids = _buckets(room, self.weight.shape[0], self.reach, self.causal)
        return nn.embedding(self.weight.stored, ids[room - length : room + length + 1]).T.copy()


@lru_cache(16)
def _buckets(furthest: int, count: int, reach: int, causal: bool) -> list[int]:
    """For a key from that many places before its query to that many after."""
    count = count if causal else count // 2
    single = count // 2

    def bucket(distance: int) -> int:
        if distance < single:
            return distance
        share = math.log(distance / single) / math.log(reach / single)
        return min(single + int(share * (count - single) + 1e-9), count - 1)

    away = list(map(bucket, range(furthest + 1)))
    return away[::-1] + [0 if causal else count + each for each in away[1:]]


def sinusoids(
    x: Matrix,
    frequencies: Frequencies,
    lengths: Lengths,
    positions: Positions,
    limit: int = sys.maxsize,
    starts: Sequence[int] = (),
) -> Matrix:
    """A row of `_angles` for each token. Without `positions`, they count from `starts`, or 0."""
    if positions is None:
        return _counted_sinusoids(
            frequencies, x.dtype, _checked_lengths(x, lengths, limit), *starts
        )
    room = 1 << highest_position(positions, limit).bit_length()  # so that few tables are ever made
    return nn.embedding(_angles(room, frequencies, x.dtype), positions)


@lru_cache(4)  # every layer asks for the same
def _counted_sinusoids(
    frequencies: Frequencies, dtype: DType, lengths: tuple[int, ...], *starts: int
) -> Matrix:
    positions = counted(lengths, starts)
    room = 1 << max(positions, default=0).bit_length()
    return nn.embedding(_angles(room, frequencies, dtype), positions)


@lru_cache(16)
def _angles(length: int, frequencies: Frequencies, dtype: DType) -> Matrix:
    """For each position, the sine and cosine of each frequency times it."""
    if isinstance(frequencies, int):
        return nn.sinusoidal_positions(length, frequencies, dtype=dtype)
    angles = outer(Matrix.arange(length), Matrix(frequencies))
    return Matrix(stack([angles.sin(), angles.cos()], axis=-1).reshape(length, -1), dtype)


def _checked_lengths(x: Matrix, lengths: Lengths, limit: int) -> tuple[int, ...]:
    if x.ndim < 2:
        raise ValueError(f"expected shape (seq, d) or (batch, seq, d), not {x.shape}")
    lengths = x.shape[-2:-1] if lengths is None else tuple(lengths)
    check_length(max(lengths or [0]), limit)
    return lengths


def counted(lengths: Sequence[int], starts: Sequence[int] = ()) -> list[int]:
    """Each token's position, in flat sequences that go on from `starts`, or from 0."""
    starts = starts or [0] * len(lengths)
    return list(chain.from_iterable(map(range, starts, map(operator.add, starts, lengths))))


def _added(x: Matrix, encoded: Matrix) -> Matrix:
    if (shape := encoded.shape) != x.shape and shape != x.shape[-2:]:
        raise ValueError(f"positions of shape {shape} do not fit x of shape {x.shape}")
    return x + encoded


def check_length(length: int, max_seq_len: int) -> None:
    if length > max_seq_len:
        raise ValueError(f"a sequence has {length} tokens, but max_seq_len is {max_seq_len}")


def highest_position(positions: Sequence[Any], max_seq_len: int) -> int:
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
    return int(position)
