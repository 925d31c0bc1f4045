"""How a text file spells its numbers."""

import numbers
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fwmatrix._tables.cells import Row
from fwmatrix._tables.dialect import CLIP, SPACED_GROUPS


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

    def refuse_all(self, kind: str) -> None:
        if given := [name for name, value in vars(self).items() if value is not None]:
            raise ValueError(f"{given[0]}= is only for text tables, and not for {kind}")


class Notation(NamedTuple):
    """A way to spell numbers. `thousands` is empty where digits are not grouped."""

    decimal: str
    thousands: str

    def parse(self, cell: str) -> float | None:
        """The number in `cell`, if it holds one in this notation."""
        if not _number_pattern(self).fullmatch(cell):
            return None
        plain = cell.replace(self.thousands, "").replace(self.decimal, ".")
        return float(plain.lower().replace("d", "e"))  # Fortran's exponent


_NOTATIONS = [Notation(d, t) for t in ("", ",", ".", " ", "'") for d in ".," if d != t]


@cache
def _number_pattern(notation: Notation) -> re.Pattern[str]:
    point, mark = map(re.escape, notation)
    whole = rf"(?:\d+|[1-9]\d?\d?(?:{mark}\d\d\d)+)" if mark else r"\d+"
    finite = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[ed][-+]?\d+)?"
    return re.compile(rf"[-+]?(?:{finite}|nan|inf|infinity)", re.ASCII | re.IGNORECASE)


def notations_of(cell: str) -> list[Notation]:
    """The usual notations in which `cell` is a number, those without grouping first."""
    return [notation for notation in _NOTATIONS if notation.parse(cell) is not None]


def check_delimiter(rows: list[Row], delimiter: str, expected: str, options: Options) -> None:
    """Raise if what was taken for the delimiter may as well be a part of the numbers."""
    lines = [row.text[:CLIP].strip() for row in rows]

    def refuse_first(pattern: str, advice: str) -> None:
        for row, line in zip(rows, lines, strict=True):
            if re.search(pattern, line):
                raise ValueError(
                    f"line {row.line} is ambiguous: in {line[:40]!r}, {delimiter!r} may be part "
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
        if not any(re.search(r"\S \S", SPACED_GROUPS.sub("1", line)) for line in lines):
            refuse_first(r"(?<!\d)\d\d? \d{3}|(^|  )\S+ \d{3}\S*(  |$)", advice)
        refuse_first(r"(?<![\d.,])\d{1,3} 0\d\d(?!\d)", advice)
    elif delimiter == ";" and not any(";" in line.rstrip(";") for line in lines):
        for row, line in zip(rows, lines, strict=True):
            if "," in line and options.decimal is None:
                raise ValueError(
                    f"line {row.line} is ambiguous: pass decimal=',' if {line[:40]!r} is one "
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
