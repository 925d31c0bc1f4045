"""The grid that a terminal shows."""

import textwrap
import unicodedata
from collections.abc import Iterator

from fwmatrix._display.excerpt import GAP
from fwmatrix._display.table import Table

SPACING = "  "


def to_grid(table: Table, width: int) -> str:
    """Lines of at most `width`, if one column fits in that. The other columns follow in panels."""
    caption = textwrap.fill(table.caption, width)
    if not table.sheets:
        return caption
    # Labels may take a third of the line at the left, and half of it above a column.
    row_names = [_shorten(name, max(width // 3, 8)) for name in table.row_names]
    col_names = [_shorten(name, max(width // 2, 8)) for name in table.col_names]
    margin = max(map(_width, row_names))
    first_row = next(rows[0] for _, rows in table.sheets if rows)
    widths = [max(_width(name), len(cell)) for name, cell in zip(col_names, first_row, strict=True)]
    col_names = [_centre(name, room) for name, room in zip(col_names, widths, strict=True)]
    panels = list(_panels(widths, width - margin - len(" |")))

    def line(name: str, cells: list[str], panel: range) -> str:
        columns = "".join(SPACING + _pad(cells[j], widths[j]) for j in panel)
        return f"{_pad(name, margin)} |{columns}".rstrip()

    blocks = [caption]
    for heading, rows in table.sheets:
        for panel in panels if rows else panels[:1]:
            lines = [textwrap.fill(heading, width)] if heading else []
            if rows:
                rule = "-" * sum(len(SPACING) + widths[j] for j in panel)
                lines += [line("", col_names, panel), f"{'-' * margin}-+{rule}"]
                lines += [line(name, row, panel) for name, row in zip(row_names, rows, strict=True)]
            blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _panels(widths: list[int], room: int) -> Iterator[range]:
    start = used = 0
    for column, width in enumerate(widths):
        if column > start and used + len(SPACING) + width > room:
            yield range(start, column)
            start, used = column, 0
        used += len(SPACING) + width
    yield range(start, len(widths))


def _width(text: str) -> int:
    """In a terminal's cells: a Chinese character takes two, and a combining accent none."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in spacing)


def _pad(text: str, width: int) -> str:
    return " " * (width - _width(text)) + text


def _centre(text: str, width: int) -> str:
    return _pad(text + " " * ((width - _width(text)) // 2), width)


def _shorten(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while _width(text + GAP) > width:
        text = text[:-1]
    return text + GAP
