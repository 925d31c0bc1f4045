"""Low-rank adapters (LoRA): tuning a model through a small update to each of its blocks' maps."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn
from transformer.core.blueprint import place
from transformer.core.checks import Seed
from transformer.core.module import Module
from transformer.core.packing import pack_model
from transformer.core.parameter import Packing, Parameter
from transformer.core.structure import Contents

from .blocks import DecoderBlock, EncoderBlock
from .linear import Linear, fused_widths

Same = TypeVar("Same", bound=Module)


class Adapted(Module):
    """y = base(x) + x down up, where `up` starts at zero.

    Where the base is several maps side by side, of those `widths`, each has an update of that
    `rank`: its own columns of `down`, and its own of `up`.
    """

    base: Linear

    def __init__(
        self, d_in: int, widths: Sequence[int], rank: int, *, dtype: Any, seed: Seed = None
    ) -> None:
        super().__init__(dtype=dtype)
        limit, shape = d_in**-0.5, (d_in, rank * len(widths))
        self.down = Parameter(Matrix.uniform(*shape, low=-limit, high=limit, seed=seed))
        self.up = Parameter(Matrix.zeros(rank, sum(widths)))
        self._maps = [
            (slice(i * rank, (i + 1) * rank), slice(start, stop))
            for i, (start, stop) in enumerate(pairwise(accumulate(widths, initial=0)))
        ]

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        x = asmatrix(x, self.dtype)
        return self.base.forward(x) + self._widened(nn.linear(x, self.down.stored))

    def merge(self) -> None:
        """Adds the update to the base, as a new weight: the old one may be shared."""
        weight = self.base.weight
        weight._adopt(asmatrix(weight.stored) + self._widened(self.down.value))

    def _widened(self, narrow: Matrix) -> Matrix:
        """Each map's columns, times its own of `up`."""
        up = self.up.value
        parts = [nn.linear(narrow[..., own], up[:, columns]) for own, columns in self._maps]
        return parts[0] if len(parts) == 1 else concatenate(parts, axis=-1)


def sharing_weights(model: Same) -> Same:
    """A copy whose blocks and tables use the model's memory, and so must not be trained."""
    kept = [p.stored for name, p in model.parameters().items() if not _is_head(name)]
    return copy.deepcopy(model, {id(stored): stored for stored in kept})


def add_adapters(model: Module, rank: int, seed: Generator, *, trains_head: bool) -> None:
    """Freezes the model, and wraps each Linear of its blocks."""
    for name, parameter in model.parameters().items():
        parameter.trainable = trains_head and _is_head(name)
    modules: dict[str, Any] = Contents(model).modules
    blocks = [
        f"{n}." for n, part in modules.items() if isinstance(part, EncoderBlock | DecoderBlock)
    ]
    if not blocks:
        raise ValueError(f"lora is for a transformer, and a {type(model).__name__} has no blocks")
    for name, widths in fused_widths(model).items():
        if name.startswith(tuple(blocks)):
            base = modules[name]
            adapted = Adapted(base.weight.shape[0], widths, rank, dtype=base.dtype, seed=seed)
            adapted.base = base
            place(model, name, adapted)


def merge_adapters(model: Module, precision: str | None) -> None:
    """Leaves an ordinary model, which can be trained. Each new weight is packed as it is made."""
    adapters = {n: m for n, m in Contents(model).modules.items() if isinstance(m, Adapted)}
    for name, adapted in adapters.items():
        place(model, name, adapted.base)
    by_weight = {adapted.base.weight: adapted for adapted in adapters.values()}

    def finish(parameter: Parameter, packing: Packing | None) -> None:
        if parameter in by_weight:
            by_weight[parameter].merge()
        parameter._pack(packing)
        parameter.trainable = True
        if isinstance(parameter.stored, Matrix):  # which `sharing_weights` may have lent
            parameter.stored = parameter.stored.copy()

    if adapters:
        pack_model(model, precision, finish)


def _is_head(name: str) -> bool:
    return name.startswith("projection.")
