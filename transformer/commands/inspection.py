"""The commands for looking at things: view and info."""

from collections import Counter
from typing import Any

import fwmatrix
from fwmatrix import Matrix
from transformer.text.terminal import spelled_out

from .flags import refuse
from .inputs import source_of
from .loading import open_task


def view(file: str = "-", fmt: str = "", **options: Any) -> None:
    """Show a file of numbers as a grid."""
    Matrix.load(source_of(file), **options).view(fmt=fmt)


def info(model: str | None = None, **options: Any) -> None:
    """Describe a model; or with none, this installation."""
    if model is None:
        refuse(options, "needs a MODEL")
        fwmatrix.show_config()
        return
    task = open_task(model, options)
    network, sizes = getattr(task, "model", task), Counter[str]()
    for parameter in network.parameters().values():
        stored = parameter.stored
        sizes[getattr(stored, "precision", str(stored.dtype))] += stored.nbytes
    print(spelled_out(task) if network is not task else type(task).__name__)
    print(f"{type(network).__name__} of {network.count_params():,} parameters")
    print(", ".join(f"{size / 1e6:.3g} MB in {name}" for name, size in sizes.most_common()))
    if len(labels := getattr(task, "classes_", getattr(task, "labels_", []))):
        print(f"labels: {', '.join(map(spelled_out, labels))}")
