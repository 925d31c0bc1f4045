"""The encoder and decoder blocks."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar, cast

from fwmatrix import Generator, Matrix, asmatrix
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Seed, bare, bypassable, check_choice, given

from .attention import MultiHeadAttention
from .cache import KeyValueCache
from .cross_attention import CrossAttention
from .dropout import Dropout
from .linear import FeedForward
from .norm import new_norm

Same = TypeVar("Same", bound="Block")


class Block(Module):
    """Some steps, each with a dropout and a norm that are numbered from 1."""

    _STEPS: ClassVar[tuple[str, ...]]
    attention: Module
    feed_forward: Module
    norm1: Module
    norm2: Module
    dropout1: Module
    dropout2: Module
    output_norms: Sequence[Module] = ()

    @classmethod
    def from_parts(
        cls: type[Same],
        *steps: Module,
        norms: Sequence[Module],
        output_norms: Sequence[Module] = (),
        norm_first: bool = False,
        dropout: float = 0.0,
        seed: Seed = None,
    ) -> Same:
        """From its attention, any cross-attention and its feed-forward, and a norm for each.

        With `output_norms`, what each step gives goes through one more, before its dropout.
        """
        block = bare(cls)
        block._assemble(steps, norms, norm_first, dropout, Generator(seed))
        if output_norms:
            if len(output_norms) != len(steps):
                raise ValueError(f"output_norms needs a norm for each of {', '.join(cls._STEPS)}")
            block.output_norms = list(output_norms)
        return block

    def _finished(self, step: int, y: Matrix) -> Matrix:
        return cast(Matrix, self.output_norms[step].forward(y)) if self.output_norms else y

    def _assemble(
        self, steps: Sequence[Module], norms: Sequence[Module], first: bool, rate: float, seed: Seed
    ) -> None:
        if not len(steps) == len(norms) == len(self._STEPS):
            raise ValueError(f"its parts are {', '.join(self._STEPS)}, with a norm for each")
        self.dtype, self.norm_first = steps[0].dtype, first
        for number, (name, step, norm) in enumerate(zip(self._STEPS, steps, norms, strict=True), 1):
            setattr(self, name, step)
            setattr(self, f"dropout{number}", Dropout(rate, dtype=self.dtype, seed=seed))
            setattr(self, f"norm{number}", norm)


class EncoderBlock(Block):
    """Self-attention, then a feed-forward network. Each step f is x = norm(x + dropout(f(x))),
    or with `norm_first`, x = x + dropout(f(norm(x))).

    `d_ff` is 4 d_model by default, `norm` is "layer" or "rms", and `positions` may be "rotary".
    `bias` concerns every Linear and LayerNorm, unless `attention_bias` says otherwise. The further
    options are MultiHeadAttention's: `kv_heads`, `head_size`, `qk_norm`, `rotary_frequencies`,
    `qkv_bias` and `attention_dropout`. So are `forward`'s keywords.

    Any part can be replaced by a Module of the same shapes, or given to `from_parts`.
    """

    _STEPS = "attention", "feed_forward"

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
        norm: str = "layer",
        eps: float = 1e-5,
        bias: bool = True,
        positions: str | None = None,
        attention_bias: bool | None = None,
        attention_scale: float | None = None,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
        **options: Any,
    ) -> None:
        if positions is not None:
            check_choice("a block's positions", positions, ["rotary"])
        seed, d_ff = Generator(seed), 4 * d_model if d_ff is None else d_ff
        attention = MultiHeadAttention(
            d_model, n_heads, causal, rotary=positions is not None, scale=attention_scale, eps=eps,
            bias=bias if attention_bias is None else attention_bias, dtype=dtype, seed=seed,
            **options,
        )  # fmt: skip
        network = FeedForward(
            d_model, d_ff, activation=activation, bias=bias, dtype=dtype, seed=seed
        )
        norms = [new_norm(norm, d_model, eps, bias, dtype) for _ in range(2)]
        self._assemble([attention, network], norms, norm_first, dropout, seed)

    def forward(self, x: MatrixLike, *, lengths: Lengths = None, **options: object) -> Matrix:
        x = asmatrix(x, self.dtype)
        if self.norm_first:
            attended = self.attention.forward(self.norm1.forward(x), lengths=lengths, **options)
            x = x + self.dropout1.forward(self._finished(0, attended))
            fed = self.feed_forward.forward(self.norm2.forward(x))
            x = x + self.dropout2.forward(self._finished(1, fed))
        else:
            attended = self.attention.forward(x, lengths=lengths, **options)
            x = self.norm1.forward(x + self.dropout1.forward(self._finished(0, attended)))
            fed = self.feed_forward.forward(x)
            x = self.norm2.forward(x + self.dropout2.forward(self._finished(1, fed)))
        return asmatrix(x, self.dtype)


class DecoderBlock(Block):
    """Causal self-attention, attention to the encoder's `memory`, then a feed-forward network.

    The steps, the options and the replacing of parts are as in EncoderBlock. Flat input takes
    `lengths` and `memory_lengths`. While decoding, `cache` is a pair, one for each attention.
    """

    _STEPS = "attention", "cross_attention", "feed_forward"
    cross_attention: Module
    norm3: Module
    dropout3: Module

    def __init__(
        self,
        d_model: int,
        n_heads: int,
        d_ff: int | None = None,
        *,
        dropout: float = 0.0,
        norm_first: bool = False,
        seed: Seed = None,
        **options: Any,
    ) -> None:
        seed = Generator(seed)
        own = EncoderBlock(d_model, n_heads, d_ff, causal=True, seed=seed, **options)
        across = CrossAttention.like(cast(MultiHeadAttention, own.attention), seed)
        norms = own.norm1, own.norm2, copy.deepcopy(own.norm2)
        self._assemble([own.attention, across, own.feed_forward], norms, norm_first, dropout, seed)

    @bypassable
    def forward(
        self,
        x: MatrixLike,
        memory: MatrixLike,
        *,
        lengths: Lengths = None,
        memory_lengths: Lengths = None,
        cache: tuple[KeyValueCache, KeyValueCache] | None = None,
        **options: object,
    ) -> Matrix:
        x, (own_cache, memory_cache) = asmatrix(x, self.dtype), cache or (None, None)
        own = {"lengths": lengths, **given(cache=own_cache, **options)}
        cross = {"lengths": lengths, "memory_lengths": memory_lengths, **given(cache=memory_cache)}
        steps: list[tuple[Module, Callable[[Matrix], Matrix], Module]] = [
            (self.norm1, lambda x: self.attention.forward(x, **own), self.dropout1),
            (self.norm2, lambda x: self.cross_attention.forward(x, memory, **cross), self.dropout2),
            (self.norm3, self.feed_forward.forward, self.dropout3),
        ]
        for i, (norm, step, dropout) in enumerate(steps):
            if self.norm_first:
                x = x + dropout.forward(self._finished(i, step(norm.forward(x))))
            else:
                x = norm.forward(x + dropout.forward(self._finished(i, step(x))))
        return asmatrix(x, self.dtype)
