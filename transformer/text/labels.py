"""From a column's cells to labels."""

import re
from collections import Counter
from typing import Any

from fwmatrix.tables import Listed, Row, fold

FASTTEXT = "__label__"
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?")
# What people, R and pandas write for a missing value, and a spreadsheet's errors such as #REF!.
MISSING = re.compile(r"#?n/?a|<na>|nan|null|none|[-?]|#+|#.+[!?]", re.IGNORECASE)


def read_labels(
    rows: list[Row], column: int, separator: str | None, bare: bool, doubts: list[str]
) -> list[Any]:
    """A label for each row, or a list of them. With `bare`, fastText's mark is dropped."""
    cells = [row.cells[column] for row in rows]
    listed = [_split(cell, separator) for cell in cells]
    several = separator is not None or any(isinstance(c, Listed) for c in cells)
    several = several or max(map(len, listed)) > 1
    if bare or several:
        listed = [[name.removeprefix(FASTTEXT) for name in names] for names in listed]
    counts = Counter(name for names in listed for name in names)
    words = [name for name in counts if not _NUMBER.fullmatch(name)]
    # Among words, "none" or "NA" may well be a class. Among numbers it marks a gap.
    gaps = set(words if len(words) < len(counts) and all(map(MISSING.fullmatch, words)) else [])
    for row, names in zip(rows, listed, strict=True):
        if (gap := gaps.intersection(names)) or not (names or several):
            cause = f"{min(gap)!r} in place of a label" if gap else "an empty label"
            raise ValueError(f"line {row.line} has {cause}: {row}")
    if doubtful := _doubtful_label(counts, rows[-1].cells, listed[-1]):
        line = next(r.line for r, names in zip(rows, listed, strict=True) if doubtful[0] in names)
        doubts.append(f"line {line} has the label {doubtful[0]!r}, {doubtful[1]}")
    numbers = {name: int(name) for name in counts if INTEGER.fullmatch(name)}
    read = int if len(set(numbers.values())) == len(counts) else str
    return [list(map(read, names)) if several else read(names[0]) for names in listed]


def _split(cell: str, separator: str | None) -> list[str]:
    if isinstance(cell, Listed):
        names = cell.items
    else:
        names = cell.split(separator) if separator or cell.startswith(FASTTEXT) else [cell]
    return list(dict.fromkeys(filter(None, map(str.strip, names))))


def _doubtful_label(
    counts: Counter[str], last: list[str], own: list[str]
) -> tuple[str, str] | None:
    """The first that is probably a slip, and why. `last` is the last row, with its `own` labels."""
    words = [name for name in counts if not INTEGER.fullmatch(name)]
    spellings: dict[str, str] = {}
    for name, count in counts.most_common():
        usual = spellings.setdefault(fold(name).removesuffix(".0").rstrip("."), name)
        if usual != name:
            return name, f"which is kept apart from {usual!r}"
        if words == [name] and count == 1 and counts.total() > 2:
            return name, "the only one that is not an integer, so all are returned as strings"
        if MISSING.fullmatch(name) and fold(name) not in ("none", "-"):
            return name, "which looks like a missing value, but is kept as a class"
        if count == 1 and name in own and "total" in map(fold, last):
            return name, "which looks like a total"
    return None
