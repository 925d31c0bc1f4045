"""Multi-head self-attention."""

from typing import Any

from fwmatrix import Generator, Matrix, nn
from transformer.core.checks import Seed, check_sizes
from transformer.core.module import Module

from .cache import KeyValueCache
from .dropout import Dropout
from .inspection import attend, is_watched, watch_attention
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
        options["kv_heads"] = self.kv_heads
        if self.dropout and self.training:
            options |= {"dropout": self.dropout.rate, "seed": self.dropout.generator}
        return options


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
        qkv = self.qkv.forward(x)
        if self.rotary:
            qkv = self._rotated(qkv, lengths, cache, positions)
        elif positions is not None:
            raise TypeError("positions are for an attention that is rotary")
        options = self._kernel_options(lengths=lengths, causal=self.causal, mask=mask)
        if cache is None and not is_watched():
            return self.output.forward(nn.self_attention(qkv, self.n_heads, **options))
        d = self.n_heads * self._head_size(qkv)
        q, keys_values = qkv[..., :d], qkv[..., d:]
        if cache is None:
            return self.output.forward(attend(q, keys_values, self.n_heads, **options))
        cache.extend(keys_values, lengths)
        return self.output.forward(cache.attend(q, self.n_heads, **options))

    def attention_weights(self, x: Any) -> Matrix:
        """For one sequence, the (heads, tokens, tokens) weights; a row is a query's."""
        return watch_attention(self.forward, x)[0]

    def _head_size(self, qkv: Matrix) -> int:
        return qkv.shape[-1] // (self.n_heads + 2 * (self.kv_heads or self.n_heads))

    def _rotated(self, qkv: Matrix, lengths: Any, cache: Any, positions: Any) -> Matrix:
        if cache is not None and positions is None:
            positions = cache.next_positions(lengths)
        turned = self.n_heads + (self.kv_heads or self.n_heads)
        return rotated(qkv, turned, self._head_size(qkv), lengths, positions)
