"""Where a command's lines come from, and where it may write."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

LONGEST_LINE = 50_000_000  # characters
LINES_AT_ONCE = 256
_CHUNK = 1 << 16
_ROW = re.compile(r"row (\d+)(?: of the \w+)? \(counting from 0\)")


def source_of(file: str) -> Any:
    """For the table readers, which take a path or an open file."""
    return sys.stdin.buffer if file == "-" else file


def batches_of_lines(file: str, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """The lines that have arrived so far, with the first one's number. It never waits for more, so
    a program at the other end of two pipes gets each answer before it asks again."""
    number = 1
    for text in _whole_lines(file, encoding):
        lines = text.removesuffix("\n").split("\n")
        for first in range(0, len(lines), LINES_AT_ONCE):
            yield number + first, lines[first : first + LINES_AT_ONCE]
        number += len(lines)


def read_text(file: str, encoding: str) -> str:
    return "".join(_whole_lines(file, encoding))


def _whole_lines(file: str, encoding: str) -> Iterator[str]:
    try:
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    except LookupError:
        raise ValueError(f"--encoding {encoding} is not known; try cp1252 or utf-16") from None
    name, begun = "standard input" if file == "-" else file, io.StringIO()
    fault = f"{name} is not {encoding.removesuffix('-sig')} text; name its --encoding"
    with _opened(file) as stream:
        while True:
            chunk = stream.read1(_CHUNK)
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError:
                raise ValueError(fault) from None
            if "\0" in text:
                raise ValueError(fault)
            whole, end, rest = text.rpartition("\n")
            if end:
                yield begun.getvalue() + whole + end
                begun = io.StringIO()
            begun.write(rest)
            if begun.tell() > LONGEST_LINE:
                raise ValueError(f"{name} has a line of over {LONGEST_LINE:,} characters")
            if not chunk:
                break
    if begun.tell():
        yield begun.getvalue()


def _opened(file: str) -> AbstractContextManager[Any]:
    return nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb")


@contextmanager
def rows_as_lines(first: int) -> Iterator[None]:
    """A task counts the rows of its batch, and the user the lines of a file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(_ROW.sub(lambda m: f"line {first + int(m[1])}", str(error))) from None


def check_output(path: str, option: str, *inputs: str | None) -> None:
    """Before any work is done: it can be written, and it is none of the inputs."""
    target = Path(path).resolve()
    if target.is_dir() or not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise ValueError(f"cannot write {path}; give {option} a file in a folder that exists")
    for each in filter(None, inputs):
        own = Path(each).resolve()
        is_in_checkpoint = target.exists() and own in target.parents
        if own == target or is_in_checkpoint or _is_same_file(each, target):
            raise ValueError(f"{path} is also an input, and would be lost; give another {option}")


def _is_same_file(file: str, target: Path) -> bool:
    try:
        return os.path.samestat(os.stat(sys.stdin.fileno() if file == "-" else file), target.stat())
    except OSError:  # one of them is not there
        return False
