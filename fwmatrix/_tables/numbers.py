"""A matrix as delimited text."""

import math
import re
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from fwmatrix._tables import layout, lines, market
from fwmatrix._tables.bulk import RowReader
from fwmatrix._tables.cells import Absent, Row, is_error, large_cells, split_line
from fwmatrix._tables.dialect import find_delimiter
from fwmatrix._tables.lines import Body, Line, describe
from fwmatrix._tables.notation import Options, check_delimiter, find_notation
from fwmatrix._tables.source import Source
from fwmatrix._tables.streams import count_line_feeds

DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_SHAPE_LINE = re.compile(r'"?# fwmatrix shape ([0-9]+(?: x [0-9]+){0,5})"?[ \t;,]*$', re.MULTILINE)
_BLOCK = 1 << 16  # characters: enough to hide the cost of a call to NumPy's parser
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


def read_numbers(source: Source, options: Options, extension: str) -> tuple[NDArray[Any], str]:
    """The file's numbers, and what was skipped, in words. Errors do not name the file."""
    if extension == ".mtx" or market.BANNER.search(source.text, 0, 1000):
        replace(options, encoding=None).refuse_all("Matrix Market files")
        return market.read_market(source.text), ""
    text, options = _as_text(source, options)
    shape_line = None if options.skiprows else _SHAPE_LINE.match(text)
    body = Body(text, options.skiprows or int(bool(shape_line)), options.skipfooter or 0)
    reader = _make_reader(body, options, DELIMITERS.get(extension, " "))
    if reader and _is_keyed(source):  # a blank line between records is no missing number
        reader.is_inside = lambda _: False
    values, skipped = _read_table(body, reader, options) if reader else (np.empty((0, 0)), "")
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


def _is_keyed(source: Source) -> bool:
    return any(row.line == 0 for row in (source.rows or [])[:1])


def _as_text(source: Source, options: Options) -> tuple[str, Options]:
    """Text with one row on each line, and the options that the file itself settles."""
    text, delimiter = source.text, options.delimiter or source.delimiter
    if source.rows is not None:
        if options.delimiter or options.decimal or options.thousands:
            raise ValueError(
                "delimiter=, decimal= and thousands= are not for a spreadsheet or for JSON, "
                "which hold numbers as numbers"
            )
        is_keyed = _is_keyed(source)
        cells = {row.line: _as_line(row, is_keyed) for row in source.rows}
        text = "\n".join(cells.get(line + 1, "") for line in range(max(cells, default=0)))
        delimiter, options = "\t", replace(options, decimal=".")
        if is_keyed:  # the keys are the header, so every record is data
            options = replace(options, skiprows=options.skiprows or 0)
    text = lines.with_names_on_one_line(lines.with_plain_signs(text))
    thousands = lines.PLAIN.get(options.thousands or "", options.thousands)
    return text, replace(options, delimiter=delimiter, thousands=thousands)


def _as_line(row: Row, is_keyed: bool) -> str:
    """Between tabs. A record of JSON is a row whatever it holds, and never blank or a comment."""
    cells = row.cells
    if is_keyed or any(isinstance(cell, Absent) for cell in cells):
        cells = [cell if is_error(cell) else cell.replace("#", "№") or "null" for cell in cells]
    return "\t".join(cell.replace("\t", " ") for cell in cells).replace("\n", " ").replace('"', "″")


def _read_table(body: Body, reader: RowReader, options: Options) -> tuple[NDArray[Any], str]:
    headings = body.advance_to(reader.start)
    blocks, line = [], body.line
    for block, is_last in body.pieces(_BLOCK):
        blocks.append(reader.read(block, line, (options.skipfooter or 0) if is_last else None))
        line += count_line_feeds(block.encode(errors="replace")) + 1
    values = np.concatenate(blocks)
    if options.skipfooter is None and (headings or options.skiprows or reader.usecols):
        layout.check_last_row(*body.last_line, values)
    skipped = {
        "line": headings + reader.skipped,
        "empty column": [] if reader.usecols else [column + 1 for column in reader.margins],
    }
    return values, " and ".join(describe(*kind) for kind in skipped.items() if kind[1])


def _make_reader(body: Body, options: Options, expected: str) -> RowReader | None:
    """A reader for the layout that the first lines show, or None if they hold no numbers."""
    sample = body.sample()
    texts = [line.text for line in sample]
    with large_cells(sum(map(len, texts))):
        delimiter = options.delimiter or find_delimiter(texts, options.decimal, options.thousands)
    delimiter = delimiter or " "
    usecols = layout.column_list(options.usecols)

    def split(line: Line) -> Row:
        return Row(line.number, split_line(line.text, delimiter, options.thousands), line.text)

    rows = [row for row in map(split, sample) if row.width]
    skip = layout.count_headings(rows, delimiter, usecols) if options.skiprows is None else 0
    if skip == len(rows):
        return None
    data, first = rows[skip:], rows[skip]
    header = layout.find_header(rows[skip - 1], data, delimiter) if skip else None
    is_named = header is not None and header.width == first.width
    # Where cells may be empty, a column's only value may be anywhere.
    rest = (line for line in body.lines() if line.number > first.line)
    columns = layout.find_columns(
        first, header, data if options.fill_value is None else map(split, rest)
    )
    usecols = usecols and layout.from_the_left(usecols, first, columns)

    if header and not usecols:
        layout.check_header(header, first, columns)
    if options.skiprows is None and not is_named:
        layout.check_first_row(data, columns, usecols)
    if options.delimiter is None and not is_named:
        # Under a heading that does not name two columns, 1,5 may well be one.
        check_delimiter(data, delimiter, " " if skip else expected, options)

    cells = ((row.line, cell) for row in data for cell in row.pick(usecols)[:_SAMPLE_CELLS])
    marked = ((line, cell) for line, cell in cells if not cell.lstrip("-").isdigit())
    notation = find_notation(islice(marked, _SAMPLE_CELLS), delimiter, options)
    start = first.line
    if len(columns) == 1 and options.skiprows:  # then blank lines above it are missing numbers
        start = body.line
    elif len(columns) == 1 and skip and layout.is_one_name(rows[skip - 1]):
        start = rows[skip - 1].line + 1

    def is_inside(line: int) -> bool:
        return line < body.last_line[0].number

    fill_value = options.fill_value
    return RowReader(delimiter, notation, first, columns, usecols, fill_value, start, is_inside)
