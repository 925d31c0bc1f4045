"""Low-rank adapters (LoRA): tuning a model through a small update to each of its blocks' maps."""

import copy
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar, cast

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn
from fwmatrix.typing import MatrixLike
from transformer.core import Contents, Lengths, Module, Packing, Parameter, Seed, pack_model, place

from .blocks import Block
from .linear import Linear, fused_widths

Same = TypeVar("Same", bound=Module)


class Update(NamedTuple):
    """down * up, which is added to the weight of that name, from the column `start` on."""

    name: str
    start: int
    down: Matrix
    up: Matrix


class LoRALinear(Module):
    """y = base(x) + x down up, where `up` starts at zero.

    Where the base is several maps side by side, of those `widths`, each has an update of that
    `rank`: its own columns of `down`, and its own of `up`.
    """

    def __init__(self, base: Linear, widths: Sequence[int], rank: int, *, seed: Seed = None):
        super().__init__(dtype=base.dtype)
        d_in = base.weight.shape[0]
        limit, shape = d_in**-0.5, (d_in, rank * len(widths))
        self.base, self.widths = base, list(widths)
        self.down = Parameter(Matrix.uniform(*shape, low=-limit, high=limit, seed=seed))
        self.up = Parameter(Matrix.zeros(rank, sum(widths)))

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        x = asmatrix(x, self.dtype)
        return self.base.forward(x) + self._widened(nn.linear(x, self.down.stored))

    def merge(self) -> None:
        """Adds the update to the base, as a new weight: the old one may be shared."""
        weight = self.base.weight
        weight._adopt(asmatrix(weight.stored) + self._widened(self.down.value))

    def updates(self, name: str) -> list[Update]:
        """One for each map, where the base's weight has that name."""
        down, up = self.down.value, self.up.value
        return [Update(name, own.start, down[:, r], up[:, own]) for r, own in self._columns()]

    def _widened(self, narrow: Matrix) -> Matrix:
        """Each map's columns, times its own of `up`."""
        up = self.up.value
        parts = [nn.linear(narrow[..., ranks], up[:, own]) for ranks, own in self._columns()]
        return parts[0] if len(parts) == 1 else concatenate(parts, axis=-1)

    def _columns(self) -> Iterator[tuple[slice, slice]]:
        """Each map's, in `down` and in `up`."""
        rank = self.up.shape[0]
        for i, (start, stop) in enumerate(pairwise(accumulate(self.widths, initial=0))):
            yield slice(i * rank, (i + 1) * rank), slice(start, stop)


def sharing_weights(model: Same) -> Same:
    """A copy that uses the model's memory for all but its head, and so must not train the rest."""
    of_heads = Contents(model).of_heads()
    kept = [p.stored for p in model.parameters().values() if p not in of_heads]
    return copy.deepcopy(model, {id(stored): stored for stored in kept})


def add_adapters(
    model: Module, rank: int, seed: Generator, trained: Collection[Parameter] = ()
) -> None:
    """Freezes all but the `trained`, and wraps each Linear of its blocks."""
    contents = Contents(model)
    for parameter in contents.parameters.values():
        parameter.trainable = parameter in trained
    blocks = [m for m in contents.modules.values() if isinstance(m, Block)]
    if not blocks:
        raise ValueError(f"lora is for a transformer, and a {type(model).__name__} has no blocks")
    for block in blocks:
        parts = Contents(block).modules
        for name, widths in fused_widths(block).items():
            place(block, name, LoRALinear(cast(Linear, parts[name]), widths, rank, seed=seed))


def merge_adapters(model: Module, precision: str | None) -> list[Update]:
    """Leaves an ordinary model in that precision, and returns what was added to its weights.

    Each new weight is packed as it is made.
    """
    adapters = {n: m for n, m in Contents(model).modules.items() if isinstance(m, LoRALinear)}
    for name, adapter in adapters.items():
        place(model, name, adapter.base)
    by_weight = {adapter.base.weight: adapter for adapter in adapters.values()}

    def finish(parameter: Parameter, packing: Packing | None) -> None:
        if parameter in by_weight:
            by_weight[parameter].merge()
        parameter._pack(packing)
        parameter.trainable = True
        if isinstance(parameter.stored, Matrix):  # which `sharing_weights` may have lent
            parameter.stored = parameter.stored.copy()

    pack_model(model, precision, finish if adapters else Parameter._pack)
    return [each for name, own in adapters.items() for each in own.updates(f"{name}.weight")]
