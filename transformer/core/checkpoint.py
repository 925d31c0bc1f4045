"""The one file format: safetensors, with JSON metadata. docs/file-format.md describes it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import fwmatrix

from .blueprint import PACKINGS, build, describe
from .parameter import Packing
from .structure import Contents, Part

FORMAT_VERSION = 1
_TRAINING = "training/"  # begins the name of each tensor that only resuming needs
_SYMPTOMS = (
    json.JSONDecodeError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class Task:
    """The base of what saves a model together with more, such as its tokenizer."""

    _by_name: ClassVar[dict[str, type["Task"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Task._by_name.setdefault(cls.__name__, cls)

    @classmethod
    def _restore(cls, model: Part, state: dict[str, Any]) -> "Task":
        raise NotImplementedError


class Unfinished(NamedTuple):
    """A training job: the model's weights, the other matrices that it needs, and plain data."""

    weights: dict[str, Any]
    tensors: dict[str, Any]
    state: dict[str, Any]


def save(
    model: Part,
    path: str | os.PathLike[str],
    task: dict[str, Any] | None = None,
    training: Unfinished | None = None,
) -> None:
    """`task` holds a Task's "class" name, and the state that its `_restore` takes."""
    metadata = {"format_version": str(FORMAT_VERSION), "model": json.dumps(describe(model))}
    weights = {name: parameter.stored for name, parameter in Contents(model).parameters.items()}
    if task is not None:
        metadata["task"] = json.dumps(task)
    if training is not None:
        metadata["training"] = json.dumps(training.state)
        weights |= {_TRAINING + name: matrix for name, matrix in training.tensors.items()}
    fwmatrix.save_matrices(path, weights, metadata, digest=True)


def load(path: str | os.PathLike[str], *, precision: str | None = None) -> Any:
    """Open a saved model or task. Nothing in the file is executed.

    Classes of your own must be defined or imported first. A `precision`, such as "int8", packs the
    weights as `Module.pack` does.
    """
    with _opened(path) as (file, weights):
        if "model" not in file.metadata:
            raise ValueError("it holds matrices but no model; fwmatrix.load_matrices reads those")
        description = json.loads(file.metadata["model"])
        model: Any = build(description, [matrix.size for matrix in weights.values()])
        assign(model, weights)
        for name, parameter in model.parameters().items():
            if packing := description["parameters"][name]["packed"]:
                parameter._pack(Packing(None, transposed=packing == PACKINGS[1]))
        if precision is not None:
            model.pack(precision)
        if "task" not in file.metadata:
            return model
        task = json.loads(file.metadata["task"])
        if task["class"] not in Task._by_name:
            raise ValueError(
                f"it needs the task {task['class']}; define or import it first, or upgrade fwmatrix"
            )
        if precision is not None:
            task["params"]["precision"] = precision
        return Task._by_name[task["class"]]._restore(model, task)


def load_weights(module: Part, path: str | os.PathLike[str]) -> None:
    with _opened(path) as (_, weights):
        assign(module, weights)


def load_unfinished(path: str | os.PathLike[str]) -> Unfinished:
    with _opened(path, with_training=True) as (file, weights):
        if "training" not in file.metadata:
            raise ValueError("fit did not write it, so it is left alone; give another checkpoint=")
        state = json.loads(file.metadata["training"])
        if not {"root", "settings"} <= state.keys():
            raise ValueError("its training state is damaged")
        extra = [name for name in weights if name.startswith(_TRAINING)]
        tensors = {name.removeprefix(_TRAINING): weights.pop(name) for name in extra}
        return Unfinished(weights, tensors, state)


@contextmanager
def _opened(
    path: str | os.PathLike[str], with_training: bool = False
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The file and the model's weights. Whatever a damaged one leads to becomes a ValueError."""
    with fwmatrix.open_matrices(path) as file:
        try:
            _check_version(file.metadata)
            # Every tensor is read, and so checked against the digest, even if it is not kept.
            every = file.items()
            yield file, {n: m for n, m in every if with_training or not n.startswith(_TRAINING)}
        except _SYMPTOMS as error:
            raise ValueError(
                f"cannot load {os.fspath(path)}: its description is damaged, or does not fit the "
                f"classes as they are now defined ({error!r:.300})"
            ) from error
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


def _check_version(metadata: dict[str, str]) -> None:
    version = metadata.get("format_version", str(FORMAT_VERSION))  # bare weights have none
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"it has format version {version}, and this fwmatrix reads up to version "
            f"{FORMAT_VERSION}; upgrade fwmatrix"
        )


def assign(module: Part, weights: dict[str, Any]) -> None:
    module._upgrade(weights)
    parameters = Contents(module).parameters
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
