"""Opening a saved file, whatever it holds."""

from typing import Any

from transformer.core import FilePath, build, checkpoint, class_named, decode, given
from transformer.training import saved_optimizer

from .task import Task


def load(path: FilePath, *, precision: str | None = None, optimizer: bool = False) -> Any:
    """Open a saved model or task. Nothing in the file is executed.

    Classes of your own must be defined or imported first. A `precision`, such as "int8", packs the
    weights as `Module.pack` does. With `optimizer`, it returns a model and its saved optimiser.
    """
    with checkpoint.opened(path) as saved:
        model = build(saved)
        checkpoint.note_source(model, path)
        if "task" not in saved.sections:
            model = model if precision is None else model.pack(precision)
            return (model, saved_optimizer(model, saved)) if optimizer else model
        section = saved.sections["task"]
        if optimizer:
            raise ValueError(
                f"a {section['class']} makes its own optimiser; give fit a checkpoint="
            )
        params = {name: decode(value) for name, value in section["params"].items()}
        task = class_named(section, Task)(**params)
        task._fitted = task._restore(model, section["fitted"] | {"was_loaded": True}, saved.tensors)
        if "training" in saved.sections:
            task._adopt_trained(task._fitted)
    return task.set_params(**given(precision=precision))
