"""The encoder block."""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix

from .attention import MultiHeadAttention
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

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        x = asmatrix(x, self.dtype)
        if self.norm_first:
            attended = self.attention.forward(self.norm1.forward(x), lengths=lengths)
            x = x + self.dropout1.forward(attended)
            x = x + self.dropout2.forward(self.feed_forward._consume(self.norm2._consume(x)))
        else:
            attended = self.attention.forward(x, lengths=lengths)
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
