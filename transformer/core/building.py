"""A module, built again from a checkpoint's description of it."""

from collections.abc import Mapping

from fwmatrix import Matrix
from transformer import migrations

from .arguments import Arguments
from .checkpoint import Checkpoint, check_shapes, label_of
from .classes import bare, class_named
from .module import Module, as_dtype
from .parameter import Packing, Parameter, weights_to_be_loaded
from .structure import Contents, held_by, place
from .types import Json
from .values import NotPlainError, decode, encode


def build(saved: Checkpoint) -> Module:
    """It takes the memory of the checkpoint's weights."""
    if "model" not in saved.sections:
        raise ValueError("it holds matrices but no model; fwmatrix.load_matrices reads those")
    entries = saved.sections["model"]["parameters"]
    check_shapes({name: tuple(entry["shape"]) for name, entry in entries.items()}, saved.weights)
    try:
        model = assemble(saved)
    except NotPlainError as error:
        raise ValueError(f"{error}; build the model yourself and call its load_weights") from None
    parameters = Contents(model).parameters
    for name, entry in entries.items():
        parameter, weights = parameters[name], saved.weights[name]
        parameter.stored, parameter.trainable = weights, entry["trainable"]
        parameter._cast(weights.dtype)
        parameter._pack(entry["packed"] and Packing(None, transposed=entry["packed"] == "table"))
    return model


def assemble(saved: Checkpoint) -> Module:
    """All but its weights. A public class is simply given its attributes and parts. A user's
    constructor is called first, and what it makes is kept wherever that agrees with the file."""
    parts, parameters, ties = (saved.sections["model"][k] for k in ("parts", "parameters", "ties"))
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
            _check_unsaved(part, entry)
            made |= {f"{name}.{key}".removeprefix("."): item for key, item in held_by(part, [])}
    for name in parameters:
        found = take(name)
        keep(name, found if isinstance(found, Parameter) else Parameter([0]), found)
    for name, first in ties.items():
        keep(name, built[first], made.pop(name, None))
    for name in reversed(made):
        place(model, name, None)
    return model


def _new(entry: Json) -> Module:
    kind = class_named(entry, Module)
    if not entry["constructed"]:
        return bare(kind)
    args, kwargs = Arguments(**entry["arguments"])
    return kind(*decode(args), **{name: decode(value) for name, value in kwargs.items()})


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
        if name not in members or repr(encode(members[name])) != repr(data):  # 0 == False
            setattr(part, name, decode(data, tensors))


def _check_unsaved(part: Module, entry: Json) -> None:
    members = part._members()
    for name, label in entry["unsaved"].items():
        if name not in members or label_of(members[name]) != label:
            raise NotPlainError(
                f"{entry['class']}.{name} ({label}) is not plain data, and no constructor gives it"
            )
    if name := migrations.lost_state(entry, members):
        raise NotPlainError(
            f"an earlier release left {entry['class']}.{name} out of the file, and the constructor "
            "makes another, so you must set it"
        )
