"""Multi-head self-attention."""

import math
import sys
from collections.abc import Sequence

from fwmatrix import Generator, Matrix, concatenate, nn, where
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Json, Lengths, Module, Parameter, Seed, check_sizes

from .cache import KeyValueCache
from .dropout import Dropout
from .inspection import attend, is_watched, watch_attention
from .linear import Linear
from .norm import RMSNorm
from .positions import Positions, highest_position, sinusoids


class MultiHeadBase(Module):
    """What self-attention and cross-attention share: their heads, and dropout of their weights."""

    kv_heads: int | None = None
    scale: float | None = None
    dropout: Dropout | None = None

    def __init__(
        self,
        n_heads: int,
        kv_heads: int | None,
        scale: float | None,
        rate: float,
        dtype: DTypeLike,
        seed: Seed,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(n_heads=n_heads, kv_heads=1 if kv_heads is None else kv_heads)
        if n_heads % (kv_heads or 1):
            raise ValueError(f"n_heads ({n_heads}) must be divisible by kv_heads ({kv_heads})")
        self.n_heads, self.kv_heads, self.scale = n_heads, kv_heads, scale
        self.dropout = Dropout(rate, dtype=dtype, seed=seed) if rate else None

    def _widths(self, d_model: int, head_size: int | None) -> tuple[int, int]:
        """Of the queries, and of the keys or the values."""
        check_sizes(d_model=d_model, head_size=1 if head_size is None else head_size)
        if head_size is None and d_model % self.n_heads:
            raise ValueError(f"d_model ({d_model}) must be divisible by n_heads ({self.n_heads})")
        size = head_size or d_model // self.n_heads
        return size * self.n_heads, size * (self.kv_heads or self.n_heads)

    def _kernel_options(self, options: Json) -> Json:
        options["kv_heads"], options["scale"] = self.kv_heads, self.scale
        if self.dropout and self.training:
            options |= {"dropout": self.dropout.rate, "seed": self.dropout.generator}
        return options


class MultiHeadAttention(MultiHeadBase):
    """[q k v] = qkv(x); y = output(softmax(scale q k' + mask) v), head by head.

    x is (seq, d_model), (batch, seq, d_model), or flat (tokens, d_model) with `lengths`. With
    `causal`, a position sees only itself and those before it. With `window`, it sees only those at
    a distance below that. `head_size` is d_model / n_heads by default, and `scale` is
    1 / sqrt(head_size). With `kv_heads`, the query heads share that many heads of keys and values.
    `qkv_bias` is `bias` by default.

    With `qk_norm`, each head of q and k goes through an RMSNorm with that `eps`. With `rotary`,
    they are then turned by their positions, at the usual angles a token or at
    `rotary_frequencies`. If those are fewer than half a head, its last features are not turned.
    What is turned is multiplied by `rotary_gain`. With `long_rotary`, a length and other
    frequencies, a text of more than that length is turned by those throughout.

    `mask` and `relative_bias` are `nn.attention`'s. While decoding, flat input follows what `cache`
    holds, and is added to it.
    """

    window: int | None = None
    rotary = False
    rotary_frequencies: tuple[float, ...] | None = None
    rotary_gain = 1.0
    long_rotary: tuple[int, tuple[float, ...]] | None = None
    query_norm: Module | None = None
    key_norm: Module | None = None

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        causal: bool = False,
        *,
        kv_heads: int | None = None,
        head_size: int | None = None,
        scale: float | None = None,
        window: int | None = None,
        rotary: bool = False,
        rotary_frequencies: Sequence[float] | None = None,
        rotary_gain: float = 1.0,
        long_rotary: tuple[int, Sequence[float]] | None = None,
        qk_norm: bool = False,
        eps: float = 1e-5,
        bias: bool = True,
        qkv_bias: bool | None = None,
        attention_dropout: float = 0.0,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        seed = Generator(seed)
        super().__init__(n_heads, kv_heads, scale, attention_dropout, dtype, seed)
        queries, keys = self._widths(d_model, head_size)
        size = queries // n_heads
        if rotary and size % 2:
            raise ValueError(f"rotary positions need an even head size, not {size}")
        check_sizes(window=1 if window is None else window)
        self.causal, self.window, self.rotary = causal, window, rotary
        self._set_rotation(size // 2, rotary_frequencies, rotary_gain, long_rotary)
        qkv_bias = bias if qkv_bias is None else qkv_bias
        self.qkv = Linear(d_model, queries + 2 * keys, bias=qkv_bias, dtype=dtype, seed=seed)
        self.output = Linear(queries, d_model, bias=bias, dtype=dtype, seed=seed)
        if qk_norm:
            self.query_norm, self.key_norm = (RMSNorm(size, eps=eps, dtype=dtype) for _ in "qk")

    def forward(
        self,
        x: MatrixLike,
        *,
        lengths: Lengths = None,
        cache: KeyValueCache | None = None,
        mask: MatrixLike | None = None,
        positions: Positions = None,
        relative_bias: MatrixLike | None = None,
    ) -> Matrix:
        qkv = self.qkv.forward(x)
        size = self._head_size(qkv)
        if self.query_norm is not None and self.key_norm is not None:
            qkv = self._normed(qkv, size, self.query_norm, self.key_norm)
        if self.rotary:
            qkv = self._rotated(qkv, size, self._angles(qkv, size, lengths, cache, positions))
        elif positions is not None:
            raise TypeError("positions are for an attention that is rotary")
        options: Json = {"lengths": lengths, "causal": self.causal, "window": self.window}
        options = self._kernel_options(options)
        if mask is not None or relative_bias is not None:
            options |= {"mask": mask, "relative_bias": relative_bias}
        if cache is None and not is_watched():
            return self.output.forward(nn.self_attention(qkv, self.n_heads, **options))
        d = self.n_heads * size
        q, keys_values = qkv[..., :d], qkv[..., d:]
        if cache is None:
            return self.output.forward(attend(q, keys_values, self.n_heads, **options))
        cache.extend(keys_values, lengths or [len(qkv)], self.kv_heads or self.n_heads, self.window)
        return self.output.forward(cache.attend(q, self.n_heads, **options))

    def attention_weights(self, x: MatrixLike) -> Matrix:
        """For one sequence, the (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.forward, x)[0]

    @property
    def cache_breaks(self) -> tuple[int, ...]:
        """The lengths that a text cannot grow past without all its keys changing."""
        return () if self.long_rotary is None else self.long_rotary[:1]

    def _set_rotation(
        self,
        most: int,
        frequencies: Sequence[float] | None,
        gain: float,
        long: tuple[int, Sequence[float]] | None,
    ) -> None:
        count = most if frequencies is None else len(frequencies)
        if frequencies is not None:
            if not self.rotary or not 0 < count <= most:
                raise ValueError(
                    f"rotary_frequencies are {most} numbers or fewer, for rotary positions"
                )
            self.rotary_frequencies = tuple(map(float, frequencies))
        if gain != 1:
            if not self.rotary or not 0 < gain < math.inf:
                raise ValueError("rotary_gain is a positive number, for rotary positions")
            self.rotary_gain = float(gain)
        if long is not None:
            if not self.rotary or len(long) != 2 or len(long[1]) != count:
                raise ValueError(
                    f"long_rotary is a length and {count} frequencies, for rotary positions"
                )
            check_sizes(long_rotary=long[0])
            self.long_rotary = long[0], tuple(map(float, long[1]))

    def _fused(self) -> dict[str, list[int]]:
        size = self._head_size(self.qkv.weight)
        return {"qkv": [size * self.n_heads, *[size * (self.kv_heads or self.n_heads)] * 2]}

    def _head_size(self, qkv: Matrix | Parameter) -> int:
        return qkv.shape[-1] // (self.n_heads + 2 * (self.kv_heads or self.n_heads))

    def _normed(self, qkv: Matrix, size: int, query_norm: Module, key_norm: Module) -> Matrix:
        queries, keys = size * self.n_heads, size * (self.kv_heads or self.n_heads)
        q, k = qkv[..., :queries], qkv[..., queries:-keys]
        q = query_norm.forward(q.reshape(-1, size)).reshape(q.shape)
        k = key_norm.forward(k.reshape(-1, size)).reshape(k.shape)
        return concatenate([q, k, qkv[..., -keys:]], axis=-1)

    def _rotated(self, qkv: Matrix, size: int, angles: Matrix) -> Matrix:
        turned = self.n_heads + (self.kv_heads or self.n_heads)
        if (width := angles.shape[-1]) == size:
            return _turn(qkv, angles, turned)
        *tokens, count = *qkv.shape[:-1], qkv.shape[-1] // size
        heads = qkv.reshape(*tokens, count, size)
        first = _turn(heads[..., :width].reshape(*tokens, count * width), angles, turned)
        parts = first.reshape(*tokens, count, width), heads[..., width:]
        return concatenate(parts, axis=-1).reshape(qkv.shape)

    def _angles(
        self,
        qkv: Matrix,
        size: int,
        lengths: Lengths,
        cache: KeyValueCache | None,
        positions: Positions,
    ) -> Matrix:
        """Each token's sines and cosines, times the gain."""
        starts = cache.lengths if cache else ()
        angles = sinusoids(qkv, self.rotary_frequencies or size, lengths, positions, starts=starts)
        if self.long_rotary is not None:
            limit, frequencies = self.long_rotary
            if positions is not None:  # which need not say where a text ends, so all count as one
                totals: Sequence[int] = [highest_position(positions, sys.maxsize) + 1]
            else:
                totals = cache.totals if cache else lengths or qkv.shape[-2:-1]
            if max(totals) > limit:
                long = sinusoids(qkv, frequencies, lengths, positions, starts=starts)
                if min(totals) <= limit:
                    rows = zip(totals, lengths or (), strict=True)
                    is_long = [[total > limit] for total, length in rows for _ in range(length)]
                    long = where(Matrix(is_long, qkv.dtype), long, angles)
                angles = long
        return angles if self.rotary_gain == 1 else self.rotary_gain * angles


def _turn(x: Matrix, angles: Matrix, n_heads: int) -> Matrix:
    """`nn.rotary`, where each sequence of a batch may have angles of its own."""
    if angles.ndim == 2:
        return nn.rotary(x, angles, n_heads)
    flat, angles = x.reshape(-1, x.shape[-1]), angles.reshape(-1, angles.shape[-1])
    return nn.rotary(flat, angles, n_heads).reshape(x.shape)
