"""The one file format: safetensors, with JSON metadata. docs/file-format.md describes it."""

import json
import os
from typing import Any, ClassVar

import fwmatrix

from .blueprint import PACKINGS, build, describe
from .layers.module import Module

FORMAT_VERSION = 1


class Task:
    """The base of what saves a model together with more, such as its tokenizer."""

    _by_name: ClassVar[dict[str, type["Task"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Task._by_name.setdefault(cls.__name__, cls)

    @classmethod
    def _restore(cls, model: Module, state: dict[str, Any]) -> "Task":
        raise NotImplementedError


def save(model: Module, path: str | os.PathLike[str], task: dict[str, Any] | None = None) -> None:
    """`task` holds a Task's "class" name, and the state that its `_restore` takes."""
    metadata = {"format_version": str(FORMAT_VERSION), "model": json.dumps(describe(model))}
    if task is not None:
        metadata["task"] = json.dumps(task)
    weights = {name: parameter.stored for name, parameter in model.parameters().items()}
    fwmatrix.save_matrices(path, weights, metadata)


def load(path: str | os.PathLike[str], *, precision: str | None = None) -> Any:
    """Open a saved model or task. Nothing in the file is executed.

    Classes of your own must be defined or imported first. A `precision`, such as "int8", packs the
    weights as `Module.pack` does.
    """
    weights = fwmatrix.load_matrices(path)
    try:
        _check_version(weights.metadata)
        if "model" not in weights.metadata:
            raise ValueError("it holds matrices but no model; fwmatrix.load_matrices reads those")
        description = json.loads(weights.metadata["model"])
        model = build(description)
        _assign(model, weights)
        for name, parameter in model.parameters().items():
            if packing := description["parameters"][name]["packed"]:
                parameter._pack(None, transposed=packing == PACKINGS[1])
        if precision is not None:
            model.pack(precision)
        if "task" not in weights.metadata:
            return model
        task = json.loads(weights.metadata["task"])
        if task["class"] not in Task._by_name:
            raise ValueError(
                f"it needs the task {task['class']}; define or import it first, or upgrade fwmatrix"
            )
        if precision is not None:
            task["params"]["precision"] = precision
        return Task._by_name[task["class"]]._restore(model, task)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"cannot load {os.fspath(path)}: its description is damaged, or does not fit the "
            f"classes as they are now defined ({error!r})"
        ) from error
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def load_weights(module: Module, path: str | os.PathLike[str]) -> None:
    weights = fwmatrix.load_matrices(path)
    try:
        _check_version(weights.metadata)
        _assign(module, weights)
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def _check_version(metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", str(FORMAT_VERSION))  # bare weights have none
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"it has format version {version}, and this fwmatrix reads up to version "
            f"{FORMAT_VERSION}; upgrade fwmatrix"
        )


def _assign(module: Module, weights: dict[str, Any]) -> None:
    parameters = module.parameters()
    faults = [f"{name} is missing from the file" for name in parameters if name not in weights]
    for name, matrix in weights.items():
        if name not in parameters:
            faults.append(f"the model has no {name}")
        elif matrix.shape != parameters[name].shape:
            faults.append(
                f"{name} has shape {matrix.shape} in the file but {parameters[name].shape} in the "
                "model"
            )
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ValueError("; ".join(faults[:3]) + more)
    for name, parameter in parameters.items():
        parameter._adopt(weights.pop(name))
