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
class BlockConfig:
    """A block's keywords, and the parts that follow from them."""

    d_model: int
    n_heads: int
    dtype: Any
    d_ff: int | None = None
    dropout: float = 0.0
    activation: str = "relu"
    norm: str = "layer"  # or "rms"
    eps: float = 1e-5  # of each norm
    bias: bool = True  # in each Linear and LayerNorm
    attention_bias: bool | None = None  # in an attention's Linears, where that differs
    qkv_bias: bool | None = None  # in a self-attention's first, where that differs again
    positions: str | None = None  # "rotary"; any other kind is added before the first block
    rotary_frequencies: tuple[float, ...] | None = None
    qk_norm: bool = False
    kv_heads: int | None = None  # heads of keys and values, where the queries' share them
    head_size: int | None = None
    attention_scale: float | None = None
    attention_dropout: float = 0.0  # of the attention weights

    @property
    def hidden_width(self) -> int:
        """Of the feed-forward network."""
        return 4 * self.d_model if self.d_ff is None else self.d_ff

    def new_norm(self) -> Module:
        check_choice("norm", self.norm, ("layer", "rms"))
        if self.norm == "rms":
            return RMSNorm(self.d_model, eps=self.eps, dtype=self.dtype)
        return LayerNorm(self.d_model, eps=self.eps, bias=self.bias, dtype=self.dtype)

    def new_step(self, kind: Any, seed: Generator, **options: Any) -> tuple[Module, Module, Module]:
        """A feed-forward network or an attention, with its dropout and its norm."""
        options |= {"bias": self.bias, "dtype": self.dtype, "seed": seed}
        if kind is FeedForward:
            part = kind(self.d_model, self.hidden_width, activation=self.activation, **options)
        else:
            options |= {"kv_heads": self.kv_heads, "attention_dropout": self.attention_dropout}
            options |= given(
                head_size=self.head_size, scale=self.attention_scale, bias=self.attention_bias
            )
            part = kind(self.d_model, self.n_heads, **options)
        return part, Dropout(self.dropout, dtype=self.dtype, seed=seed), self.new_norm()

    def new_self_attention(self, seed: Generator, causal: bool) -> tuple[Module, Module, Module]:
        if rotary := self.positions is not None:
            check_choice("a block's positions", self.positions, ["rotary"])
        options = given(qkv_bias=self.qkv_bias, rotary_frequencies=self.rotary_frequencies)
        options |= {"qk_norm": True, "eps": self.eps} if self.qk_norm else {}
        return self.new_step(MultiHeadAttention, seed, causal=causal, rotary=rotary, **options)


class EncoderBlock(Module):
    """Self-attention, then a feed-forward network. Each step f is x = norm(x + dropout(f(x))),
    or with `norm_first`, x = x + dropout(f(norm(x))).

    `d_ff` is 4 d_model by default. The further options are `norm="rms"`, the norms' `eps`,
    `bias=False`, `positions="rotary"`, and for the attention, `kv_heads`, `head_size`, `qk_norm`,
    `rotary_frequencies`, `qkv_bias`, `attention_bias`, `attention_scale` and `attention_dropout`.
    Any part can be replaced by a Module of the same shapes. `forward`'s keywords are
    MultiHeadAttention's.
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
        options |= {"d_ff": d_ff, "dropout": dropout, "activation": activation, "dtype": dtype}
        config, seed = BlockConfig(d_model=d_model, n_heads=n_heads, **options), Generator(seed)
        self.norm_first = norm_first
        self.attention, self.dropout1, self.norm1 = config.new_self_attention(seed, causal)
        self.feed_forward, self.dropout2, self.norm2 = config.new_step(FeedForward, seed)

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
        options |= {"d_ff": d_ff, "dropout": dropout, "activation": activation, "dtype": dtype}
        config, seed = BlockConfig(d_model=d_model, n_heads=n_heads, **options), Generator(seed)
        self.norm_first = norm_first
        self.attention, self.dropout1, self.norm1 = config.new_self_attention(seed, causal=True)
        self.cross_attention, self.dropout2, self.norm2 = config.new_step(CrossAttention, seed)
        self.feed_forward, self.dropout3, self.norm3 = config.new_step(FeedForward, seed)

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
        steps: list[tuple[Module, Any, Module]] = [
            (self.norm1, lambda x: self.attention.forward(x, **own), self.dropout1),
            (self.norm2, lambda x: self.cross_attention.forward(x, memory, **cross), self.dropout2),
            (self.norm3, self.feed_forward.forward, self.dropout3),
        ]
        for norm, step, dropout in steps:
            if self.norm_first:
                x = x + dropout.forward(step(norm.forward(x)))
            else:
                x = norm.forward(x + dropout.forward(step(x)))
        return asmatrix(x, self.dtype)
