"""The cells of a workbook's sheet, which calamine reads."""

import io
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fwmatrix._extras import require
from fwmatrix._tables.cells import Row, as_cell
from fwmatrix._tables.survey import Survey, survey_workbook

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook


def sheet_rows(content: bytes, sheet: str | int | None) -> list[Row]:
    """From cell A1 on, of the sheet with that name or number, or the one visible that has data."""
    if isinstance(sheet, bool) or not (
        isinstance(sheet, str | None) or hasattr(sheet, "__index__")
    ):
        raise TypeError(f"sheet must be a sheet's name or number, not {sheet!r}")
    calamine = require("python_calamine", "files")
    with _reading():
        surveys = survey_workbook(content)
        book: CalamineWorkbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names, shown = book.sheet_names, calamine.SheetVisibleEnum.Visible
        visible = [each.name for each in book.sheets_metadata if each.visible == shown]
        surveys = surveys or {name: _survey_as_read(book, name) for name in names}
        surveys = {name: surveys[name] for name in names}
    name = _choice(sheet, surveys, visible)
    try:
        surveys[name].check(len(content))
    except ValueError as error:
        raise ValueError(f"sheet {name!r}: {error}") from None
    with _reading():
        cells = book.get_sheet_by_name(name, load_merged_cells=False)
        values: Sequence[Sequence[object]] = cells.to_python(False, preserve_errors=True)

    def cell(value: object) -> str:
        return as_cell(value.value if isinstance(value, calamine.CellError) else value)

    return [Row(line, list(map(cell, row))) for line, row in enumerate(values, start=1)]


def _survey_as_read(book: "CalamineWorkbook", name: str) -> Survey:
    """For .xls, whose sheets are small by its own limits."""
    end = book.get_sheet_by_name(name, load_merged_cells=False).end
    return Survey(rows=end[0] + 1, columns=end[1] + 1) if end else Survey()


def _choice(sheet: str | int | None, surveys: dict[str, Survey], visible: list[str]) -> str:
    names = list(surveys)
    if sheet is None:
        filled = [name for name in names if surveys[name].rows]
        found = [name for name in filled if name in visible]
        if not filled:
            raise ValueError("the file is empty")
        fault = f"{len(found) or 'no'} visible sheets hold data"
    elif isinstance(sheet, str):
        found = [sheet] if sheet in names else [n for n in names if n.lower() == sheet.lower()]
        # A command cannot say whether 2024 is a name or a number, so the name goes first.
        found = found or [name for place, name in enumerate(names) if str(place) == sheet]
        fault = f"no sheet is called {sheet!r}"
    else:
        found = [name for place, name in enumerate(names) if place == operator.index(sheet)]
        fault = f"there is no sheet {sheet}"
    if len(found) != 1:
        raise ValueError(f"{fault}; pass sheet= with one of {names!r:.300}, or its number from 0")
    return found[0]


@contextmanager
def _reading() -> Iterator[None]:
    """The libraries' errors share no base, and a panic in Rust is not even an Exception."""
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"it cannot be read as a spreadsheet ({error})") from None
