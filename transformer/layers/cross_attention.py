"""Attention from one sequence to another. Packed inputs take `lengths` for the queries' sequences,
and `key_lengths` or `memory_lengths` for the other side's.

While decoding, an empty `cache` is filled with the keys and values, and a filled one stands in for
them.
"""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn

from .attention import check_heads
from .cache import KeyValueCache
from .embedding import copied_integers
from .inspection import is_watched, report_attention, watch_attention
from .linear import Linear, glorot
from .module import Module, Seed, check_sizes


class Attention(Module):
    """y = softmax(q k' / sqrt(d_model)) v, where q = query Wq, k = key Wk and v = value Wv.

    It has one head and no bias. The inputs are (seq, d_model), (batch, seq, d_model) or packed.
    """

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
        query = self._private(query)
        q = nn.linear(query, self.Wq.stored)
        if cache is None or not cache.lengths:
            key, value = self._private(key), self._private(value)
            k, v = nn.linear(key, self.Wk.stored), nn.linear(value, self.Wv.stored)
            if cache is None:
                layout = _layout(lengths, key_lengths)
                self._keep((query, key, value), (q, k, v), layout)
                if is_watched():
                    report_attention(q, k, 1, False)
                return nn.attention(q, k, v, **layout)
            cache.extend(concatenate([k, v], axis=-1), key_lengths)
        return cache.attend(q, 1, lengths, False)

    def attention_weights(self, query: Any, key: Any) -> Matrix:
        """For one sequence, the (1, queries, keys) weights."""
        return watch_attention(self.forward, query, key, key)[0]

    def backward(self, d_out: Any) -> tuple[Matrix, ...]:
        """(d_query, d_key, d_value)"""
        inputs, projected, layout = self._take()
        gradients = nn.attention_backward(asmatrix(d_out, self.dtype), *projected, **layout)
        d_inputs = []
        for d, x, weight in zip(gradients, inputs, (self.Wq, self.Wk, self.Wv), strict=True):
            d_x, d_weight = nn.linear_backward(d, x, weight.stored)
            weight._accumulate(d_weight)
            d_inputs.append(d_x)
        return tuple(d_inputs)


class CrossAttention(Module):
    """q = query(x); [k v] = key_value(memory); y = output(attention(q, k, v)), head by head."""

    def __init__(
        self, d_model: int, n_heads: int, *, dtype: Any = "float32", seed: Seed = None
    ) -> None:
        super().__init__(dtype=dtype)
        check_heads(d_model, n_heads)
        seed = Generator(seed)
        self.n_heads = n_heads
        self.query = Linear(d_model, d_model, dtype=dtype, seed=seed)
        self.key_value = Linear(d_model, 2 * d_model, dtype=dtype, seed=seed)
        self.output = Linear(d_model, d_model, dtype=dtype, seed=seed)

    def forward(
        self,
        x: Any,
        memory: Any,
        *,
        lengths: Any = None,
        memory_lengths: Any = None,
        cache: KeyValueCache | None = None,
    ) -> Matrix:
        q = self.query.forward(x)
        if cache is not None:
            if not cache.lengths:
                cache.extend(self.key_value.forward(memory), memory_lengths)
            return self.output._consume(cache.attend(q, self.n_heads, lengths, False))
        keys_values, d = self.key_value.forward(memory), q.shape[-1]
        k, v, layout = keys_values[..., :d], keys_values[..., d:], _layout(lengths, memory_lengths)
        self._keep(q, k, v, layout)
        if is_watched():
            report_attention(q, k, self.n_heads, False)
        return self.output._consume(nn.attention(q, k, v, self.n_heads, **layout))

    def backward(self, d_out: Any) -> tuple[Matrix, Matrix]:
        """(d_x, d_memory)"""
        q, k, v, layout = self._take()
        d_context = self.output.backward(d_out)
        d_q, d_k, d_v = nn.attention_backward(d_context, q, k, v, self.n_heads, **layout)
        return self.query.backward(d_q), self.key_value.backward(concatenate([d_k, d_v], axis=-1))


def _layout(lengths: Any, key_lengths: Any) -> dict[str, Any]:
    return {"lengths": copied_integers(lengths), "key_lengths": copied_integers(key_lengths)}
