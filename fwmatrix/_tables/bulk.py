"""Turning lines of text into rows of numbers, once their layout is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fwmatrix._tables.cells import Row, is_error, split_line
from fwmatrix._tables.layout import MISSING
from fwmatrix._tables.lines import without_comment
from fwmatrix._tables.notation import Notation, notations_of

_FOOTER_LINES = 5  # how near the end a bad line must be to be taken for a footer


@dataclass
class RowReader:
    """Reads a file block by block, so that an odd line slows down only its own block.

    `_read_by_cell` defines what is accepted and words the errors. `_read_in_bulk` is NumPy's
    parser, which either gives the same numbers or declines.
    """

    delimiter: str
    notation: Notation
    first: Row
    columns: range  # every row fills these, and leaves any others empty
    usecols: list[int] | None
    fill_value: float | None
    start: int  # the line of the first row, or of a missing number above it
    is_inside: Callable[[int], bool]  # whether an empty row on that line would leave a gap
    skipped: list[int] = field(default_factory=list)

    def read(self, block: str, line: int, after: int | None) -> NDArray[np.float64]:
        """The rows in `block`, which starts at `line`.

        In the last block, `after` is the number of lines that `skipfooter` has cut off.
        """
        plain = self._with_points(block)
        values = None if plain is None else self._read_in_bulk(plain)
        if values is None:
            values = self._read_by_cell(block.split("\n"), line, after)
        return values

    @property
    def margins(self) -> list[int]:
        """The empty columns on either side of the numbers."""
        return [*range(self.columns.start), *range(self.columns.stop, len(self.first.cells))]

    @property
    def _wanted(self) -> Sequence[int]:
        return self.usecols or self.columns

    def _with_points(self, block: str) -> str | None:
        """The block with decimal points, or None if NumPy could misread it."""
        decimal, thousands = self.notation
        if (thousands and thousands in block) or "#" in block or not block or block.isspace():
            return None
        if decimal == ".":
            return block
        if "." in block:
            return None
        if self.delimiter != ",":
            return block.replace(",", ".")
        codes = np.frombuffer(bytearray(block, "utf-8"), np.uint8)
        codes[np.logical_xor.accumulate(codes == ord('"')) & (codes == ord(","))] = ord(".")
        return codes.tobytes().decode()

    def _read_in_bulk(self, block: str) -> NDArray[np.float64] | None:
        count, margins = len(self.first.cells), self.margins
        # With its own `usecols`, NumPy would not notice a ragged row.
        unused = set(range(count)).difference(self.usecols) if self.usecols else margins
        try:
            if count == 1 and "," not in block and '"' not in block:  # faster as one row
                values = np.loadtxt([block.replace("\n", ",")], delimiter=",", ndmin=2).T
            else:
                lines = block.split("\n")
                values = np.loadtxt(
                    lines,
                    delimiter=None if self.delimiter == " " else self.delimiter,
                    converters=dict.fromkeys(unused, len),
                    quotechar='"',
                    ndmin=2,
                )
                # Lines go missing if they are blank, or if an open quote joins them.
                may_be_blank = len(self.columns) > 1 and len(values) < len(lines)
                blank = lines.count("") if may_be_blank else 0
                if len(values) + blank != len(lines) or _ends_in_quote(lines):
                    return None
        except ValueError:
            return None
        if values.shape[1] != count or values[:, margins].any():
            return None
        values = values[:, self._wanted] if unused or self.usecols else values
        infinities = np.count_nonzero(np.isinf(values))
        # An infinity that is not spelled out is an overflow.
        return None if infinities and infinities != block.lower().count("inf") else values

    def _read_by_cell(self, lines: list[str], start: int, after: int | None) -> NDArray[np.float64]:
        rows = []
        for number, line in enumerate(lines, start):
            content = without_comment(line)
            row = Row(number, split_line(content, self.delimiter, self.notation.thousands), content)
            if not row.width and not self._is_gap(row, line):
                if line.strip(" "):
                    self.skipped.append(number)
                continue
            try:
                if content.count('"') % 2:
                    raise ValueError(f"line {number} opens a quote that it does not close")
                rows.append(self._numbers(row))
            except ValueError as error:
                advice = ""
                remaining = start + len(lines) - number
                if number < self.first.line:
                    advice = f"; if no number is missing, pass skiprows={self.first.line - 1}"
                elif number == self.first.line:
                    advice = f"; if the line is a header, pass skiprows={number}"
                elif (
                    after is not None
                    and row.width
                    and remaining <= _FOOTER_LINES
                    and not notations_of(row.cells[0])
                ):
                    advice = f"; if a footer starts there, pass skipfooter={remaining + after}"
                raise ValueError(f"{error}{advice}") from None
        return np.array(rows, np.float64).reshape(-1, len(self._wanted))

    def _is_gap(self, row: Row, line: str) -> bool:
        """Whether a row with nothing in it stands for a missing number, and is no mere space."""
        is_comment = "#" in line and line.strip(" \t#")
        if is_comment or (not self.is_inside(row.line) and line != '""'):  # as pandas writes a gap
            return False
        if len(self.columns) > 1 and self.fill_value is not None and len(row.cells) > 1:
            raise ValueError(
                f"line {row.line} is ambiguous: its cells are all empty; write NA in them if "
                "they are to be filled, or else delete the line"
            )
        return len(self.columns) == 1

    def _numbers(self, row: Row) -> list[float]:
        start, stop = self.columns.start, self.columns.stop
        if not row.width:
            return [self._number(row._replace(cells=[""] * stop), start)] * len(self._wanted)
        if len(row.cells) < stop or row.width > stop or any(row.cells[:start]):
            column = 0 if any(row.cells[:start]) else min(len(row.cells), stop)
            advice = ""
            if row.line <= self.first.line + 2 and row.width > stop:
                advice = (
                    f"; if line {self.first.line} is a heading, pass skiprows={self.first.line}"
                )
            if self.delimiter == "," and {row.width, stop} == {1, 2}:
                advice += "; if the file is one column with decimal commas, pass decimal=','"
            raise ValueError(
                f"line {row.line}, column {column + 1}: the rows are ragged; line "
                f"{self.first.line} has {len(self.columns)} cells, and this one has "
                f"{sum(map(bool, row.cells))}{advice}"
            )
        return [self._number(row, column) for column in self._wanted]

    def _number(self, row: Row, column: int) -> float:
        cell = row.cells[column]
        value = self.notation.parse(cell)
        if value is not None and not (math.isinf(value) and cell[-1].isdigit()):
            return value
        is_missing = MISSING.fullmatch(cell)
        if is_missing and self.fill_value is not None:
            return self.fill_value
        fault = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
        if value is not None:
            fault = f"{cell[:40]} is too large for float64"
        elif is_missing:
            fault += "; pass fill_value=float('nan'), or another number to put there"
        elif cell.startswith("#") and not is_error(cell) and row.line != self.first.line:
            fault += "; if the line is a comment, put a space after the #"
        elif fits := notations_of(cell):
            decimal, thousands = min(fits, key=lambda fit: fit.decimal != self.notation.decimal)
            keywords = f"thousands={thousands!r}" if thousands else f"decimal={decimal!r}"
            fault += f" as the others are spelled; mend it, or pass {keywords} if that suits all"
        elif any(mark in cell for mark in "%$€£¥"):
            fault += "; save the cells as plain numbers, without a percent or currency sign"
        elif row.line == self.first.line:
            numeric = [i for i in self._wanted if self.notation.parse(row.cells[i]) is not None]
            if numeric:
                is_run = numeric[-1] - numeric[0] + 1 == len(numeric)
                usecols = range(numeric[0], numeric[-1] + 1) if is_run else numeric
                fault += f"; if the column holds labels, pass usecols={usecols!s:.200}"
        raise ValueError(f"line {row.line}, column {column + 1}: {fault}")


def _ends_in_quote(lines: list[str]) -> bool:
    return next(filter(None, reversed(lines))).count('"') % 2 == 1
