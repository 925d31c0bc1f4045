"""Which of a model's weights are packed, in what precision, and in what order."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from fwmatrix import Matrix

from .mode import inference, setting
from .parameter import Packing, Parameter
from .structure import Contents

if TYPE_CHECKING:
    from .module import Module

Packer = Callable[[Parameter, Packing | None], None]

# During calibration, a Linear shows this its weight and its input before it multiplies them.
CALIBRATION: ContextVar[Callable[[Parameter, Matrix], None] | None]
CALIBRATION = ContextVar("calibration", default=None)


def pack_model(model: Module, precision: str | None, pack: Packer = Parameter._pack) -> None:
    """Calls `pack` once for each parameter, with None for those that stay as they are.

    Integers are spent best where the inputs are large. So a model that can is run once, and each of
    its maps is packed when that reaches it. Until then, its weights need not be in memory.
    """
    contents = Contents(model)
    waiting = _packings(contents, precision)
    for parameter in contents.parameters.values():
        if parameter not in waiting or waiting[parameter].transposed:
            pack(parameter, waiting.pop(parameter, None))

    def pack_for(parameter: Parameter, inputs: Matrix) -> None:
        if packing := waiting.pop(parameter, None):
            pack(parameter, packing._replace(inputs=inputs))

    if precision in ("int8", "int4"):
        with inference(), setting(CALIBRATION, pack_for):
            model._calibrate()
    for parameter, packing in waiting.items():
        pack(parameter, packing)


def _packings(contents: Contents, precision: str | None) -> dict[Parameter, Packing]:
    """No later layer averages out the errors of a table or of a head, so those keep 8 bits."""
    found, of_heads = {}, contents.of_heads()
    for module in contents.modules.values():
        for parameter, packing in module._packings(precision).items():
            keeps_bits = precision == "int4" and (packing.transposed or parameter in of_heads)
            found[parameter] = packing._replace(precision="int8") if keeps_bits else packing
    return found
