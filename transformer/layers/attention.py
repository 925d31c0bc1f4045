"""Multi-head self-attention."""

from typing import Any

from fwmatrix import Generator, Matrix, nn
from transformer.core.checks import Seed, check_sizes
from transformer.core.module import Module

from .cache import KeyValueCache
from .dropout import Dropout
from .inspection import is_watched, report_attention, watch_attention
from .linear import Linear
from .positions import rotated


class Heads(Module):
    """What self-attention and cross-attention share: their heads, and dropout of their weights."""

    kv_heads: int | None = None
    dropout: Dropout | None = None

    def __init__(
        self, d_model: int, n_heads: int, kv_heads: int | None, rate: float, dtype: Any, seed: Seed
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, n_heads=n_heads, kv_heads=1 if kv_heads is None else kv_heads)
        if d_model % n_heads:
            raise ValueError(f"d_model ({d_model}) must be divisible by n_heads ({n_heads})")
        if n_heads % (kv_heads or 1):
            raise ValueError(f"n_heads ({n_heads}) must be divisible by kv_heads ({kv_heads})")
        self.n_heads, self.kv_heads = n_heads, kv_heads
        self.dropout = Dropout(rate, dtype=dtype, seed=seed) if rate else None

    def _key_width(self, d_model: int) -> int:
        return d_model // self.n_heads * (self.kv_heads or self.n_heads)

    def _kernel_options(self, **options: Any) -> dict[str, Any]:
        if self.dropout and self.training:
            options |= {"dropout": self.dropout.rate, "seed": self.dropout.generator}
        return {"n_heads": self.n_heads, "kv_heads": self.kv_heads, **options}


class MultiHeadAttention(Heads):
    """[q k v] = qkv(x); y = output(softmax(q k' / sqrt(head size) + mask) v), head by head.

    x is (seq, d_model), (batch, seq, d_model), or flat (tokens, d_model) with `lengths`. With
    `causal`, a position sees only itself and those before it. With `kv_heads`, the query heads
    share that many heads of keys and values. With `rotary`, q and k are turned by their positions.

    `mask` is `nn.attention`'s. While decoding, flat input follows what `cache` holds, and is added
    to it.
    """

    rotary = False

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        causal: bool = False,
        *,
        kv_heads: int | None = None,
        rotary: bool = False,
        bias: bool = True,
        attention_dropout: float = 0.0,
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        seed = Generator(seed)
        super().__init__(d_model, n_heads, kv_heads, attention_dropout, dtype, seed)
        if rotary and d_model // n_heads % 2:
            raise ValueError(f"rotary positions need an even head size, not {d_model // n_heads}")
        self.causal, self.rotary = causal, rotary
        width = d_model + 2 * self._key_width(d_model)
        self.qkv = Linear(d_model, width, bias=bias, dtype=dtype, seed=seed)
        self.output = Linear(d_model, d_model, bias=bias, dtype=dtype, seed=seed)

    def forward(
        self,
        x: Any,
        *,
        lengths: Any = None,
        cache: KeyValueCache | None = None,
        mask: Any = None,
        positions: Any = None,
    ) -> Any:
        qkv, kv_heads = self.qkv(x), self.kv_heads or self.n_heads
        size = qkv.shape[-1] // (self.n_heads + 2 * kv_heads)
        if self.rotary:
            if cache is not None and positions is None:
                positions = cache.next_positions(lengths)
            qkv = rotated(qkv, self.n_heads + kv_heads, size, lengths, positions)
        elif positions is not None:
            raise TypeError("positions are for an attention that is rotary")
        options = self._kernel_options(lengths=lengths, causal=self.causal, mask=mask)
        d = self.n_heads * size
        if cache is not None:
            cache.extend(qkv[:, d:], lengths)
            return self.output(cache.attend(qkv[:, :d], **options))
        if is_watched():
            report_attention(qkv[..., :d], qkv[..., d : d + kv_heads * size], **options)
        return self.output(nn.self_attention(qkv, **options))

    def attention_weights(self, x: Any) -> Matrix:
        """For one sequence, the (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.forward, x)[0]
