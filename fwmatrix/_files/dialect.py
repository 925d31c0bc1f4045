"""How a text file separates its cells and spells its numbers."""

import csv
import numbers
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fwmatrix._files.lines import Line

_QUOTED = re.compile(r'"[^"]*"')
_ONLY_NUMBERS = re.compile(r"""(?:[\d\s.,;|"'e]|(?<!\d)[-+]|nan|inf)+""", re.IGNORECASE)
_GAP = re.compile(r"\d +[-+.\d]")
_SPACED_GROUPS = re.compile(r"(?<![\w.])(?<![eE][-+])[1-9]\d?\d?(?: \d{3}(?!\d))+")
_CLIP = 500  # characters of a line that are enough to show its delimiter


@dataclass
class Options:
    """The keywords of Matrix.load for text. None leaves the choice to the file's content."""

    delimiter: str | None
    decimal: str | None
    thousands: str | None
    skiprows: int | None
    skipfooter: int | None
    usecols: int | Iterable[int] | None
    fill_value: float | None
    encoding: str | None

    def __post_init__(self) -> None:
        for name, mark in (("delimiter", self.delimiter), ("thousands", self.thousands)):
            if mark is not None and not re.fullmatch(r'[^0-9a-zA-Z"#+\-\r\n]', mark):
                raise ValueError(f"{name} must be one character, such as ',' or ' ', not {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.decimal and self.decimal == self.thousands:
            raise ValueError(f"decimal and thousands cannot both be {self.decimal!r}")
        for name, count in (("skiprows", self.skiprows), ("skipfooter", self.skipfooter)):
            if count is not None and operator.index(count) < 0:
                raise ValueError(f"{name} must be 0 or more, not {count}")
        if not isinstance(self.fill_value, numbers.Real | None):
            raise TypeError(f"fill_value must be a number, not {self.fill_value!r}")


class Notation(NamedTuple):
    """A way to spell numbers. `thousands` is empty where digits are not grouped."""

    decimal: str
    thousands: str

    def parse(self, cell: str) -> float | None:
        """The number in `cell`, if it holds one in this notation."""
        if not _number_pattern(self).fullmatch(cell):
            return None
        return float(cell.replace(self.thousands, "").replace(self.decimal, "."))


_NOTATIONS = [Notation(d, t) for t in ("", ",", ".", " ", "'") for d in ".," if d != t]


@cache
def _number_pattern(notation: Notation) -> re.Pattern[str]:
    point, mark = map(re.escape, notation)
    whole = rf"(?:\d+|[1-9]\d?\d?(?:{mark}\d\d\d)+)" if mark else r"\d+"
    finite = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{finite}|nan|inf|infinity)", re.ASCII | re.IGNORECASE)


def notations_of(cell: str) -> list[Notation]:
    """The usual notations in which `cell` is a number, those without grouping first."""
    return [notation for notation in _NOTATIONS if notation.parse(cell) is not None]


def split_cells(line: str, delimiter: str, thousands: str | None) -> list[str]:
    """A line's cells, without their quotes and padding."""
    if delimiter == " ":
        if thousands == " ":  # then it takes two spaces to separate cells
            return [cell.strip('"') for cell in re.split(r"\s\s+|\t", line.strip())]
        if '"' not in line:
            return line.split()
        line = " ".join(line.split())
    try:
        cells = (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if '"' in line
            else line.split(delimiter)
        )
    except csv.Error:  # an enormous cell
        return [line]
    return [*map(str.strip, cells)]


def find_delimiter(sample: list[Line], options: Options) -> str:
    """The delimiter of the lines that hold numbers; " " stands for any run of white space."""
    lines = _number_lines(sample) or [line.text[:_CLIP] for line in sample]
    bare = [_QUOTED.sub("0", line).strip() for line in lines]
    numeric = [line for line in bare if _ONLY_NUMBERS.fullmatch(line.rstrip("naif"))]

    def is_usual(delimiter: str) -> bool:
        return 2 * sum(delimiter in line for line in bare) >= len(bare) > 0

    for delimiter in ";|":
        if is_usual(delimiter):
            return delimiter
    # Numbers with only spaces between them show that tabs and commas do not define the cells.
    ungrouped = [_SPACED_GROUPS.sub("1", line) for line in numeric]
    if is_usual("\t") and not any(",\t" in line for line in numeric):
        return " " if any(map(_GAP.search, ungrouped)) else "\t"
    spaced = sum(
        1 for line in (ungrouped if options.thousands == " " else numeric) if _GAP.search(line)
    )
    if 2 * spaced > len(bare) or not any("," in line for line in bare):
        return " "
    if "," in (options.decimal, options.thousands) or options.thousands == ".":
        # A comma that has a place in numbers separates cells only beside quotes or words.
        return "," if any(re.search(r"\D,|,\D", line) for line in lines) else " "
    return ","


def check_delimiter(rows: list[Line], delimiter: str, expected: str, options: Options) -> None:
    """Raise if what was taken for the delimiter may as well be a part of the numbers."""
    lines = [row.text[:_CLIP].strip() for row in rows]

    def refuse_first(pattern: str, advice: str) -> None:
        for row, line in zip(rows, lines, strict=True):
            if re.search(pattern, line):
                raise ValueError(
                    f"line {row.number} is ambiguous: in {line[:40]!r}, {delimiter!r} may be part "
                    f"of a number; pass delimiter={delimiter!r} if it separates cells, or {advice}"
                )

    def all_match(pattern: str) -> bool:
        return all(re.fullmatch(f"[-+]?{pattern}", line) for line in lines)

    if delimiter == ",":
        decimal_advice = "decimal=',' if it is a decimal comma"
        # 100,200,300 is a row, but 1,234,567 and 100,200 may not be.
        if all_match(r"[1-9]\d?\d?(,\d{3})*(\.\d+)?"):
            also = f", or {decimal_advice}" if all_match(r"\d+(,\d+)?") else ""
            refuse_first(r"^\D?\d\d?,|^[^,]*,[^,]*$|,0", f"thousands=',' if it groups digits{also}")
        # Two small integers on each line are two columns only where commas are to be expected.
        if options.decimal != "." and all_match(r"(\d+|\d{1,3}([. ']\d{3})+),\d+([eE][-+]?\d+)?"):
            refuse_first(r"[. '].*,|,0\d|,.*[eE]" if expected == "," else ",", decimal_advice)
        quote_advice = "put the numbers in quotes"
        if all("," in line for line in lines):  # otherwise the rows are ragged
            refuse_first(r'^[^"]*\d,0\d+(\.\d+)?(,|$)', quote_advice)
        if all_match(r"[\d.]+(,[\d.]+)?(, [-+]?[\d.]+(,[\d.]+)?)+"):
            refuse_first(r"\d,\d", quote_advice)
    elif delimiter == " " and options.thousands is None:
        advice = "thousands=' ' if it groups digits"
        if any("," in line for line in lines):
            advice = "thousands=' ', decimal=',' for numbers such as 1 234,5"
        if not any(re.search(r"\S \S", _SPACED_GROUPS.sub("1", line)) for line in lines):
            refuse_first(r"(?<!\d)\d\d? \d{3}|(^|  )\S+ \d{3}\S*(  |$)", advice)
        refuse_first(r"(?<![\d.,])\d{1,3} 0\d\d(?!\d)", advice)
    elif delimiter == ";" and not any(";" in line.rstrip(";") for line in lines):
        for row, line in zip(rows, lines, strict=True):
            if "," in line and options.decimal is None:
                raise ValueError(
                    f"line {row.number} is ambiguous: pass decimal=',' if {line[:40]!r} is one "
                    "number, or delete the semicolons if they end rows"
                )


def find_notation(cells: Iterable[tuple[int, str]], delimiter: str, options: Options) -> Notation:
    """The notation that some cells, each with its line number, leave no doubt about."""
    decimal, thousands = options.decimal, options.thousands
    doubts = []
    for number, cell in cells:
        fits = notations_of(cell)
        if len({fit.thousands for fit in fits}) == 1 and not thousands:
            # Between tabs, a space may be one more delimiter.
            mark = fits[0].thousands
            thousands = None if mark == decimal or mark + delimiter == " \t" else mark
        if len({fit.decimal for fit in fits}) == 1:
            decimal = decimal or (fits[0].decimal if fits[0].decimal != thousands else None)
        elif fits and ("," in cell or ("." in cell and delimiter == ";")):
            doubts.append((number, cell))
    decimal = decimal or {",": ".", ".": ","}.get(thousands or "")
    if doubts and not decimal:
        number, cell = doubts[0]
        mark = "," if "," in cell else "."
        raise ValueError(
            f"line {number} is ambiguous: pass decimal={mark!r} if {cell!r} is "
            f"{cell.replace(mark, '.')}, or thousands={mark!r} if it is {cell.replace(mark, '')}"
        )
    return Notation(decimal or ".", thousands or "")


def _number_lines(sample: list[Line]) -> list[str]:
    """The starts of the lines with numbers alone; failing that, of those with any digit."""
    lines = [line.text[:_CLIP] for line in sample]
    lines = [line for line in lines if re.search(r"\d|nan|inf", line)]
    return [line for line in lines if _ONLY_NUMBERS.fullmatch(line.rstrip("naif"))] or lines
