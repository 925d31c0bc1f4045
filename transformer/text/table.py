"""Splits a delimited text file into rows of cells, each row with its line number."""

import csv
import io
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

# In order of preference where they fit a file equally well.
_DELIMITERS = "\t;,|"
_SAMPLE_LINES = 500
_EXCEL_SEP_LINE = re.compile(r'"?sep=(.)"?[ \t;,]*$', re.IGNORECASE | re.MULTILINE)
_NUMBER_THEN_TEXT = re.compile(r" *[+-]?[0-9]+ +[^\s;,|]")
_QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'
_FIELD_LIMIT_LOCK = threading.Lock()


class Row(NamedTuple):
    """The cells of one row, stripped of padding, and the line (from 1) on which it starts."""

    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, not counting empty ones at the end."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width

    def cell(self, column: int) -> str:
        """The cell in `column`, which is empty if the row ends before it."""
        return self.cells[column] if column < len(self.cells) else ""


class Table(NamedTuple):
    """The rows that are not empty, of which there is at least one, and what split them."""

    rows: list[Row]
    delimiter: str


def read_table(
    path: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """Read the rows of a file, whatever their widths. Errors name the line but not the file.

    A space as `delimiter` splits each line once, after its first word. `quoted` says whether
    double quotes enclose cells, as in CSV, or are ordinary characters.
    """
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")
    content = _read_text(path, encoding)
    if declared := _EXCEL_SEP_LINE.match(content):
        delimiter = delimiter or declared[1]
        content = content[declared.end() :]  # Its newline stays, for the line numbers.
    with _field_limit(len(content)):
        delimiter = delimiter or _find_delimiter(content)
        rows = _split(content, delimiter, quoted)
    if not rows:
        raise ValueError("the file is empty")
    return Table(rows, delimiter)


def _read_text(path: str | os.PathLike[str], encoding: str) -> str:
    advice = "name its encoding, such as encoding='cp1252' or encoding='utf-16'"
    try:
        content = Path(path).read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding.removesuffix('-sig')} text; "
            f"save the file as CSV in UTF-8, or {advice}"
        ) from None
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character; if the file is text, {advice}")
    return content.removeprefix("\ufeff")


@contextmanager
def _field_limit(size: int) -> Iterator[None]:
    """Let `csv` read cells of `size` characters. Its limit is process-wide, so put it back."""
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit()
        csv.field_size_limit(max(previous, min(size, 2**31 - 1)))  # A C long, on Windows too.
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def _find_delimiter(content: str) -> str:
    """Choose the delimiter that gives the most rows one and the same width."""
    lines = list(islice(filter(str.strip, io.StringIO(content)), _SAMPLE_LINES))
    if not lines:
        return ","

    def agreement(delimiter: str, quoted: bool) -> float:
        if quoted:
            widths = [*map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))]
        else:
            widths = [line.count(delimiter) + 1 for line in lines]
        return max(Counter(w for w in widths if w > 1).values(), default=0) / len(widths)

    def fit(delimiter: str) -> tuple[float, float, bool]:
        with_quotes = agreement(delimiter, quoted=True)
        # Punctuation in a sentence is always followed by a space; a delimiter seldom is.
        unlike_prose = delimiter == "\t" or any(
            line.count(delimiter) > line.count(delimiter + " ") for line in lines
        )
        return max(with_quotes, agreement(delimiter, quoted=False)), with_quotes, unlike_prose

    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    numbered = sum(1 for line in lines if _NUMBER_THEN_TEXT.match(line)) / len(lines)
    return " " if numbered > max(fits[best][0], 0.5) else best


def _split(content: str, delimiter: str, quoted: bool | None) -> list[Row]:
    if delimiter == " " or quoted is False:
        return _split_plain(content, delimiter)
    try:
        return _split_quoted(content, delimiter)
    except ValueError:
        # Tab-separated files often have no quoting at all, and then any text may start with a
        # quote. A cell with its inner quotes doubled shows that this file is not one of those.
        if quoted or delimiter != "\t":
            raise
        rows = _split_plain(content, delimiter)
        cells = (cell for row in rows for cell in row.cells)
        if any('""' in cell[1:-1] and re.fullmatch(_QUOTED_CELL, cell) for cell in cells):
            raise
        return rows


def _split_plain(content: str, delimiter: str) -> list[Row]:
    rows = []
    # Not `splitlines`, which also breaks at U+0085 and other characters found inside texts.
    for number, line in enumerate(content.split("\n"), start=1):
        parts = line.split(maxsplit=1) if delimiter == " " else line.split(delimiter)
        cells = [part.strip() for part in parts]
        if any(cells):
            rows.append(Row(number, cells))
    return rows


def _split_quoted(content: str, delimiter: str) -> list[Row]:
    # Strict `csv` allows spaces before a quoted cell but not after it.
    boundary = f"[^{re.escape(delimiter)}\n]"
    content = re.sub(f"(?<!{boundary})( *{_QUOTED_CELL}) *(?!{boundary})", r"\1", content)
    reader = csv.reader(
        io.StringIO(content), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = []
    line = 1
    try:
        for parts in reader:
            cells = [part.strip() for part in parts]
            if any(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"line {line} opens a quote that is not closed at the end of its cell; enclose the "
            'cell in quotes and double those inside it (""), or pass quoted=False if quotes are '
            "ordinary characters in this file"
        ) from None
    return rows
