"""A module's structure as plain data, and the module built again from that."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from fwmatrix import Generator, Matrix

from .layers.module import Contents, Module, constructor_arguments
from .layers.parameter import Parameter

ADVICE = "build the model yourself and call its load_weights"


def describe(model: Module) -> dict[str, Any]:
    """Every part is listed, since any may have been replaced after the model was built."""
    contents = Contents(model)
    return {
        "parts": {name: _describe_part(part) for name, part in contents.modules.items()},
        "dtypes": {name: str(part.dtype) for name, part in contents.modules.items()},
        "ties": contents.ties,
        "frozen": [name for name, p in contents.parameters.items() if not p.trainable],
    }


def build(description: dict[str, Any], weights: Mapping[str, Matrix]) -> Module:
    """The model that was described, with the dtypes of `weights` but not yet their values."""
    model = _build_part(description["parts"][""])
    present = Contents(model).modules
    for name, part in description["parts"].items():  # parents come before their parts
        if name not in present or _describe_part(present[name]) != part:
            _place(model, name, _build_part(part))
            present = Contents(model).modules
        Module.__init__(present[name], dtype=description["dtypes"][name])

    built = Contents(model).parameters
    for name in weights.keys() - built.keys():
        # Our classes never made it, so it was attached later. In a user's, the code has changed.
        if _is_ours(type(present.get(name.rpartition(".")[0]))):
            _place(model, name, Parameter(weights[name]))
    for name, first in description["ties"].items():
        contents = Contents(model)
        if contents.ties.get(name) != first:
            _place(model, name, {**contents.modules, **contents.parameters}[first])

    contents = Contents(model)
    if extra := contents.modules.keys() - description["parts"].keys():
        raise ValueError(f"the saved model had no {min(extra)}; {ADVICE}")
    for name, parameter in contents.parameters.items():
        parameter.trainable = name not in description["frozen"]
        if name in weights:
            parameter._cast(weights[name].dtype)
    return model


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith(f"{__package__}.")


def _describe_part(part: Module) -> dict[str, Any]:
    cls = type(part)
    description = {
        "class": cls.__name__,
        "module": __package__ if _is_ours(cls) else cls.__module__,
    }
    args, kwargs = constructor_arguments(part)
    try:
        return description | dict(
            json.loads(json.dumps({"args": args, "kwargs": kwargs}, default=_plain))
        )
    except (TypeError, ValueError):
        return description  # it can still be built by its parent


def _plain(value: Any) -> Any:
    """JSON's form of a dtype, a NumPy scalar or array, or a shared generator."""
    if isinstance(value, Generator):
        return None
    for dtype in ("float32", "float64"):
        if getattr(value, "__name__", None) == dtype or str(value) == dtype:
            return dtype
    if hasattr(value, "tolist") and not isinstance(value, Matrix):
        return value.tolist()
    raise TypeError(type(value).__name__)


def _build_part(part: dict[str, Any]) -> Module:
    ours = part["module"] == __package__
    named = [c for c in _subclasses(Module) if c.__name__ == part["class"] and _is_ours(c) == ours]
    if not named:
        advice = "upgrade fwmatrix" if ours else f"define or import it first, or {ADVICE}"
        raise ValueError(f"it needs the class {part['class']}; {advice}")
    if "args" not in part:
        raise ValueError(
            f"its {part['class']} was given arguments that are not plain data; {ADVICE}"
        )
    # The module's name can differ, as a script's is __main__. A notebook's latest definition wins.
    cls = ([c for c in named if c.__module__ == part["module"]] or named)[-1]
    return cls(*part["args"], **part["kwargs"])


def _subclasses(cls: type[Module]) -> Iterator[type[Module]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)


def _place(root: Module, name: str, item: Module | Parameter) -> None:
    *parents, last = name.split(".")
    holder: Any = root.__dict__
    for step in parents:
        inner = holder.get(step) if isinstance(holder, dict) else holder[int(step)]
        holder = inner.__dict__ if isinstance(inner, Module) else inner
        if not isinstance(holder, list | dict):
            raise ValueError(f"the model has nowhere to put {name}; {ADVICE}")
    if isinstance(holder, dict):
        holder[last] = item
    else:
        holder[int(last) : int(last) + 1] = [item]
