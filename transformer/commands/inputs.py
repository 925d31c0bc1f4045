"""Where a command's texts come from, and how its messages point at them."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from fwmatrix.tables import File, extension_of, is_table, name_of, read_lines, read_text
from transformer.core import Json
from transformer.tasks.answers import with_rows_named
from transformer.text.conversation import Conversation
from transformer.text.conversation_files import (
    JSON_EXTENSIONS,
    has_conversations,
    parse_conversations,
)
from transformer.text.unlabelled import texts_by_line

Batch = dict[int, str]  # texts, by the line of the file on which each starts

_ROWS_AT_ONCE = 256


def source_of(file: str) -> File:
    return sys.stdin.buffer if file == "-" else file


def batches_of_texts(file: str, layout: Json) -> Iterator[Batch]:
    """A text for each row of a table, or else for each line.

    Lines are handed over as they arrive, so a program at the other end of two pipes gets each
    answer before it asks again.
    """
    if _is_table(file, layout):
        yield from _in_batches(texts_by_line(source_of(file), **layout))
        return
    first = 1
    for lines in read_lines(source_of(file), **layout):
        yield dict(enumerate(lines, first))
        first += len(lines)


def texts_or_conversations(file: str, layout: Json) -> Iterator[Batch] | list[Conversation]:
    """For a generator: all the conversations, if it starts with one and no column is named."""
    batches, name = batches_of_texts(file, layout), name_of(source_of(file))
    if not _is_table(file, layout):
        first = next(batches, {})
        batches = chain([first], batches)
        if has_conversations("\n".join(first.values())):
            lines = (line for batch in batches for line in batch.values())
            return parse_conversations("\n".join(lines), name)
    elif extension_of(file) in JSON_EXTENSIONS and layout.keys() <= {"encoding"}:
        text = read_text(file, **layout)
        return parse_conversations(text, name) if has_conversations(text) else batches
    return batches


def batches_of_pairs(file: str, layout: Json) -> Iterator[Batch]:
    """For a reranker: each is a query, a tab and a passage, as a line has them."""
    if not _is_table(file, layout):
        yield from batches_of_texts(file, layout)
        return
    if not {"query", "text"} <= layout.keys():
        raise ValueError(
            "a reranker reads two columns of a table; give both --query and --text, each with a "
            "column's name, or its number counting from 0"
        )
    piped = sys.stdin.buffer.read() if file == "-" else None  # since it is read twice

    def column(keyword: str) -> Batch:
        own = {name: value for name, value in layout.items() if name != "query"}
        source = file if piped is None else io.BytesIO(piped)
        try:
            return texts_by_line(source, **own | {"text": layout[keyword]})
        except ValueError as error:
            raise ValueError(str(error).replace("text=", f"{keyword}=")) from None

    queries, passages = column("query"), column("text")
    if queries.keys() != passages.keys():
        raise ValueError("--query and --text must name columns of the same header")
    yield from _in_batches(
        {line: query.replace("\t", " ") + "\t" + passages[line] for line, query in queries.items()}
    )


def _is_table(file: str, layout: Json) -> bool:
    """By its name, or by a flag that only a table can use."""
    return is_table(file) or bool(layout.keys() - {"encoding"})


def _in_batches(texts: Batch) -> Iterator[Batch]:
    rows = list(texts.items())
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield dict(rows[start : start + _ROWS_AT_ONCE])


@contextmanager
def rows_named(name: Callable[[int], str]) -> Iterator[None]:
    """In the errors and the warnings that are raised within it."""
    renamed = partial(with_rows_named, name=name)
    with warnings.catch_warnings():
        show = warnings.showwarning
        warnings.showwarning = lambda message, *rest, **more: show(renamed(message), *rest, **more)
        try:
            yield
        except ValueError as error:
            raise ValueError(renamed(error)) from None


@contextmanager
def rows_as_lines(batch: Batch) -> Iterator[list[str]]:
    """Its texts, for a task whose messages then name their lines."""
    with rows_named(lambda row: f"line {list(batch)[row]}"):
        yield list(batch.values())
