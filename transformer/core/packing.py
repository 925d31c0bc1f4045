"""Which of a model's weights are packed, in what precision, and in what order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .calls import inference
from .parameter import Packing, Parameter
from .structure import Contents, is_built_in

Packer = Callable[[Parameter, Packing | None], None]


def pack_model(model: Any, precision: str | None, pack: Packer = Parameter._pack) -> None:
    """Calls `pack` once for each parameter, with None for those that stay as they are.

    Integers are spent best where the inputs are large. So a model that has a `_probe` runs it, and
    each of its maps is packed when that reaches it. Until then, its weights need not be in memory.
    """
    contents = Contents(model)
    waiting = _packings(contents.modules, precision)
    for parameter in contents.parameters.values():
        if parameter not in waiting or waiting[parameter].transposed:
            pack(parameter, waiting.pop(parameter, None))
    modules: list[Any] = list(contents.modules.values())
    is_ours = all(is_built_in(type(each)) and "forward" not in vars(each) for each in modules)
    if precision in ("int8", "int4") and is_ours and hasattr(model, "_probe"):
        _pack_when_reached(model, modules, waiting, pack)
    for parameter, packing in waiting.items():
        pack(parameter, packing)


def _packings(modules: dict[str, Any], precision: str | None) -> dict[Parameter, Packing]:
    """No later layer averages out the errors of a table or of the head, so those keep 8 bits."""
    found = {}
    for name, module in modules.items():
        for parameter, packing in module._packings(precision).items():
            keeps_bits = precision == "int4" and (packing.transposed or name == "projection")
            found[parameter] = packing._replace(precision="int8") if keeps_bits else packing
    return found


def _pack_when_reached(
    model: Any, modules: list[Any], waiting: dict[Parameter, Packing], pack: Packer
) -> None:
    def forward(layer: Any, x: Any, **options: Any) -> Any:
        if packing := waiting.pop(layer.weight, None):
            pack(layer.weight, packing._replace(inputs=x))
        return type(layer).forward(layer, x, **options)

    layers = [each for each in modules if getattr(each, "weight", None) in waiting]
    try:
        for layer in layers:
            vars(layer)["forward"] = partial(forward, layer)
        with inference():
            model._probe()
    finally:
        for layer in layers:
            vars(layer).pop("forward", None)
