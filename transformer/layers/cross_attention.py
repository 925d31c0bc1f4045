"""Attention from one sequence to another. Flat inputs take `lengths` for the queries' sequences,
and `key_lengths` or `memory_lengths` for the other side's.

While decoding, `cache` keeps each row's keys and values, so they are computed once.
"""

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Json, Lengths, Module, Seed, bypassable, check_sizes

from .attention import MultiHeadAttention, MultiHeadBase
from .cache import KeyValueCache
from .inspection import attend, watch_attention
from .linear import Linear, glorot


class Attention(Module):
    """y = softmax(q k' / sqrt(d_model)) v, where q = query Wq, k = key Wk and v = value Wv.

    It has one head and no bias. The inputs are (seq, d_model), (batch, seq, d_model) or flat.
    """

    def __init__(self, d_model: int, *, dtype: DTypeLike = "float32", seed: Seed = None) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model)
        seed = Generator(seed)
        self.Wq, self.Wk, self.Wv = (glorot(d_model, d_model, dtype, seed) for _ in range(3))

    @bypassable
    def forward(
        self,
        query: MatrixLike,
        key: MatrixLike,
        value: MatrixLike,
        *,
        lengths: Lengths = None,
        key_lengths: Lengths = None,
        cache: KeyValueCache | None = None,
    ) -> Matrix:
        q = nn.linear(asmatrix(query, self.dtype), self.Wq.stored)
        if cache is None:
            keys_values = self._keys(key), self._values(value)
            return attend(q, keys_values, 1, lengths=lengths, key_lengths=key_lengths)
        cache.fill(self._side_by_side, [key, value], key_lengths, kv_heads=1)
        return cache.attend(q, 1, lengths)

    def attention_weights(self, query: MatrixLike, key: MatrixLike) -> Matrix:
        """For one sequence, the (1, queries, keys) weights."""
        return watch_attention(self.forward, query, key, key)[0]

    def _keys(self, key: MatrixLike) -> Matrix:
        return nn.linear(asmatrix(key, self.dtype), self.Wk.stored)

    def _values(self, value: MatrixLike) -> Matrix:
        return nn.linear(asmatrix(value, self.dtype), self.Wv.stored)

    def _side_by_side(self, key: Matrix, value: Matrix) -> Matrix:
        return concatenate([self._keys(key), self._values(value)], axis=-1)


class CrossAttention(MultiHeadBase):
    """q = query(x); [k v] = key_value(memory); y = output(attention(q, k, v)), head by head."""

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        *,
        kv_heads: int | None = None,
        head_size: int | None = None,
        scale: float | None = None,
        bias: bool = True,
        attention_dropout: float = 0.0,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        seed = Generator(seed)
        super().__init__(n_heads, kv_heads, scale, attention_dropout, dtype, seed)
        queries, keys = self._widths(d_model, head_size)
        linear: Json = {"bias": bias, "dtype": dtype, "seed": seed}
        self.query = Linear(d_model, queries, **linear)
        self.key_value = Linear(d_model, 2 * keys, **linear)
        self.output = Linear(queries, d_model, **linear)

    @classmethod
    def like(cls, other: MultiHeadAttention, seed: Seed) -> "CrossAttention":
        """With the heads, the scale and the dropout of a self-attention."""
        queries, d_model = other.output.weight.shape
        return cls(
            d_model, other.n_heads, kv_heads=other.kv_heads, head_size=queries // other.n_heads,
            scale=other.scale, bias=other.output.bias is not None, dtype=other.dtype, seed=seed,
            attention_dropout=other.dropout.rate if other.dropout else 0.0,
        )  # fmt: skip

    @bypassable
    def forward(
        self,
        x: MatrixLike,
        memory: MatrixLike,
        *,
        lengths: Lengths = None,
        memory_lengths: Lengths = None,
        cache: KeyValueCache | None = None,
    ) -> Matrix:
        q, options = self.query.forward(x), self._kernel_options({"lengths": lengths})
        if cache is None:
            keys_values, options["key_lengths"] = self.key_value.forward(memory), memory_lengths
            return self.output.forward(attend(q, keys_values, self.n_heads, **options))
        cache.fill(self.key_value.forward, [memory], memory_lengths, self.kv_heads or self.n_heads)
        return self.output.forward(cache.attend(q, self.n_heads, **options))

    def _fused(self) -> dict[str, list[int]]:
        return {"key_value": [self.key_value.weight.shape[1] // 2] * 2}
