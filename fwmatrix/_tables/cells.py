"""Splits delimited text into rows of cells, each row with its line number."""

import csv
import io
import re
import reprlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fwmatrix._tables.streams import with_line_feeds

QUOTED_CELL = r'"[^"]*(?:""[^"]*)*"'
# What a spreadsheet shows for a failed formula, in any language: #REF!, #¡DIV/0!, #N/A, #NV.
ERROR = r"#(?:N/?[ABDV]\b|I/T\b|[¡¿]?[^\W\d_a-z](?:[^\Wa-z]|/){1,15}[!?])"
_ERROR_CELL = re.compile(f"{ERROR}|#{{3,}}|Err:5[0-9][0-9]")
_FIELD_LIMIT_LOCK = threading.RLock()


class Listed(str):
    """A cell that was a list in JSON."""

    def __init__(self, items: list[str]) -> None:
        self.items = items


class Absent(str):
    """A cell that a JSON record lacks, or gives as null or NaN."""


def is_error(cell: str) -> bool:
    """Whether a cell is what a spreadsheet shows for a failed formula, such as #N/A or #REF!."""
    return _ERROR_CELL.fullmatch(cell) is not None


def as_cell(value: object) -> str:
    """A value of a workbook or of JSON, as a CSV would give it."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))  # a spreadsheet holds every number as a float
    if isinstance(value, dict):  # within a list. It is neither a text nor a list of labels
        return Listed([Listed(list(value))])
    if isinstance(value, list):
        return Listed([as_cell(item) for item in value if item is not None])
    return with_line_feeds(str(value).strip())


class Row(NamedTuple):
    """The line (from 1) on which a row starts, and its cells, stripped of padding."""

    line: int
    cells: list[str]
    text: str = ""  # kept only for a row of numbers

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

    def text_at(self, column: int, what: str) -> str:
        """That cell, which must be a text: not a list in JSON, nor absent from its record."""
        if type(cell := self.cell(column)) is not str:
            cause = "a list in place of its" if isinstance(cell, Listed) else "no"
            raise ValueError(f"line {self.line} has {cause} {what}: {self}")
        return cell

    def pick(self, columns: Sequence[int] | None) -> list[str]:
        """The cells in those of `columns` that the row has; None means all."""
        count = len(self.cells)
        return (
            self.cells
            if columns is None
            else [self.cells[i] for i in columns if -count <= i < count]
        )

    def __str__(self) -> str:
        """Its cells for a message, with long ones shortened."""
        shortener = reprlib.Repr()
        shortener.maxlist, shortener.maxstring = 40, 50
        return shortener.repr(self.cells[: self.width])


@contextmanager
def large_cells(size: int) -> Iterator[None]:
    """Let `csv` read cells of `size` characters. Its limit is process-wide, so put it back."""
    with _FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit()
        csv.field_size_limit(max(previous, min(size, 2**31 - 1)))  # A C long, on Windows too.
        try:
            yield
        finally:
            csv.field_size_limit(previous)


def split_line(line: str, delimiter: str, thousands: str | None) -> list[str]:
    """The cells of one line of numbers, where " " is any run of white space."""
    if delimiter == " ":
        if thousands == " ":  # then it takes two spaces to separate cells
            return [cell.strip('"') for cell in re.split(r"\s\s+|\t", line.strip())]
        line = " ".join(line.split())
    if '"' not in line:
        return [*map(str.strip, line.split(delimiter))]
    with large_cells(len(line)):
        return [
            *map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        ]


def split_rows(content: str, delimiter: str, quoted: bool | None) -> list[Row]:
    """A table of texts, where " " ends only a line's first word, and a cell may span lines."""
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
        if any('""' in cell[1:-1] and re.fullmatch(QUOTED_CELL, cell) for cell in cells):
            raise
        return rows


def _split_plain(content: str, delimiter: str) -> list[Row]:
    rows = []
    # Not `splitlines`, which also breaks at U+0085 and other characters found inside texts.
    for number, line in enumerate(content.split("\n"), start=1):
        parts = line.split(maxsplit=1) if delimiter == " " else line.split(delimiter)
        rows.append(Row(number, [part.strip() for part in parts]))
    return rows


def _split_quoted(content: str, delimiter: str) -> list[Row]:
    # Strict `csv` allows spaces before a quoted cell but not after it.
    boundary = f"[^{re.escape(delimiter)}\n]"
    content = re.sub(f"(?<!{boundary})( *{QUOTED_CELL}) *(?!{boundary})", r"\1", content)
    reader = csv.reader(
        io.StringIO(content), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = []
    line = 1
    try:
        for parts in reader:
            rows.append(Row(line, [part.strip() for part in parts]))
            line = reader.line_num + 1
    except csv.Error:
        raise ValueError(
            f"line {line} opens a quote that is not closed at the end of its cell; enclose the "
            'cell in quotes and double those inside it (""), or pass quoted=False if quotes are '
            "ordinary characters in this file"
        ) from None
    return rows
