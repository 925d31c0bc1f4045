"""The encoder and decoder blocks."""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix

from .attention import MultiHeadAttention
from .cache import KeyValueCache, with_cache
from .cross_attention import CrossAttention
from .dropout import Dropout
from .linear import FeedForward
from .module import Module, Seed
from .norm import LayerNorm


class EncoderBlock(Module):
    """Self-attention, then a feed-forward network. Each step f is x = norm(x + dropout(f(x))),
    or with `norm_first`, x = x + dropout(f(norm(x))).

    `d_ff` is 4 d_model by default. Any part can be replaced by a Module of the same shapes.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_ff: int | None = None,
        *,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        causal: bool = False,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        seed = Generator(seed)
        d_ff = 4 * d_model if d_ff is None else d_ff
        self.norm_first = norm_first
        self.attention: Module = MultiHeadAttention(
            d_model, n_heads, causal, dtype=dtype, seed=seed
        )
        self.dropout1: Module = Dropout(dropout, dtype=dtype, seed=seed)
        self.norm1: Module = LayerNorm(d_model, dtype=dtype)
        self.feed_forward: Module = FeedForward(
            d_model, d_ff, activation=activation, dtype=dtype, seed=seed
        )
        self.dropout2: Module = Dropout(dropout, dtype=dtype, seed=seed)
        self.norm2: Module = LayerNorm(d_model, dtype=dtype)

    def forward(self, x: Any, *, lengths: Any = None, cache: KeyValueCache | None = None) -> Matrix:
        x, layout = asmatrix(x, self.dtype), with_cache(cache, lengths=lengths)
        if self.norm_first:
            attended = self.attention.forward(self.norm1.forward(x), **layout)
            x = x + self.dropout1.forward(attended)
            x = x + self.dropout2.forward(self.feed_forward._consume(self.norm2._consume(x)))
        else:
            attended = self.attention.forward(x, **layout)
            x = self.norm1._consume(x + self.dropout1.forward(attended))
            x = self.norm2._consume(x + self.dropout2.forward(self.feed_forward._consume(x)))
        return asmatrix(x, self.dtype)

    def backward(self, d_out: Any) -> Matrix:
        d = asmatrix(d_out, self.dtype)
        if self.norm_first:
            d = d + self.norm2.backward(self.feed_forward.backward(self.dropout2.backward(d)))
            d = d + self.norm1.backward(self.attention.backward(self.dropout1.backward(d)))
        else:
            d = self.norm2.backward(d)
            d = self.norm1.backward(d + self.feed_forward.backward(self.dropout2.backward(d)))
            d = d + self.attention.backward(self.dropout1.backward(d))
        return asmatrix(d, self.dtype)


class DecoderBlock(Module):
    """Causal self-attention, attention to the encoder's `memory`, then a feed-forward network.

    The steps, the options and the replacing of parts are as in EncoderBlock. Packed input takes
    `lengths` and `memory_lengths`. While decoding, `cache` is a pair, one for each attention.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_ff: int | None = None,
        *,
        dropout: float = 0.0,
        norm_first: bool = False,
        activation: str = "relu",
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        drawn: dict[str, Any] = {"dtype": dtype, "seed": Generator(seed)}
        d_ff = 4 * d_model if d_ff is None else d_ff
        self.norm_first = norm_first
        self.attention: Module = MultiHeadAttention(d_model, n_heads, True, **drawn)
        self.dropout1: Module = Dropout(dropout, **drawn)
        self.norm1: Module = LayerNorm(d_model, dtype=dtype)
        self.cross_attention: Module = CrossAttention(d_model, n_heads, **drawn)
        self.dropout2: Module = Dropout(dropout, **drawn)
        self.norm2: Module = LayerNorm(d_model, dtype=dtype)
        self.feed_forward: Module = FeedForward(d_model, d_ff, activation=activation, **drawn)
        self.dropout3: Module = Dropout(dropout, **drawn)
        self.norm3: Module = LayerNorm(d_model, dtype=dtype)

    def forward(
        self,
        x: Any,
        memory: Any,
        *,
        lengths: Any = None,
        memory_lengths: Any = None,
        cache: tuple[KeyValueCache, KeyValueCache] | None = None,
    ) -> Matrix:
        x, (own_cache, memory_cache) = asmatrix(x, self.dtype), cache or (None, None)
        own = with_cache(own_cache, lengths=lengths)
        cross = with_cache(memory_cache, lengths=lengths, memory_lengths=memory_lengths)
        if self.norm_first:
            x = x + self.dropout1.forward(self.attention.forward(self.norm1.forward(x), **own))
            recalled = self.cross_attention.forward(self.norm2._consume(x), memory, **cross)
            x = x + self.dropout2.forward(recalled)
            x = x + self.dropout3.forward(self.feed_forward._consume(self.norm3._consume(x)))
        else:
            x = self.norm1._consume(x + self.dropout1.forward(self.attention.forward(x, **own)))
            recalled = self.cross_attention.forward(x, memory, **cross)
            x = self.norm2._consume(x + self.dropout2.forward(recalled))
            x = self.norm3._consume(x + self.dropout3.forward(self.feed_forward._consume(x)))
        return asmatrix(x, self.dtype)

    def backward(self, d_out: Any) -> tuple[Matrix, Matrix]:
        """(d_x, d_memory)"""
        d = asmatrix(d_out, self.dtype)
        if self.norm_first:
            d = d + self.norm3.backward(self.feed_forward.backward(self.dropout3.backward(d)))
            d_query, d_memory = self.cross_attention.backward(self.dropout2.backward(d))
            d = d + self.norm2.backward(d_query)
            d = d + self.norm1.backward(self.attention.backward(self.dropout1.backward(d)))
        else:
            d = self.norm3.backward(d)
            d = self.norm2.backward(d + self.feed_forward.backward(self.dropout3.backward(d)))
            d_query, d_memory = self.cross_attention.backward(self.dropout2.backward(d))
            d = self.norm1.backward(d + d_query)
            d = d + self.attention.backward(self.dropout1.backward(d))
        return asmatrix(d, self.dtype), asmatrix(d_memory, self.dtype)
