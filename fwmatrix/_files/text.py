"""A matrix as delimited text."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fwmatrix._files import dialect, layout
from fwmatrix._files.dialect import Line, Options
from fwmatrix._files.layout import Row
from fwmatrix._files.rows import RowReader

_SHAPE_LINE = re.compile(r'"?# fwmatrix shape ([0-9]+(?: x [0-9]+){0,2})"?[ \t;,]*$', re.MULTILINE)
_EXCEL_SEP_LINE = re.compile(r'"?sep=([^\w"\n])"?[ \t;,]*$', re.IGNORECASE | re.MULTILINE)
_EMPTY_ROW = re.compile(r'[\s,;|"]*')
# Minus sign and en dash; no-break, narrow and thin spaces; the Swiss thousands mark.
_PLAIN = {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
_BLOCK = 1 << 16  # characters: enough to hide the cost of a call to NumPy's parser
_SAMPLE_LINES = 200
_SAMPLE_CELLS = 300


def write_text(file: BinaryIO, values: NDArray[Any], delimiter: str) -> None:
    """Write each number in the fewest digits that give it back as a float64.

    Every finite number gets a point or an exponent, so none can be taken for a year or a group of
    digits. A vector is written as a column, and a stack as one matrix under another.
    """
    if values.ndim != 2 or not values.size:
        file.write(f"# fwmatrix shape {' x '.join(map(str, values.shape))}\n".encode())
    if values.size:
        for row in values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1):
            file.write(f"{delimiter.join(map(repr, row.tolist()))}\n".encode())


def read_text(
    path: str | os.PathLike[str], options: Options, expected_delimiter: str
) -> tuple[NDArray[Any], list[int]]:
    """The file's numbers, and the lines that were skipped. Errors do not name the file."""
    text = _decode(path, options.encoding or "utf-8-sig")
    if options.thousands in _PLAIN:
        options = replace(options, thousands=_PLAIN[options.thousands])
    shape_line = None if options.skiprows else _SHAPE_LINE.match(text)
    if sep_line := _EXCEL_SEP_LINE.match(text):
        options = replace(options, delimiter=options.delimiter or sep_line[1])
    body = _Body(text, options.skiprows or int(bool(shape_line or sep_line)), options.skipfooter)
    values, skipped = _read_table(body, options, expected_delimiter)
    if shape_line and options.usecols is None and not options.skipfooter:
        shape = tuple(map(int, shape_line[1].split(" x ")))
        width = shape[-1] if len(shape) > 1 else 1
        if values.size != math.prod(shape) or (values.size and values.shape[1] != width):
            raise ValueError(
                f"line 1 gives the shape {shape}, but the numbers below it are {len(values)} x "
                f"{values.shape[1]}; pass skiprows=1 to take them as they are"
            )
        return values.reshape(shape), skipped
    if not values.size:
        raise ValueError(
            "the file holds no rows of numbers" if text.strip() else "the file is empty"
        )
    return values, skipped


def describe_lines(lines: list[int]) -> str:
    """Ascending line numbers as in "lines 1-3, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(lines), lambda x: x[1] - x[0])]
    shown = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:20])
    more = f" and {sum(map(len, runs[20:]))} more" if runs[20:] else ""
    return f"line{'s' if lines[1:] else ''} {shown}{more}"


def _decode(path: str | os.PathLike[str], encoding: str) -> str:
    advice = "name its encoding, such as encoding='cp1252' or encoding='utf-16'"
    try:
        text = Path(path).read_text(encoding=encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding.removesuffix('-sig')} text; "
            f"save the file as CSV in UTF-8, or {advice}"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character; if the file is text, {advice}")
    if not text.isascii():
        for typographic, plain in _PLAIN.items():
            text = text.replace(typographic, plain)
    return text.removeprefix("\ufeff")


class _Body:
    """What is left of a text without its first and last lines, as offsets into it."""

    def __init__(self, text: str, skiprows: int, skipfooter: int | None) -> None:
        self.text, self.start, self.stop, self.line = text, 0, len(text), 1
        while self.stop and text[self.stop - 1] in " \n\x1a":  # DOS ends a file with Ctrl-Z
            self.stop -= 1
        for _ in range(min(skipfooter or 0, self.stop)):
            self.stop = max(text.rfind("\n", 0, self.stop), 0)
        self.advance_to(skiprows + 1)

    def advance_to(self, line: int) -> None:
        while self.line < line and self.start < self.stop:
            self.start = self._end_of_line(self.start) + 1
            self.line += 1

    def pieces(self, size: int) -> Iterator[tuple[str, bool]]:
        """Runs of whole lines, of at least `size` characters, and whether each is the last."""
        start = self.start
        while start < self.stop:
            end = self._end_of_line(start + size)
            yield self.text[start:end], end + 1 >= self.stop
            start = end + 1

    def lines(self) -> Iterator[Line]:
        """The lines that hold more than delimiters and a comment."""
        for number, (line, _) in enumerate(self.pieces(0), self.line):
            content = dialect.without_comment(line)
            if not _EMPTY_ROW.fullmatch(content):
                yield Line(number, content)

    def sample(self) -> list[Line]:
        """The first lines and, should those be all integers, the first with a comma or a point."""
        lines, size = [], 0
        for line in islice(self.lines(), _SAMPLE_LINES):
            lines.append(line)
            size += len(line.text) if line.text[-1].isdigit() else 0
            if size > _BLOCK and len(lines) > 2:
                break
        for mark in ",.":
            if lines and mark not in lines[-1].text:
                seen = _Body(self.text, lines[-1].number, None).start
                if (found := self.text.find(mark, seen, self.stop)) >= 0:
                    lines.append(self.line_at(found))
        return [line for line in lines if not _EMPTY_ROW.fullmatch(line.text)]

    def line_at(self, offset: int) -> Line:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : self._end_of_line(offset)]
        return Line(self.text.count("\n", 0, offset) + 1, dialect.without_comment(line))

    def _end_of_line(self, offset: int) -> int:
        end = self.text.find("\n", offset, self.stop)
        return self.stop if end < 0 else end


def _read_table(body: _Body, options: Options, expected: str) -> tuple[NDArray[Any], list[int]]:
    reader = _make_reader(body, options, expected)
    if reader is None:
        return np.empty((0, 0)), []
    above = islice(body.pieces(0), reader.first.line - body.line)
    reader.skipped += [n for n, (line, _) in enumerate(above, body.line) if line.strip()]
    body.advance_to(reader.first.line)
    blocks, line = [], body.line
    for block, is_last in body.pieces(_BLOCK):
        values, count = reader.read(block, line, (options.skipfooter or 0) if is_last else None)
        blocks.append(values)
        line += count
    return np.concatenate(blocks), reader.skipped


def _make_reader(body: _Body, options: Options, expected: str) -> RowReader | None:
    """A reader for the layout that the first lines show, or None if they hold no numbers."""
    sample = body.sample()
    if not sample:
        return None
    delimiter = options.delimiter or dialect.find_delimiter(sample, options)
    usecols = layout.column_list(options.usecols)

    def split(line: Line) -> Row:
        return Row(line.number, dialect.split_cells(line.text, delimiter, options.thousands))

    sample, rows = _with_cells(sample, [*map(split, sample)])
    if not rows:
        return None
    widest = max(len(row.cells) for row in rows)
    if usecols and (outside := [c for c in usecols if not -widest <= c < widest]):
        raise ValueError(f"usecols has {outside[0]}, but the columns are 0 to {widest - 1}")
    skip = layout.count_headings(rows, delimiter, usecols) if options.skiprows is None else 0
    if skip == len(rows):
        return None
    first, data = rows[skip], rows[skip:]
    # Spaces and a comma in a sentence do not separate names, nor is half a quoted name a header.
    has_header = bool(skip) and delimiter != " " and sample[skip - 1].text.count('"') % 2 == 0
    header = rows[skip - 1 : skip] if has_header else []
    is_named = bool(header) and header[0].width == first.width
    if header and not is_named and re.search(r"\w, \w", sample[skip - 1].text):
        header = []
    # Where cells may be empty, a column's only value may be anywhere.
    others = data if options.fill_value is None else map(split, body.lines())
    columns = layout.find_columns(
        chain(
            header if header and header[0].width > 1 else [],
            (r for r in others if r.line > first.line),
        ),
        first,
    )
    if usecols:
        if outside := [c for c in usecols if not -columns.stop <= c < columns.stop]:
            raise ValueError(f"usecols has {outside[0]}, but line {first.line} has no such column")
        usecols = [column % columns.stop for column in usecols]

    if options.delimiter is None and not is_named:
        dialect.check_delimiter(sample[skip:], delimiter, expected, options)
    if header and usecols is None:
        layout.check_header(header[0], first, columns)
    if options.skiprows is None and not is_named:
        layout.check_first_row(data, columns, usecols)
    if usecols and options.skipfooter is None:
        layout.check_last_row(split(body.line_at(body.stop - 1)))

    cells = ((row.line, cell) for row in data for cell in row.pick(usecols)[:_SAMPLE_CELLS])
    marked = ((line, cell) for line, cell in cells if not cell.lstrip("-").isdigit())
    notation = dialect.find_notation(islice(marked, _SAMPLE_CELLS), delimiter, options)
    return RowReader(delimiter, notation, first, columns, usecols, options.fill_value)


def _with_cells(lines: list[Line], rows: list[Row]) -> tuple[list[Line], list[Row]]:
    kept = [i for i, row in enumerate(rows) if row.width]
    return [lines[i] for i in kept], [rows[i] for i in kept]
