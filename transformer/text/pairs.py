"""Reads a file of sentence pairs, refusing whatever would lose, merge or misalign a row."""

from typing import Any

from fwmatrix.tables import Column, Row, Table, fold, open_table

from .labels import INTEGER

_SOURCE_NAMES = {"source", "src", "input", "original", "from"}
_TARGET_NAMES = {"target", "tgt", "trg", "output", "translation", "to"}
# What a header calls its columns. Codes that are also common words, such as "no", are left out.
_HEADINGS = frozenset(
    """source target src tgt trg input output original translation text sentence from to
    english spanish french german italian portuguese dutch russian chinese japanese korean arabic
    hindi turkish polish swedish espanol español ingles inglés francais français deutsch
    en es fr de it pt nl ru zh ja ko ar tr pl sv eng spa fra fre deu ger ita por""".split()  # noqa: SIM905
)


def read_pairs(
    path: Any,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[list[str], list[str]]:
    """Return the sources and the targets in a table or in JSON lines.

    `source` and `target` are a column's name, or its number from 0: by default, those called so, or
    else the first two. Further columns are ignored. A row is taken for the header if it has the
    names given, or names such as "source" and "English". The other options are `read_labelled`'s.
    """
    sides = Column("source", source, _SOURCE_NAMES), Column("target", target, _TARGET_NAMES)
    options: dict[str, Any] = {"delimiter": delimiter, "quoted": quoted, "encoding": encoding}
    with open_table(path, sides, header=header, **options) as table:
        start = 0 if table.header is False else table.find_top(sides, "column")
        top = table.rows[start]
        by_name = table.header is not False and all(side.named_in(top) for side in sides)
        columns = _find_columns(top, sides, by_name)
        named = by_name or any(isinstance(side.choice, str) for side in sides)
        if table.header or named or (table.header is None and _is_header(top, columns)):
            rows = table.below(start)
            if any(row.width > 1 for row in table.rows[:start]):
                table.doubts.append(f"the lines above the header on line {top.line} are skipped")
        else:
            rows, start = table.rows, 0
        _check_splitting(table, table.rows[start:], delimiter)
        _check_sides(rows, columns)
        if source is None and target is None and not by_name:
            _check_not_numbered(rows)
        return [row.cells[columns[0]] for row in rows], [row.cells[columns[1]] for row in rows]


def _find_columns(top: Row, sides: tuple[Column, Column], by_name: bool) -> list[int]:
    found = [
        side.candidates(top, len(top.cells))[0] if by_name or side.choice is not None else None
        for side in sides
    ]
    if found[0] is not None and found[0] == found[1]:
        raise ValueError(f"source= and target= both give column {found[0]}")
    if found.count(None) == 1 and not {*found} <= {None, 0, 1}:
        raise ValueError("beyond the first two columns, give both source= and target=")
    spare = (column for column in (0, 1) if column not in found)
    return [next(spare) if column is None else column for column in found]


def _is_header(top: Row, columns: list[int]) -> bool:
    names = [fold(top.cell(column)) for column in columns]
    return names == ["0", "1"] or all(name and {*name.split()} <= _HEADINGS for name in names)


def _check_splitting(table: Table, rows: list[Row], delimiter: str | None) -> None:
    top = rows[0]
    if table.delimiter == " " and delimiter is None:
        raise ValueError(f"line {top.line} has no tab or comma between a source and a target")
    table.check_quotes(rows, lambda cells: len(cells) > 1)
    for row in rows if table.delimiter not in "\t" else ():
        # Outside a tab-separated file, a further cell may be the rest of a sentence.
        widths = sorted([row.width, top.width])
        uneven = widths[0] > 1 and widths[1] > 2 and len(row.cells) != len(top.cells)
        if uneven:
            raise ValueError(
                f"line {row.line} has {len(row.cells)} cells, {row}, but line {top.line} has "
                f"{len(top.cells)}: a cell that holds the delimiter must be in double quotes"
            )


def _check_sides(rows: list[Row], columns: list[int]) -> None:
    for row in rows:
        if len(row.cells) == 1:
            raise ValueError(f"line {row.line} has only one column, {row}")
        for side, column in zip(("source", "target"), columns, strict=True):
            if not row.cell(column):
                raise ValueError(f"line {row.line} has an empty {side}: {row}")


def _check_not_numbered(rows: list[Row]) -> None:
    if rows[-1].width > 2 and all(INTEGER.fullmatch(row.cells[0]) for row in rows[1:] or rows):
        raise ValueError(
            f"the first column holds numbers, as in {rows[-1]}; say which columns to read "
            "with source= and target="
        )
