"""Reads a file of sentence pairs, refusing whatever would lose, merge or misalign a row."""

import operator
import os

from .columns import INTEGER, fold, show
from .table import Row, Table, read_table

# What a header calls its columns. Codes that are also common words, such as "no", are left out.
_HEADINGS = frozenset(
    """source target src tgt trg input output original translation text sentence from to
    english spanish french german italian portuguese dutch russian chinese japanese korean arabic
    hindi turkish polish swedish espanol español ingles inglés francais français deutsch
    en es fr de it pt nl ru zh ja ko ar tr pl sv eng spa fra fre deu ger ita por""".split()  # noqa: SIM905
)


def read_pairs(
    path: str | os.PathLike[str],
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[str], list[str]]:
    """Return the sources and the targets in a TSV or CSV file: by default, its first two columns.

    `source` and `target` are a column's name, or its number from 0. Further columns are ignored.
    The first row is taken for a header if it has the names given, or names such as "source" and
    "English". The other options are `read_labelled`'s.
    """
    if header is not None and not isinstance(header, bool):
        raise TypeError(f"header must be True, False or None, not {header!r}")
    named = isinstance(source, str) or isinstance(target, str)
    if named and header is False:
        raise ValueError("with header=False, give source= and target= as numbers, counting from 0")
    try:
        table = read_table(path, delimiter=delimiter, quoted=quoted, encoding=encoding)
        if delimiter is None and table.delimiter != "\t" and _holds_tabs(table):
            table = read_table(path, delimiter="\t", quoted=quoted, encoding=encoding)
        rows, top = table.rows, table.rows[0]
        columns = _find_columns(top, source, target)
        if header or named or (header is None and _is_header(top, columns)):
            rows = rows[1:]
        if not rows:
            raise ValueError(f"there are no rows below the header on line {top.line}")
        _check_splitting(table, delimiter, quoted)
        _check_sides(rows, columns)
        if source is None and target is None:
            _check_not_numbered(rows)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    return [row.cells[columns[0]] for row in rows], [row.cells[columns[1]] for row in rows]


def _holds_tabs(table: Table) -> bool:
    """Sentences are full of commas and never hold a tab, so a tab in most rows is the delimiter."""
    return 2 * sum("\t" in "".join(row.cells) for row in table.rows) > len(table.rows)


def _find_columns(top: Row, source: str | int | None, target: str | int | None) -> list[int]:
    found: list[int | None] = []
    for keyword, choice in (("source", source), ("target", target)):
        if isinstance(choice, str):
            matches = [i for i, cell in enumerate(top.cells) if fold(cell) == fold(choice)]
            if len(matches) != 1:
                raise ValueError(
                    f"{keyword}={choice!r} must name one column, but line {top.line} is {show(top)}"
                )
            choice = matches[0]
        elif choice is not None and operator.index(choice) < 0:
            raise ValueError(f"{keyword} counts the columns from 0, so it cannot be {choice}")
        found.append(choice)
    if found[0] is not None and found[0] == found[1]:
        raise ValueError(f"source= and target= both give column {found[0]}")
    if found.count(None) == 1 and not {*found} <= {None, 0, 1}:
        raise ValueError("beyond the first two columns, give both source= and target=")
    spare = (column for column in (0, 1) if column not in found)
    return [next(spare) if column is None else column for column in found]


def _is_header(top: Row, columns: list[int]) -> bool:
    names = [fold(top.cell(column)) for column in columns]
    return names == ["0", "1"] or all(name and {*name.split()} <= _HEADINGS for name in names)


def _check_splitting(table: Table, delimiter: str | None, quoted: bool | None) -> None:
    top = table.rows[0]
    if table.delimiter == " " and delimiter is None:
        raise ValueError(f"line {top.line} has no tab or comma between a source and a target")
    for row in table.rows:
        if quoted is None and any("\n" in cell and table.delimiter in cell for cell in row.cells):
            raise ValueError(
                f"line {row.line} opens a quote that may swallow the next rows; pass quoted=False "
                "if quotes are ordinary characters in this file, or quoted=True if it is one text"
            )
        # Outside a tab-separated file, a further cell may be the rest of a sentence.
        widths = sorted([row.width, top.width])
        uneven = widths[0] > 1 and widths[1] > 2 and len(row.cells) != len(top.cells)
        if uneven and table.delimiter != "\t":
            raise ValueError(
                f"line {row.line} has {len(row.cells)} cells, {show(row)}, but line {top.line} has "
                f"{len(top.cells)}: a cell that holds the delimiter must be in double quotes"
            )


def _check_sides(rows: list[Row], columns: list[int]) -> None:
    for row in rows:
        if len(row.cells) == 1:
            raise ValueError(f"line {row.line} has only one column, {show(row)}")
        for side, column in zip(("source", "target"), columns, strict=True):
            if not row.cell(column):
                raise ValueError(f"line {row.line} has an empty {side}: {show(row)}")


def _check_not_numbered(rows: list[Row]) -> None:
    if rows[-1].width > 2 and all(INTEGER.fullmatch(row.cells[0]) for row in rows[1:] or rows):
        raise ValueError(
            f"the first column holds numbers, as in {show(rows[-1])}; say which columns to read "
            "with source= and target="
        )
