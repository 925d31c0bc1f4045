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

INTEGERS = "int8", "int4"

Packer = Callable[[Parameter, Packing | None], None]

# During calibration, a Linear shows this its weight and its input before it multiplies them.
CALIBRATION: ContextVar[Callable[[Parameter, Matrix], None] | None]
CALIBRATION = ContextVar("calibration", default=None)


def pack_model(
    model: Module,
    precision: str | None,
    pack: Packer = Parameter._pack,
    text: list[list[int]] | None = None,
) -> None:
    """Calls `pack` once for each parameter, with None for those that stay as they are.

    Integers are spent best where the inputs are large. So a model that can is run once, and each of
    its maps is packed when that reaches it. Until then, its weights need not be in memory. A run on
    a typical `text`, in place of a few random ids, also shows how to make up for each error.
    """
    contents = Contents(model)
    waiting = _packings(contents, precision)
    for parameter in contents.parameters.values():
        if parameter not in waiting or waiting[parameter].transposed:
            pack(parameter, waiting.pop(parameter, None))

    def pack_for(parameter: Parameter, inputs: Matrix) -> None:
        if packing := waiting.pop(parameter, None):
            pack(parameter, packing._replace(inputs=inputs, feedback=text is not None))

    if precision in INTEGERS:
        with inference(), setting(CALIBRATION, pack_for):
            model._calibrate(text)
    for parameter, packing in waiting.items():
        pack(parameter, packing)


def check_calibrate(calibrate: object, precision: str | None) -> None:
    if calibrate not in (True, False):
        raise ValueError(f"calibrate must be True or False, not {calibrate!r:.60}")
    if calibrate and precision not in INTEGERS:
        raise ValueError(f"calibrate=True is for the precisions int8 and int4, not {precision}")


def check_unrounded(model: Module) -> None:
    for name, parameter in model.parameters().items():
        if (precision := getattr(parameter.stored, "precision", None)) in INTEGERS:
            raise ValueError(
                f"calibrate needs the digits that {name} lost when it was rounded to {precision}; "
                "load an unrounded model"
            )


def _packings(contents: Contents, precision: str | None) -> dict[Parameter, Packing]:
    """No later layer averages out the errors of a table or of a head, so those keep 8 bits."""
    found, of_heads = {}, contents.of_heads()
    for module in contents.modules.values():
        for parameter, packing in module._packings(precision).items():
            keeps_bits = precision == "int4" and (packing.transposed or parameter in of_heads)
            found[parameter] = packing._replace(precision="int8") if keeps_bits else packing
    return found
