"""The commands for looking at things: the prompt, view and info."""

import code
import contextlib
import sys
from collections import Counter
from typing import Any

import fwmatrix
from fwmatrix import Matrix
from transformer.text.terminal import spelled_out

from .flags import refuse
from .inputs import source_of
from .loading import open_task


def prompt() -> None:
    """A Python prompt where the public names of fwmatrix are imported."""
    names = {name: value for name, value in vars(fwmatrix).items() if not name.startswith("_")}
    names |= {"fwmatrix": fwmatrix, "transformer": sys.modules["transformer"]}
    with contextlib.suppress(ImportError):  # Windows edits lines by itself
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
    sys.ps1, sys.ps2 = (">>> ", "... ") if sys.stdin.isatty() else ("", "")
    banner = (
        f"fwmatrix {fwmatrix.__version__}. Try Matrix([[2, 1], [1, 3]]).inv(), or help(Matrix)."
    )
    code.interact(banner * sys.stdin.isatty(), local=names, exitmsg="")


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
