"""Reads a table's column of texts, with one for each row, so that answers line up with the rows."""

from typing import Any

from fwmatrix.tables import Absent, Column, File, Row, Table, open_table

from .labelled import TEXT_NAMES

_MOST_TITLE_ROWS = 30


def read_texts(
    path: File,
    *,
    text: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> list[str]:
    """Return a text for each row below a table's header: "" for a blank row or an empty cell.

    `text` is the column's name, or its number from 0: by default, the one with a usual name, or the
    only one. Where no row has that name, `header` must say whether there is one. The other options
    are `read_labelled`'s.
    """
    found = texts_by_line(
        path,
        text,
        header=header,
        delimiter=delimiter,
        quoted=quoted,
        encoding=encoding,
        sheet=sheet,
    )
    return list(found.values())


def texts_by_line(path: File, text: str | int | None = None, **layout: Any) -> dict[int, str]:
    """`read_texts`, with the line on which each row starts."""
    column = Column("text", text, TEXT_NAMES)
    with open_table(path, [column], lone_return=" ", **layout) as table:
        start = _find_header(table, column)
        top = table.rows[start or 0]
        rows = table.rows if start is None else table.rows[start + 1 :]
        at = _find_column(top, column, start is not None)
        if table.delimiter:
            table.check_widths(rows, top, len(top.cells) if start is None else top.width)
            table.check_quotes(rows, lambda cells: len(cells) == top.width > 1)
        texts = dict.fromkeys(table.blank_lines, "")
        for row in rows:
            texts[row.line] = "" if isinstance(row.cell(at), Absent) else row.text_at(at, "text")
        return {line: texts[line] for line in sorted(texts) if start is None or line > top.line}


def _find_header(table: Table, column: Column) -> int | None:
    """Its place among the rows. Only a title of one cell to a line may be above it."""
    if table.header is False:
        return None
    top = next((i for i, row in enumerate(table.rows) if sum(map(bool, row.cells)) > 1), 0)
    for place in (0,) if table.rows[0].line == 0 else (top, 0):
        if place < _MOST_TITLE_ROWS and column.named_in(table.rows[place]):
            return place
    if table.header or isinstance(column.choice, str):
        return 0
    raise ValueError(
        f"cannot tell whether line {table.rows[0].line}, {table.rows[0]}, is a header or data; "
        "pass text= with the name of the column of texts, or header=False if there is none"
    )


def _find_column(top: Row, column: Column, is_header: bool) -> int:
    found = column.candidates(top, len(top.cells)) if is_header or column.choice is not None else []
    found = found or [i for i, cell in enumerate(top.cells) if cell]
    if len(found) != 1:
        raise ValueError(
            f"cannot tell which column holds the text; line {top.line} has {top}. Pass text= with "
            "a column's name, or its number counting from 0"
        )
    return found[0]
