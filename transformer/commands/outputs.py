"""Where a command may write, and how its results reach the terminal."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

import fwmatrix
from transformer.text.terminal import spelled_out


def show(text: str, end: str = "\n") -> None:
    """Prints a result. A terminal gets its control characters spelled out, and a pipe as it is."""
    print(spelled_out(text, keep_layout=True) if sys.stdout.isatty() else text, end=end)


def one_line(text: object) -> str:
    return " ".join(str(text).splitlines())


class _Rehearsed(Exception):
    """Leaves `replacing` before it replaces anything."""


def check_output(path: str, option: str, *inputs: str | None) -> None:
    """Before any work is done: it can be written, and it is none of the inputs."""
    target = Path(path).resolve()
    for each in filter(None, inputs):
        own = Path(each).resolve()
        is_in_checkpoint = target.exists() and own in target.parents
        if own == target or is_in_checkpoint or _is_same_file(each, path):
            raise ValueError(f"{path} is also an input, and would be lost; give another {option}")
    try:
        with suppress(_Rehearsed), fwmatrix.replacing(path):
            raise _Rehearsed
    except OSError as error:
        cause = f"cannot write {path}: {error.strerror}" if error.strerror else error
        raise ValueError(f"{cause}; give {option} the name of a file to write") from None


def check_standard_output(*inputs: str | None) -> None:
    """After `>> FILE`, a command would read its own answers without end, or spoil its model."""
    for each in filter(None, inputs):
        if _is_same_file(each, sys.stdout):
            name = "the file on standard input" if each == "-" else each
            raise ValueError(f"{name} is both an input and the output; redirect to another file")


def _is_same_file(file: str, output: str | IO[str]) -> bool:
    """Only a regular file counts, since one terminal is both the input and the output."""
    try:
        read, written = (
            os.stat(each if isinstance(each, str) else each.fileno())
            for each in (sys.stdin if file == "-" else file, output)
        )
    except (OSError, AttributeError):  # one of them is not there
        return False
    return stat.S_ISREG(read.st_mode) and os.path.samestat(read, written)
