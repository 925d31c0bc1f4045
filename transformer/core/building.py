"""A module, built again from a checkpoint's description of it."""

import pickle
from collections.abc import Mapping

from fwmatrix import Matrix
from transformer import migrations

from .arguments import Arguments
from .checkpoint import Checkpoint, check_shapes, describe, label_of
from .classes import bare, class_named
from .module import Module, as_dtype
from .parameter import Packing, Parameter, weights_to_be_loaded
from .structure import Contents, held_by, place
from .types import Json
from .values import NotPlainError, decode, encode

ADVICE = "build the model yourself and call its load_weights"


def build(saved: Checkpoint, *, is_trial: bool = False) -> Module:
    """A public class is simply given its attributes, parts and weights. A user's constructor is
    called first, and what it makes is kept wherever that agrees with the description."""
    if "model" not in saved.sections:
        raise ValueError("it holds matrices but no model; fwmatrix.load_matrices reads those")
    parts, parameters, ties = (saved.sections["model"][k] for k in ("parts", "parameters", "ties"))
    check_shapes({name: tuple(entry["shape"]) for name, entry in parameters.items()}, saved.weights)
    made: dict[str, Module | Parameter] = {}  # by constructors, and not yet accounted for
    built: dict[str, Module | Parameter] = {}
    used: set[int] = set()  # a constructor may have tied what was later untied

    def take(name: str) -> Module | Parameter | None:
        return None if id(found := made.pop(name, None)) in used else found

    def keep(name: str, item: Module | Parameter, found: object) -> None:
        built[name] = item
        used.add(id(item))
        if item is not found:
            place(model, name, item)

    with weights_to_be_loaded([each.size for each in saved.weights.values()], unset=False):
        model = made[""] = _new(parts[""])
        for name, entry in parts.items():  # parents come before their parts
            found = take(name)
            part = found if isinstance(found, Module) and _agrees(found, entry) else _new(entry)
            keep(name, part, found)
            _restore(part, entry, saved.tensors)
            if not is_trial:
                _check_unsaved(part, entry)
            made |= {f"{name}.{key}".removeprefix("."): item for key, item in held_by(part, [])}
    for name, entry in parameters.items():
        found, weights = take(name), saved.weights[name]
        parameter = found if isinstance(found, Parameter) else Parameter([0])
        parameter.stored, parameter.trainable = weights, entry["trainable"]
        parameter._cast(weights.dtype)
        parameter._pack(entry["packed"] and Packing(None, transposed=entry["packed"] == "table"))
        keep(name, parameter, found)
    for name, first in ties.items():
        keep(name, built[first], made.pop(name, None))
    for name in reversed(made):
        place(model, name, None)
    return model


def _new(entry: Json) -> Module:
    try:
        kind = class_named(entry, Module)
        if not entry["constructed"]:
            return bare(kind)
        args, kwargs = Arguments(**entry["arguments"])
        return kind(*decode(args), **{name: decode(value) for name, value in kwargs.items()})
    except NotPlainError as error:
        raise ValueError(
            f"among the arguments of its {entry['class']}, {error}; {ADVICE}"
        ) from None


def _agrees(part: Module, entry: Json) -> bool:
    kind = type(part)
    if kind.__name__ != entry["class"] or kind is not class_named(entry, Module):
        return False
    if not entry["constructed"] or part._arguments is None:
        return True
    ignored = {"dtype": None, "seed": None}
    saved = Arguments(**entry["arguments"])
    return saved.by_name(kind) | ignored == part._arguments.by_name(kind) | ignored


def _restore(part: Module, entry: Json, tensors: Mapping[str, Matrix]) -> None:
    part.dtype = as_dtype(entry["dtype"])
    vars(part)["_arguments"] = entry["arguments"] and Arguments(**entry["arguments"])
    members = part._members()
    for name, data in entry["attributes"].items():
        if name not in members or encode(members[name]) != data:
            setattr(part, name, decode(data, tensors))


def _check_unsaved(part: Module, entry: Json) -> None:
    members = part._members()
    for name, label in entry["unsaved"].items():
        if label_of(members.get(name)) != label:
            raise ValueError(
                f"{entry['class']}.{name} was {label}, which is not plain data and which no "
                f"constructor gave it; {ADVICE}"
            )
    migrations.warn_of_lost_state(entry, members)


def check_whole(model: Module) -> None:
    """What is not plain data is not saved, so loading must get it from a constructor again."""
    saved = describe(model)
    unsaved = [
        (name, attribute)
        for name, entry in saved.sections["model"]["parts"].items()
        for attribute, label in entry["unsaved"].items()
        if f"'opaque': {label!r}" not in str(entry["arguments"])  # `load` asks for that one
    ]
    try:
        again = Contents(build(saved, is_trial=True)).modules if unsaved else {}
    except ValueError:  # as `load` would raise, which leaves `load_weights`
        return
    for name, attribute in unsaved:
        part = Contents(model).modules[name]
        if _identity(vars(part)[attribute]) != _identity(vars(again[name]).get(attribute)):
            raise ValueError(
                f"{type(part).__name__}.{attribute} cannot be saved, and the model would load "
                "without it. Keep it as plain data, a Matrix or an array; or make it in the "
                "constructor; or delete it first"
            )


def _identity(value: object) -> object:
    """What is equal for two functions or objects that act alike."""
    if code := getattr(getattr(value, "__func__", value), "__code__", None):
        return code
    try:
        return pickle.dumps(value)
    except Exception:  # a lock or an open file; each kind raises its own
        return type(value)
