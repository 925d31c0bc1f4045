"""The one file format: safetensors, with JSON metadata. docs/file-format.md describes it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

import fwmatrix
from fwmatrix import Matrix, nn
from transformer import migrations

from .arguments import needs_constructor
from .classes import name_of
from .structure import Contents, is_only_parts
from .targets import check_target
from .types import FilePath, Json, Weights
from .values import decode, encode, is_plain

if TYPE_CHECKING:
    from .module import Module

_SECTIONS = "model", "task", "optimizer", "training"
_NOT_WEIGHTS = "state/", "optimizer/", "training/", "adapter/"  # how other tensors' names begin
_ARRAY = re.compile(r'\{"(matrix|array)":')  # as `encode` writes one
_SYMPTOMS = json.JSONDecodeError, LookupError, TypeError, AttributeError, ArithmeticError


class Checkpoint(NamedTuple):
    sections: dict[str, Json]
    weights: dict[str, Weights]
    tensors: dict[str, Matrix]


def save(
    model: Module,
    path: FilePath,
    sections: Mapping[str, Json] = {},
    tensors: Mapping[str, Matrix] = {},
) -> None:
    """With any further sections of metadata, and the tensors that those need."""
    check_target(path)
    saved = describe(model)
    metadata = {key: json.dumps(each) for key, each in {**saved.sections, **sections}.items()}
    metadata["format_version"] = str(migrations.FORMAT_VERSION)
    if model._loaded_from == _mark_of(path):
        _check_digits(saved.weights, path)
    fwmatrix.save_matrices(
        path, {**saved.weights, **saved.tensors, **tensors}, metadata, digest=True
    )


def note_source(model: Module, path: FilePath) -> None:
    vars(model)["_loaded_from"] = _mark_of(path)


def _mark_of(path: FilePath) -> str:
    """A pickle keeps it, so it must not show the path."""
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()


def _check_digits(weights: Mapping[str, Weights], source: FilePath) -> None:
    """Rounded weights must not replace those that they came from."""
    loses_digits = False
    with suppress(FileNotFoundError, ValueError), fwmatrix.open_matrices(source) as old:
        loses_digits = any(
            _rounding(new) and name in old and _rounding(old[name]) < _rounding(new)
            for name, new in weights.items()
        )
    if loses_digits:
        raise ValueError(
            f"{os.fspath(source)} holds the weights that these were rounded from, and its other "
            "digits would be lost; give another path, or delete it first"
        )


def _rounding(weights: Weights) -> int:
    """0 for floats, and more for each narrower precision."""
    return 0 if isinstance(weights, Matrix) else nn.PRECISIONS.index(weights.precision)


def describe(model: Module) -> Checkpoint:
    """Every part is listed, since any may have been replaced or changed after it was built."""
    contents = Contents(model)
    tensors: dict[str, Matrix] = {}
    parameters = {
        name: {"shape": p.shape, "trainable": bool(p.trainable), "packed": _packed_as(p.stored)}
        for name, p in contents.parameters.items()
    }
    parts = {name: _described(part, tensors) for name, part in contents.modules.items()}
    weights = {name: parameter.stored for name, parameter in contents.parameters.items()}
    description = {"parts": parts, "parameters": parameters, "ties": contents.ties}
    return Checkpoint({"model": description}, weights, tensors)


def _packed_as(stored: Weights) -> str | None:
    return None if isinstance(stored, Matrix) else "table" if stored.transposed else "weight"


def _described(part: Module, tensors: dict[str, Matrix]) -> Json:
    attributes, unsaved = {}, {}
    for name, value in part._members().items():
        if name == "dtype" or is_only_parts(value) or hasattr(value, "_is_for_training"):
            continue
        with suppress(RecursionError):  # it holds itself
            if is_plain(data := encode(value, tensors), tensors):
                attributes[name] = data
        if name not in attributes:
            unsaved[name] = label_of(value)
    given = part._arguments
    can_construct = given is not None and is_plain([*given.args, *given.kwargs.values()])
    return name_of(type(part)) | {
        "arguments": given and given._asdict(),
        "constructed": needs_constructor(type(part)) and can_construct,
        "dtype": str(Matrix.zeros(0, dtype=part.dtype).dtype),
        "attributes": attributes,
        "unsaved": unsaved,
    }


def label_of(value: object) -> str:
    """Enough to tell whether a constructor gives the same function or object again."""
    return str(getattr(value, "__qualname__", getattr(value, "__name__", type(value).__name__)))


@contextmanager
def opened(path: FilePath) -> Iterator[Checkpoint]:
    """In today's format. Whatever a damaged file leads to, within the block, is a ValueError."""
    with fwmatrix.open_matrices(path) as file:
        try:
            sections = {k: json.loads(file.metadata[k]) for k in _SECTIONS if k in file.metadata}
            weights: Json = dict(file)  # every tensor is read, and so checked against the digest
            migrations.upgrade_file(file.metadata.get("format_version"), sections, weights)
            others = [name for name in weights if name.startswith(_NOT_WEIGHTS)]
            yield Checkpoint(sections, weights, {name: weights.pop(name) for name in others})
        except (*_SYMPTOMS, RecursionError) as error:
            raise ValueError(
                f"cannot load {os.fspath(path)}: its description is damaged, or does not fit the "
                f"classes as they are now defined ({error!r:.300})"
            ) from error
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def load_weights(module: Module, path: FilePath) -> None:
    with opened(path) as saved:
        present = {name: parameter.stored for name, parameter in module.parameters().items()}
        migrations.complete_weights(saved.sections, saved.weights, present)
        assign(module, saved.weights)
        assign_arrays(module, saved)
    note_source(module, path)


def assign_arrays(module: Module, saved: Checkpoint) -> None:
    """The attributes that hold a Matrix or an array, which count among the weights."""
    parts = Contents(module).modules
    for name, entry in saved.sections.get("model", {}).get("parts", {}).items():
        for attribute, data in entry["attributes"].items() if name in parts else ():
            if _ARRAY.search(json.dumps(data)):
                setattr(parts[name], attribute, decode(data, saved.tensors))


def assign(module: Module, weights: Mapping[str, Weights]) -> None:
    """It takes their memory. If any name or shape is wrong, no weight is changed."""
    parameters = module.parameters()
    check_shapes({name: parameter.shape for name, parameter in parameters.items()}, weights)
    for name, parameter in parameters.items():
        parameter._adopt(weights[name])


def check_shapes(shapes: Mapping[str, tuple[int, ...]], weights: Mapping[str, Weights]) -> None:
    faults = [f"{name} is missing from the file" for name in shapes if name not in weights]
    for name, matrix in weights.items():
        if name not in shapes:
            faults.append(f"the model has no {name}")
        elif matrix.shape != shapes[name]:
            faults.append(
                f"{name} has shape {matrix.shape} in the file but {shapes[name]} in the model"
            )
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ValueError("; ".join(faults[:3]) + more)
