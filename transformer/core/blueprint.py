"""A module's structure and settings as plain data, and the module built again from that."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fwmatrix import Matrix

from .checks import warn
from .parameter import Parameter, weights_to_be_loaded
from .plain import decode, encode
from .structure import Contents, Part, essential, is_built_in, structure_changed

ADVICE = "build the model yourself and call its load_weights"
PACKAGE = "transformer"  # stands for the module of any built-in class, which is then free to move
PACKINGS = ("weight", "table")


def describe(model: Part) -> dict[str, Any]:
    """Every part is listed, since any may have been replaced or changed after it was built."""
    contents = Contents(model)
    return {
        "parts": {
            name: {
                **_recipe(part),
                "dtype": str(Matrix.zeros(0, dtype=part.dtype).dtype),
                "settings": _settings(part),
                "unsaved": _unsaved(part),
            }
            for name, part in contents.modules.items()
        },
        "parameters": {
            name: {
                "shape": p.shape,
                "dtype": str(p.stored.dtype),
                "trainable": bool(p.trainable),
                "packed": None if isinstance(p.stored, Matrix) else PACKINGS[p.stored.transposed],
            }
            for name, p in contents.parameters.items()
        },
        "ties": contents.ties,
    }


def build(description: dict[str, Any], sizes: list[int]) -> Part:
    """The model that was described, but for the values of its weights, which have these sizes."""
    # A user's constructor may compute something from its layers' first weights.
    all_ours = all(part["module"] == PACKAGE for part in description["parts"].values())
    with weights_to_be_loaded(sizes, unset=all_ours):
        model = _build_parts(description["parts"])
    if (
        sum(abs(math.prod(saved["shape"])) for saved in description["parameters"].values())
        > 2 * sum(sizes) + 10**6
    ):
        raise ValueError("its description claims far more weights than it holds")
    contents = Contents(model)
    for name, saved in description["parameters"].items():
        present = contents.parameters.get(name)
        # A built-in class never made such a one, so it was attached later. A user's has changed.
        attached = is_built_in(type(contents.modules.get(name.rpartition(".")[0])))
        if attached and (present is None or list(present.shape) != saved["shape"]):
            place(model, name, Parameter(Matrix.zeros(saved["shape"])))
    for name, first in description["ties"].items():
        contents = Contents(model)
        if contents.ties.get(name) != first:
            named = contents.modules if first in contents.modules else contents.parameters
            place(model, name, named[first])

    while extra := [name for name in Contents(model).modules if name not in description["parts"]]:
        holder, key = _slot(model, extra[0])
        if not isinstance(holder, list):
            raise ValueError(f"the saved model had no {extra[0]}; {ADVICE}")
        del holder[key]
    for name, parameter in Contents(model).parameters.items():
        if saved := description["parameters"].get(name):
            parameter.trainable = saved["trainable"]
            parameter._cast(saved["dtype"])
    return model


def _recipe(part: Part) -> dict[str, Any]:
    cls = type(part)
    module = PACKAGE if is_built_in(cls) else cls.__module__
    return {"class": cls.__name__, "module": module, **part._arguments}


def _attributes(part: Part) -> Iterator[tuple[str, Any]]:
    """The public ones, with each property that can be set and keeps its value in `_name`."""
    for stored in list(vars(part)):
        name = stored.removeprefix("_")
        if name != "dtype" and (
            name == stored or getattr(getattr(type(part), name, None), "fset", None)
        ):
            yield name, getattr(part, name)


def _settings(part: Part) -> dict[str, Any]:
    """The attributes that are plain data."""
    settings = {}
    for name, value in _attributes(part):
        with suppress(TypeError):
            if decode(data := encode(value)) == value:
                settings[name] = data
    return settings


def _unsaved(part: Part) -> dict[str, str]:
    """Enough of a user's matrices and functions to tell whether building gave the same again."""
    marks = {}
    for name, value in () if is_built_in(type(part)) else _attributes(part):
        if isinstance(value, Matrix):
            marks[name] = f"{value.shape} {abs(value).sum():.4g}"
        elif callable(value) and not isinstance(value, Part):
            marks[name] = str(getattr(value, "__name__", type(value).__name__))
    return marks


def _build_parts(parts: dict[str, Any]) -> Part:
    model = _build_part(parts[""])
    present = Contents(model).modules
    for name, saved in parts.items():  # parents come before their parts
        if name and not (name in present and _is_built_as(present[name], saved)):
            place(model, name, _build_part(saved))
            present = Contents(model).modules
        part = present[name]
        part._set_dtype(saved["dtype"])
        settings = _settings(part)
        for setting, data in saved["settings"].items():
            if setting not in settings or settings[setting] != data:
                setattr(part, setting, decode(data))
        for attribute, mark in _unsaved(part).items():
            if saved["unsaved"].get(attribute, mark) != mark:
                warn(
                    f"{type(part).__name__}.{attribute} was not saved, and now differs from what "
                    "it was; a Matrix is saved only as a Parameter, which can be trainable=False"
                )
    return model


def _is_built_as(part: Part, saved: dict[str, Any]) -> bool:
    recipe = _recipe(part)
    modules = {recipe["module"], saved["module"]}
    # A script's classes have another module's name once it is imported.
    same_module = len(modules) == 1 or ("__main__" in modules and PACKAGE not in modules)
    ours, theirs = (essential(type(part), each["args"], each["kwargs"]) for each in (recipe, saved))
    return same_module and recipe["class"] == saved["class"] and ours == theirs


def _build_part(part: dict[str, Any]) -> Part:
    ours = part["module"] == PACKAGE
    named = [c for c in _subclasses(Part) if c.__name__ == part["class"] and is_built_in(c) == ours]
    if not named:
        advice = "upgrade fwmatrix" if ours else f"define or import it first, or {ADVICE}"
        raise ValueError(f"it needs the class {part['class']}; {advice}")
    try:
        args, kwargs = decode(part["args"]), {k: decode(v) for k, v in part["kwargs"].items()}
    except TypeError as error:
        raise ValueError(f"among the arguments of its {part['class']}, {error}; {ADVICE}") from None
    # The module's name can differ, as a script's is __main__. A notebook's latest definition wins.
    cls = ([c for c in named if c.__module__ == part["module"]] or named)[-1]
    return cls(*args, **kwargs)


def _subclasses(cls: type[Part]) -> Iterator[type[Part]]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _subclasses(subclass)


def place(root: Part, name: str, item: Part | Parameter) -> None:
    """Put it where that dotted name is."""
    holder, key = _slot(root, name)
    if isinstance(holder, dict):
        holder[key] = item
    else:
        holder[key : key + 1] = [item]
    structure_changed()


def _slot(root: Part, name: str) -> tuple[list[Any] | dict[Any, Any], Any]:
    """The list or dict, perhaps a module's attributes, that a dotted name ends in, and the key."""
    holder: Any = None
    item: Any = root
    key: Any = None
    for step in name.split("."):
        holder = vars(item) if isinstance(item, Part) else item
        if isinstance(holder, dict):
            key = next((key for key in holder if str(key) == step), step)
            item = holder.get(key)
        elif isinstance(holder, list | tuple) and step.isdigit():
            key = int(step)
            item = holder[key] if key < len(holder) else None
        else:
            holder = None
            break
    if not isinstance(holder, list | dict):
        raise ValueError(f"the model has nowhere to put {name}; {ADVICE}")
    return holder, key
