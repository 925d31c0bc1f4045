"""Reads a file of labelled texts, refusing whatever would lose, merge or mislabel a row."""

import os
import warnings
from collections import Counter

from .columns import INTEGER, MISSING, Column, find_columns, find_top_row, fold, has_header, show
from .table import Row, Table, read_table


def read_labelled(
    path: str | os.PathLike[str],
    *,
    text: str | int | None = None,
    label: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[str], list[int] | list[str]]:
    """Return the texts and the labels in a CSV or TSV file, or in lines of "label text".

    Options left as None are worked out from the file. Labels are ints if all of them are plain
    integers, and strings otherwise.

    Args:
        text: the text column's name, or its number counting from 0.
        label: the label column's name or number.
        header: whether a row names the columns.
        delimiter: the character between cells. A space splits a line once, after its first word.
        quoted: whether double quotes enclose cells, as in CSV, or are ordinary characters.
        encoding: the file's encoding. The default is UTF-8, with or without a byte-order mark.

    Raises:
        ValueError: the file is damaged or ambiguous. The message names the line and the cause,
            and the option that settles it where there is one.
    """
    if header is not None and not isinstance(header, bool):
        # pandas's header=0 means that there is one, so reading it as False would mislead.
        raise TypeError(f"header must be True, False or None, not {header!r}")
    if header is False and (isinstance(text, str) or isinstance(label, str)):
        raise ValueError("with header=False, give text= and label= as numbers, counting from 0")
    try:
        table = read_table(path, delimiter=delimiter, quoted=quoted, encoding=encoding)
        rows, width, (text_at, label_at) = _find_data(
            table, Column("text", text), Column("label", label), header
        )
        if quoted is None:
            _check_no_rows_swallowed(rows, width, label_at, table.delimiter)
        if table.delimiter == " " and delimiter is None:
            _check_numbered(rows)
        texts, labels = _texts(rows, text_at), _labels(rows, label_at)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    if doubt := _doubtful_label(rows, label_at):
        warnings.warn(f"{os.fspath(path)}: {doubt}", stacklevel=2)
    return texts, labels


def _find_data(
    table: Table, text: Column, label: Column, header: bool | None
) -> tuple[list[Row], int, tuple[int, int]]:
    """The rows of data, their width, and the numbers of the text and label columns."""
    start = find_top_row(table.rows, text, label)
    title, rows = table.rows[:start], table.rows[start:]
    top = rows[0]
    width = _common_width(rows, top)
    found = text_at, label_at = find_columns(rows, width, text, label)
    if not (has_header(rows, text, label, found) if header is None else header):
        _check_widths(title, top, width)
        return table.rows, width, found

    data = rows[1:]
    if not data:
        raise ValueError(f"there are no rows below the header on line {top.line}")
    labels = {row.cells[label_at] for row in data} - {""}
    for row in title:
        if row.cell(text_at) and row.cell(label_at) in labels:
            raise ValueError(f"line {row.line} looks like data, but is above the header")
    for row in data:
        if all(row.cells[i].casefold() == top.cells[i].casefold() for i in found):
            raise ValueError(f"line {row.line} repeats the header on line {top.line}")
    return data, width, found


def _common_width(rows: list[Row], top: Row) -> int:
    """The number of columns, which every row is checked to have."""
    [(usual, _)] = Counter(row.width for row in rows).most_common(1)
    width = max(top.width, min(usual, len(top.cells)))  # The last column may have no name.
    _check_widths(rows, top, width)
    return width


def _check_widths(rows: list[Row], top: Row, width: int) -> None:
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
            f"line {row.line} has {count} cell{'s' * (count > 1)}, {show(row)}, but line "
            f"{top.line} has {width}: {advice}"
        )


def _check_no_rows_swallowed(rows: list[Row], width: int, label_at: int, delimiter: str) -> None:
    """Refuse a cell of several lines that read as rows: two stray quotes make valid CSV."""
    labels = {row.cells[label_at] for row in rows}

    def reads_as_row(line: str) -> bool:
        cells = line.split(delimiter)
        if len(cells) == width and delimiter == "\t":
            return True
        # The text may hold delimiters, so count to the label from either end.
        places = (label_at, label_at - width)
        return len(cells) >= width and any(cells[i].strip() in labels for i in places)

    for row in rows:
        joined = delimiter.join(row.cells[:width])
        if "\n" in joined:
            lines = [line for line in joined.split("\n") if line.strip()]
            if sum(map(reads_as_row, lines)) > max(len(lines) / 2, 1):
                last = row.line + joined.count("\n")
                raise ValueError(
                    f"line {row.line} opens a quote that runs to line {last} and would swallow "
                    "the rows between; pass quoted=False if quotes are ordinary characters in "
                    "this file, or quoted=True if those lines are one text"
                )


def _check_numbered(rows: list[Row]) -> None:
    """Where a space ends the label, a line without one would give up its first word."""
    for row in rows:
        if not row.cells[0].lstrip("+-").isdecimal():
            raise ValueError(
                f"line {row.line} does not start with a number as the others do; "
                f"if {row.cells[0]!r} is its label, pass delimiter=' '"
            )


def _texts(rows: list[Row], text_at: int) -> list[str]:
    texts = [row.cells[text_at] for row in rows]
    if not any(texts):
        raise ValueError(f"the text column, number {text_at}, is empty from line {rows[0].line} on")
    return texts


def _labels(rows: list[Row], label_at: int) -> list[int] | list[str]:
    labels = [row.cells[label_at] for row in rows]
    distinct = set(labels)
    numbers = {name: int(name) for name in distinct if INTEGER.fullmatch(name)}
    others = distinct - numbers.keys() - {""}
    # Among words, "none" or "NA" may well be a class. Among numbers it marks a gap.
    gaps = others if numbers and all(map(MISSING.fullmatch, others)) else set()
    for row, name in zip(rows, labels, strict=True):
        if not name or name in gaps:
            cause = f"{name!r} in place of a label" if name else "an empty label"
            raise ValueError(f"line {row.line} has {cause}: {show(row)}")
    if len(set(numbers.values())) == len(distinct):
        return [numbers[name] for name in labels]
    return labels


def _doubtful_label(rows: list[Row], label_at: int) -> str | None:
    """Describe the first label that is probably a slip, and would make a class of its own."""
    counts = Counter(row.cells[label_at] for row in rows)
    words = [name for name in counts if not INTEGER.fullmatch(name)]
    last = rows[-1].cells
    spellings: dict[str, str] = {}
    for name, count in counts.most_common():
        usual = spellings.setdefault(fold(name).removesuffix(".0").rstrip("."), name)
        if usual != name:
            doubt = f"which is kept apart from {usual!r}"
        elif words == [name] and count == 1 and len(rows) > 2:
            doubt = "the only one that is not an integer, so all are returned as strings"
        elif count == 1 and name == last[label_at] and "total" in map(fold, last):
            doubt = "which looks like a total"
        else:
            continue
        line = next(row.line for row in rows if row.cells[label_at] == name)
        return f"line {line} has the label {name!r}, {doubt}"
    return None
