"""Attention from one sequence to another. Flat inputs take `lengths` for the queries' sequences,
and `key_lengths` or `memory_lengths` for the other side's.

While decoding, an empty `cache` is filled with the keys and values, and a filled one stands in for
them.
"""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn
from transformer.core.checks import Seed, check_sizes
from transformer.core.module import Module

from .attention import Heads
from .cache import KeyValueCache
from .inspection import attend, watch_attention
from .linear import Linear, glorot


class Attention(Module):
    """y = softmax(q k' / sqrt(d_model)) v, where q = query Wq, k = key Wk and v = value Wv.

    It has one head and no bias. The inputs are (seq, d_model), (batch, seq, d_model) or flat.
    """

    _input_count = 3

    def __init__(self, d_model: int, *, dtype: Any = "float32", seed: Seed = None) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model)
        seed = Generator(seed)
        self.Wq, self.Wk, self.Wv = (glorot(d_model, d_model, dtype, seed) for _ in range(3))

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        *,
        lengths: Any = None,
        key_lengths: Any = None,
        cache: KeyValueCache | None = None,
    ) -> Matrix:
        q = nn.linear(asmatrix(query, self.dtype), self.Wq.stored)
        if cache is None or not cache.lengths:
            k = nn.linear(asmatrix(key, self.dtype), self.Wk.stored)
            v = nn.linear(asmatrix(value, self.dtype), self.Wv.stored)
            if cache is None:
                return attend(q, (k, v), 1, lengths=lengths, key_lengths=key_lengths)
            cache.extend(concatenate([k, v], axis=-1), key_lengths)
        return cache.attend(q, 1, lengths)

    def attention_weights(self, query: Any, key: Any) -> Matrix:
        """For one sequence, the (1, queries, keys) weights."""
        return watch_attention(self.forward, query, key, key)[0]


class CrossAttention(Heads):
    """q = query(x); [k v] = key_value(memory); y = output(attention(q, k, v)), head by head."""

    _input_count = 2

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
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        seed = Generator(seed)
        super().__init__(n_heads, kv_heads, scale, attention_dropout, dtype, seed)
        queries, keys = self._widths(d_model, head_size)
        linear: dict[str, Any] = {"bias": bias, "dtype": dtype, "seed": seed}
        self.query = Linear(d_model, queries, **linear)
        self.key_value = Linear(d_model, 2 * keys, **linear)
        self.output = Linear(queries, d_model, **linear)

    def forward(
        self,
        x: Any,
        memory: Any,
        *,
        lengths: Any = None,
        memory_lengths: Any = None,
        cache: KeyValueCache | None = None,
    ) -> Any:
        q, options = self.query.forward(x), self._kernel_options(lengths=lengths)
        if cache is None:
            keys_values, options["key_lengths"] = self.key_value.forward(memory), memory_lengths
            return self.output.forward(attend(q, keys_values, self.n_heads, **options))
        if not cache.lengths:
            cache.extend(self.key_value.forward(memory), memory_lengths)
        return self.output.forward(cache.attend(q, self.n_heads, **options))

    def _fused(self) -> dict[str, list[int]]:
        return {"key_value": [self.key_value.weight.shape[1] // 2] * 2}
