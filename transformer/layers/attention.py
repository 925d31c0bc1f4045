"""Multi-head self-attention."""

from typing import Any

from fwmatrix import Generator, Matrix, nn

from .cache import KeyValueCache
from .embedding import copied_integers
from .inspection import is_watched, report_attention, watch_attention
from .linear import Linear
from .module import Module, Seed, check_sizes


class MultiHeadAttention(Module):
    """[q k v] = qkv(x); y = output(softmax(q k' / sqrt(head size)) v), head by head.

    x is (seq, d_model), (batch, seq, d_model), or packed (tokens, d_model) with `lengths`. With
    `causal`, a position sees only itself and those before it. While decoding, packed input
    follows what `cache` holds, and is added to it.
    """

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        causal: bool = False,
        *,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_heads(d_model, n_heads)
        generator = Generator(seed)
        self.n_heads, self.causal = n_heads, causal
        self.qkv = Linear(d_model, 3 * d_model, dtype=dtype, seed=generator)
        self.output = Linear(d_model, d_model, dtype=dtype, seed=generator)

    def forward(self, x: Any, *, lengths: Any = None, cache: KeyValueCache | None = None) -> Matrix:
        qkv = self.qkv.forward(x)
        if cache is not None:
            d = qkv.shape[-1] // 3
            cache.extend(qkv[:, d:], lengths)
            return self.output._consume(
                cache.attend(qkv[:, :d], self.n_heads, lengths, self.causal)
            )
        self._keep(qkv, copied_integers(lengths))
        if is_watched():
            d = qkv.shape[-1] // 3
            report_attention(qkv[..., :d], qkv[..., d : 2 * d], self.n_heads, self.causal)
        context = nn.self_attention(qkv, self.n_heads, lengths=lengths, causal=self.causal)
        return self.output._consume(context)

    def attention_weights(self, x: Any) -> Matrix:
        """For one sequence, the (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.forward, x)[0]

    def backward(self, d_out: Any) -> Matrix:
        qkv, lengths = self._take()
        d_qkv = nn.self_attention_backward(
            self.output.backward(d_out), qkv, self.n_heads, lengths=lengths, causal=self.causal
        )
        return self.qkv.backward(d_qkv)


def check_heads(d_model: int, n_heads: int) -> None:
    check_sizes(d_model=d_model, n_heads=n_heads)
    if d_model % n_heads:
        raise ValueError(f"d_model ({d_model}) must be divisible by n_heads ({n_heads})")
