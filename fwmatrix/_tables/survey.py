"""A look at a workbook's XML, for what calamine would trust or pass over.

It allocates the whole rectangle that a sheet's cells span, and a copy of a text for each cell that
shares it. If that fails, it aborts the process. It reads a formula with no saved value as empty.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from xml.etree.ElementTree import Element, iterparse

from fwmatrix._tables.limits import NUMBERS_ALLOWANCE, check_expansion, check_extent

_XLS_START = b"\xd0\xcf\x11\xe0"


@dataclass
class Survey:
    """Of one sheet. `rows` and `columns` reach from A1 to the furthest cells that are filled."""

    rows: int = 0
    columns: int = 0
    stored: int = 0  # the cells that the file spells out
    size: int = 0  # the characters of the texts that it does not spell out each time
    uncomputed: str = ""  # where the first formula with no saved value is

    def add(self, row: int, column: int, size: int, is_uncomputed: bool) -> None:
        self.rows, self.columns = max(self.rows, row), max(self.columns, column)
        self.stored, self.size = self.stored + 1, self.size + size
        if is_uncomputed and not self.uncomputed:
            self.uncomputed = f"line {row}, column {column}"

    def check(self, packed: int) -> None:
        check_extent(self.rows, self.columns, self.stored)
        check_expansion(self.size, packed, NUMBERS_ALLOWANCE)
        if self.uncomputed:
            raise ValueError(
                f"{self.uncomputed} has a formula with no saved value; open the workbook in a "
                "spreadsheet, let it calculate, and save it"
            )


def survey_workbook(content: bytes) -> dict[str, Survey]:
    """Each sheet's, by its name; nothing for .xls, which has no XML."""
    if content.startswith(_XLS_START):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(part.file_size for part in archive.infolist())
        check_expansion(size, len(content), NUMBERS_ALLOWANCE)
        if damaged := archive.testzip():  # which also shows that those sizes are true
            raise ValueError(f"{damaged} is damaged")
        if "content.xml" not in archive.namelist():
            return _xlsx(archive)
        surveys = dict(_ods(archive))
    # Here calamine reads every sheet on opening, so the limits are on all together.
    tallest = max(surveys.values(), key=lambda each: each.rows * each.columns)
    area = sum(each.rows * each.columns for each in surveys.values())
    stored = sum(each.stored for each in surveys.values())
    check_extent(area // max(tallest.columns, 1), tallest.columns, stored)
    check_expansion(sum(each.size for each in surveys.values()), len(content), NUMBERS_ALLOWANCE)
    return surveys


def _elements(archive: zipfile.ZipFile, part: str, *tags: str) -> Iterator[tuple[str, Element]]:
    """Those with one of these tags, in the part whose path ends so. Each is then emptied."""
    for name in archive.namelist():
        if f"/{name}".replace("\\", "/").lower().endswith(f"/{part.lower()}"):
            with archive.open(name) as xml:
                for _, element in iterparse(xml):
                    if (tag := element.tag.rpartition("}")[2]) in tags:
                        yield tag, element
                        element.clear()


def _attributes(element: Element) -> dict[str, str]:
    """Without their namespaces, of which each format has several versions."""
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _xlsx(archive: zipfile.ZipFile) -> dict[str, Survey]:
    links = _elements(archive, "workbook.xml.rels", "Relationship")
    parts = {e.get("Id"): posixpath.normpath(e.attrib["Target"]).lstrip("./") for _, e in links}
    texts = _elements(archive, "sharedStrings.xml", "si")
    sizes = {str(i): sum(map(len, text.itertext())) for i, (_, text) in enumerate(texts)}
    sheets = [_attributes(sheet) for _, sheet in _elements(archive, "workbook.xml", "sheet")]
    if not sheets:
        raise ValueError("it has no sheets of .xlsx or .ods")
    # Some writers save 0 for each formula, and ask the spreadsheet to calculate on loading.
    settings = _elements(archive, "workbook.xml", "calcPr")
    is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for _, each in settings)
    return {
        sheet["name"]: _xlsx_sheet(_elements(archive, parts[sheet["id"]], "row"), sizes, is_stale)
        for sheet in sheets
    }


def _xlsx_sheet(
    rows: Iterator[tuple[str, Element]], sizes: dict[str, int], is_stale: bool
) -> Survey:
    survey, line = Survey(), 0
    for _, row in rows:
        line, column, space = int(row.get("r", line + 1)), 0, row.tag.removesuffix("row")
        for cell in row:
            place, kind = cell.get("r", ""), cell.get("t")
            letters = place.rstrip("0123456789")
            column = _column_number(letters) if letters else column + 1
            value, has_formula = cell.findtext(space + "v"), cell.find(space + "f") is not None
            if value or has_formula or cell.find(space + "is") is not None:
                is_unsaved = value is None or (not value and kind != "str")
                is_uncomputed = has_formula and (is_unsaved or (is_stale and value == "0"))
                size = sizes.get(value or "", 0) if kind == "s" else 0
                survey.add(int(place[len(letters) :] or line), column, size, is_uncomputed)
    return survey


@lru_cache(maxsize=1 << 14)
def _column_number(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,7}", letters):
        raise ValueError(f"{letters!r:.20} is no column")
    return reduce(lambda number, letter: 26 * number + int(letter, 36) - 9, letters, 0)


def _ods(archive: zipfile.ZipFile) -> Iterator[tuple[str, Survey]]:
    survey, line = Survey(), 0
    for tag, element in _elements(archive, "content.xml", "table", "table-row"):
        if tag == "table":
            yield _attributes(element).get("name", ""), survey
            survey, line = Survey(), 0
            continue
        height, column = int(_attributes(element).get("number-rows-repeated", 1)), 0
        line += height
        for cell in element:
            given = _attributes(cell)
            column += (width := int(given.get("number-columns-repeated", 1)))
            if "value-type" in given or "formula" in given:
                spaces = sum(int(_attributes(part).get("c", 0)) for part in cell.iter())
                size = height * width * (spaces + sum(map(len, cell.itertext())))
                # LibreOffice gives no type to an empty result, but does give it a paragraph.
                survey.add(line, column, size, "value-type" not in given and not len(cell))
