"""The encoder and decoder blocks."""

from dataclasses import dataclass
from typing import Any

from fwmatrix import Generator, Matrix, asmatrix
from transformer.core.checks import Seed, check_choice
from transformer.core.module import Module

from .attention import MultiHeadAttention
from .cache import KeyValueCache, given
from .cross_attention import CrossAttention
from .dropout import Dropout
from .linear import FeedForward
from .norm import LayerNorm, RMSNorm


@dataclass(frozen=True, kw_only=True)
class BlockOptions:
    """The further keywords of a block, and of a model that is made of blocks."""

    norm: str = "layer"  # or "rms"
    eps: float = 1e-5  # of each norm
    bias: bool = True  # in each Linear and LayerNorm
    positions: str | None = None  # "rotary"; any other kind is added before the first block
    kv_heads: int | None = None  # heads of keys and values, where the queries' share them
    attention_dropout: float = 0.0  # of the attention weights

    def new_norm(self, d_model: int, dtype: Any) -> Module:
        check_choice("norm", self.norm, ("layer", "rms"))
        if self.norm == "rms":
            return RMSNorm(d_model, eps=self.eps, dtype=dtype)
        return LayerNorm(d_model, eps=self.eps, bias=self.bias, dtype=dtype)

    def of_attention(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("kv_heads", "bias", "attention_dropout")}

    def is_rotary(self) -> bool:
        if self.positions is not None:
            check_choice("a block's positions", self.positions, ["rotary"])
        return self.positions is not None


class EncoderBlock(Module):
    """Self-attention, then a feed-forward network. Each step f is x = norm(x + dropout(f(x))),
    or with `norm_first`, x = x + dropout(f(norm(x))).

    `d_ff` is 4 d_model by default. The further options are `norm="rms"`, `positions="rotary"`,
    `kv_heads`, `bias=False`, `attention_dropout` and the norms' `eps`. Any part can be replaced by
    a Module of the same shapes. `forward`'s keywords are MultiHeadAttention's.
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
        **options: Any,
    ) -> None:
        super().__init__(dtype=dtype)
        chosen, d_ff = BlockOptions(**options), 4 * d_model if d_ff is None else d_ff
        drawn: dict[str, Any] = {"dtype": dtype, "seed": Generator(seed)}
        self.norm_first = norm_first
        self.attention: Module = MultiHeadAttention(
            d_model, n_heads, causal, rotary=chosen.is_rotary(), **chosen.of_attention(), **drawn
        )
        self.dropout1: Module = Dropout(dropout, **drawn)
        self.norm1 = chosen.new_norm(d_model, dtype)
        self.feed_forward: Module = FeedForward(
            d_model, d_ff, activation=activation, bias=chosen.bias, **drawn
        )
        self.dropout2: Module = Dropout(dropout, **drawn)
        self.norm2 = chosen.new_norm(d_model, dtype)

    def forward(
        self, x: Any, *, lengths: Any = None, cache: KeyValueCache | None = None, **options: Any
    ) -> Matrix:
        x = asmatrix(x, self.dtype)
        if cache is not None:  # a user's part need not take it unless it decodes
            options["cache"] = cache
        if self.norm_first:
            attended = self.attention.forward(self.norm1.forward(x), lengths=lengths, **options)
            x = x + self.dropout1.forward(attended)
            x = x + self.dropout2.forward(self.feed_forward.forward(self.norm2.forward(x)))
        else:
            attended = self.attention.forward(x, lengths=lengths, **options)
            x = self.norm1.forward(x + self.dropout1.forward(attended))
            x = self.norm2.forward(x + self.dropout2.forward(self.feed_forward.forward(x)))
        return asmatrix(x, self.dtype)


class DecoderBlock(Module):
    """Causal self-attention, attention to the encoder's `memory`, then a feed-forward network.

    The steps, the options and the replacing of parts are as in EncoderBlock. Flat input takes
    `lengths` and `memory_lengths`. While decoding, `cache` is a pair, one for each attention.
    """

    _input_count = 2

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
        **options: Any,
    ) -> None:
        super().__init__(dtype=dtype)
        chosen, d_ff = BlockOptions(**options), 4 * d_model if d_ff is None else d_ff
        drawn: dict[str, Any] = {"dtype": dtype, "seed": Generator(seed)}
        heads = chosen.of_attention() | drawn
        self.norm_first = norm_first
        self.attention: Module = MultiHeadAttention(
            d_model, n_heads, True, rotary=chosen.is_rotary(), **heads
        )
        self.dropout1: Module = Dropout(dropout, **drawn)
        self.norm1 = chosen.new_norm(d_model, dtype)
        self.cross_attention: Module = CrossAttention(d_model, n_heads, **heads)
        self.dropout2: Module = Dropout(dropout, **drawn)
        self.norm2 = chosen.new_norm(d_model, dtype)
        self.feed_forward: Module = FeedForward(
            d_model, d_ff, activation=activation, bias=chosen.bias, **drawn
        )
        self.dropout3: Module = Dropout(dropout, **drawn)
        self.norm3 = chosen.new_norm(d_model, dtype)

    def forward(
        self,
        x: Any,
        memory: Any,
        *,
        lengths: Any = None,
        memory_lengths: Any = None,
        cache: tuple[KeyValueCache, KeyValueCache] | None = None,
        **options: Any,
    ) -> Matrix:
        x, (own_cache, memory_cache) = asmatrix(x, self.dtype), cache or (None, None)
        own = {"lengths": lengths, **given(cache=own_cache, **options)}
        cross = {"lengths": lengths, "memory_lengths": memory_lengths, **given(cache=memory_cache)}
        for norm, step, dropout in [
            (self.norm1, lambda x: self.attention.forward(x, **own), self.dropout1),
            (self.norm2, lambda x: self.cross_attention.forward(x, memory, **cross), self.dropout2),
            (self.norm3, self.feed_forward.forward, self.dropout3),
        ]:
            if self.norm_first:
                x = x + dropout.forward(step(norm.forward(x)))
            else:
                x = norm.forward(x + dropout.forward(step(x)))
        return asmatrix(x, self.dtype)
