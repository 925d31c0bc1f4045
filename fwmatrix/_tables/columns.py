"""A table of texts: its title, its header, and the columns that a caller asks for."""

import io
import operator
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from fwmatrix._tables.cells import Row, large_cells, split_rows
from fwmatrix._tables.dialect import find_delimiter
from fwmatrix._tables.source import read_source
from fwmatrix._tables.streams import File, extension_of, name_of, opened

_SAMPLE_LINES = 500
_MOST_TITLE_ROWS = 30


class Column(NamedTuple):
    """What the caller asked for with `keyword`: a name, a number, or None for a `usual` name."""

    keyword: str
    choice: str | int | None
    usual: Collection[str]

    def named_in(self, row: Row) -> list[int]:
        """The cells of `row` that hold the chosen name or, without one, a usual name.

        Failing those, it is the keys of nested JSON, such as "a.b", that end or else start so.
        """
        if isinstance(self.choice, str) and self.choice in row.cells:
            return [i for i, cell in enumerate(row.cells) if cell == self.choice]
        names = [fold(self.choice)] if isinstance(self.choice, str) else self.usual
        found = [i for i, cell in enumerate(row.cells) if fold(cell) in names]
        for end in (-1, 0) if row.line == 0 else ():
            parts = (fold(cell.split(".")[end]) for cell in row.cells)
            found = found or [i for i, part in enumerate(parts) if part in names]
        return found

    def candidates(self, top: Row, width: int) -> list[int]:
        """The columns that the choice, or else the names in `top`, point to."""
        keyword, choice, found = self.keyword, self.choice, self.named_in(top)
        if choice is None:
            return [i for i in found if fold(top.cells[i]) == keyword] or found
        if not isinstance(choice, str):
            if isinstance(choice, bool) or not hasattr(choice, "__index__"):
                raise TypeError(f"{keyword} must be a column's name or number, not {choice!r}")
            found = [operator.index(choice)] if 0 <= choice < width else []
        if len(found) != 1:
            raise ValueError(
                f"{'more than one' if found else 'no'} column matches {keyword}={choice!r}; "
                f"{keyword}={choice!r} must name one column of line {top.line}, {top}, or number "
                f"it from 0 to {width - 1}"
            )
        return found


@dataclass
class Table:
    """The rows that are not empty, of which there is at least one."""

    rows: list[Row]
    delimiter: str  # empty for a spreadsheet and for JSON
    header: bool | None  # whether it has one, if that is known
    quoted: bool | None  # whether quotes enclose cells, if the caller said
    doubts: list[str] = field(default_factory=list)  # each becomes a warning
    blank_lines: list[int] = field(default_factory=list)  # where the rows that are empty start

    def find_top(self, columns: Sequence[Column], unit: str = "cell") -> int:
        """The place of the row below any title: the one that names the columns, if one does."""
        wide = [i for i, row in enumerate(self.rows[:_MOST_TITLE_ROWS]) if row.width > 1]
        if not wide:
            raise ValueError(
                f"line {self.rows[0].line} has only one {unit}, {self.rows[0]}; if something "
                "separates two, pass it as delimiter= (' ' for a label, a space and the text)"
            )
        chosen = [column for column in columns if isinstance(column.choice, str)]
        for wanted in [chosen, *([column] for column in columns)] if chosen else [columns]:
            for place in wide if self.rows[0].line else [0]:
                if all(column.named_in(self.rows[place]) for column in wanted):
                    return place
        return wide[0]

    def below(self, place: int) -> list[Row]:
        """The rows under the header that is there."""
        if place + 1 == len(self.rows):
            raise ValueError(f"there are no rows below the header on line {self.rows[place].line}")
        return self.rows[place + 1 :]

    def check_not_repeated(self, place: int, columns: Sequence[int]) -> None:
        """Refuses a row that has the names of the header at `place`, as in two files joined."""
        top = self.rows[place]
        repeats = self.rows[place + 1 :] if top.line else []
        for column in columns:
            names = top.cell(column).casefold(), "\ufeff" + top.cell(column).casefold()
            repeats = [row for row in repeats if row.cell(column).casefold() in names]
        if repeats:
            raise ValueError(f"line {repeats[0].line} repeats the header on line {top.line}")

    def check_widths(self, rows: list[Row], top: Row, width: int) -> None:
        """Refuses a row that lacks a cell, or that a delimiter in a cell has pushed out."""
        # Spare empty cells are harmless, unless an unquoted delimiter may have pushed an empty last
        # cell out there. That shows as one row having more of them than the others.
        lengths = Counter(len(row.cells) for row in rows)
        last_may_be_empty = width > 2 and any(row.width < width for row in rows)
        longest = max(lengths.most_common(1)[0][0], len(top.cells)) if last_may_be_empty else None
        for row in rows:
            count = len(row.cells)
            if count < width:
                advice = "a cell is missing, or a line break or a quote is out of place"
            elif row.width > width or (longest and count > longest and row.width == width):
                advice = "a cell that holds the delimiter must be enclosed in double quotes"
            else:
                continue
            raise ValueError(
                f"line {row.line} has {count} cell{'s' * (count > 1)}, {row}, but line "
                f"{top.line} has {width}: {advice}"
            )

    def check_quotes(self, rows: list[Row], reads_as_row: Callable[[list[str]], bool]) -> None:
        """Refuses a cell of several lines that read as rows: two stray quotes make valid CSV."""
        for row in rows if self.quoted is None and self.delimiter else ():
            if "\n" in (joined := self.delimiter.join(row.cells[: row.width])):
                lines = [line.split(self.delimiter) for line in joined.split("\n") if line.strip()]
                if sum(map(reads_as_row, lines)) > max(len(lines) / 2, 1):
                    last = row.line + joined.count("\n")
                    raise ValueError(
                        f"line {row.line} opens a quote that runs to line {last} and would swallow "
                        "the rows between; pass quoted=False if quotes are ordinary characters in "
                        "this file, or quoted=True if those lines are one text"
                    )


@contextmanager
def open_table(
    file: File,
    columns: Sequence[Column] = (),
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    within_cells: str | None = None,
    lone_return: str = "\n",
) -> Iterator[Table]:
    """Reads a path or an open file. A ValueError raised within, and each doubt, names the file.

    A space as `delimiter` splits each line once, after its first word. `quoted` says whether
    double quotes enclose cells, as in CSV, or are ordinary characters. `within_cells` separates
    the items of a cell, and so is the last choice for the delimiter. `lone_return` is what a
    carriage return within a line becomes: by default, the end of that line.
    """
    if header is not None and not isinstance(header, bool):
        # pandas's header=0 means that there is one, so reading it as False would mislead.
        raise TypeError(f"header must be True, False or None, not {header!r}")
    if header is False and any(isinstance(column.choice, str) for column in columns):
        raise ValueError("with header=False, give the columns as numbers, counting from 0")
    with opened(file) as stream:
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")
        extension = extension_of(file)
        text, declared, rows = read_source(stream, extension, encoding, sheet, None, lone_return)
        if rows is None:
            with large_cells(len(text)):
                sample = list(islice(filter(str.strip, io.StringIO(text)), _SAMPLE_LINES))
                delimiter = delimiter or declared or _lone_column(sample, columns)
                delimiter = delimiter or find_delimiter(sample, within_cells=within_cells) or "\t"
                rows = split_rows(text.removesuffix("\n"), delimiter, quoted)
        elif delimiter is not None or quoted is not None:
            raise ValueError("delimiter= and quoted= are not for a spreadsheet or for JSON")
        # A record of JSON is data even if it has nothing in it.
        is_keyed = bool(rows) and rows[0].line == 0
        has_content = bool if is_keyed else any
        filled = [row for row in rows if has_content(row.cells)]
        blank_lines = [row.line for row in rows if not has_content(row.cells)]
        if not filled:
            raise ValueError("the file is empty")
        if is_keyed and header is False:
            raise ValueError("header=False is not for JSON objects, whose keys are their header")
        table = Table(filled, delimiter or "", is_keyed or header, quoted, [], blank_lines)
        yield table
    for doubt in table.doubts:
        warnings.warn(f"{name_of(file)}: {doubt}", stacklevel=4)


def _lone_column(lines: list[str], columns: Sequence[Column]) -> str | None:
    """A delimiter that no text has, if the header is the name of the one column that is wanted."""
    if len(columns) != 1 or not lines:
        return None
    header, below = Row(1, [lines[0].strip().strip('"')]), "".join(lines[1:2])
    is_title = columns[0].named_in(Row(2, re.split(r'[,;|\t"\n]', below)))
    return "\x1f" if columns[0].named_in(header) and not is_title else None


def fold(name: str) -> str:
    """A name without the differences that people overlook."""
    plain = unicodedata.normalize("NFKC", name) if len(name) < 1000 else name  # it is quadratic
    return " ".join(plain.casefold().replace("_", " ").split())
