"""From a column's cells to labels, refusing what is no label."""

import re
from collections import Counter

from fwmatrix.tables import Listed, Row, fold, is_error

from .labels import AmbiguousLabels, label_key, usual_spellings

FASTTEXT = "__label__"
INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_NUMBER = re.compile(r"[+-]?[0-9]+([.,][0-9]*)?")
# What people, R and pandas write for a missing value. Among words, the last few may be classes.
_MISSING = re.compile(r"#?n/?a|n\.a\.?|<na>|nan|null", re.IGNORECASE)
_MISSING_NUMBER = re.compile(r"none|[-?]|#+", re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub ?)?(total[es]?|totaal|sum(me?|m?a)?|somme|gesamt(summe)?):?")
_SUMMARY = re.compile(r"(count|mean|average):?")  # but "Average" may be a review

Labels = list[str] | list[int] | list[list[str]] | list[list[int]]


def is_missing(cell: str) -> bool:
    """Whether it may mark a gap, at least among numbers."""
    return bool(_MISSING.fullmatch(cell) or _MISSING_NUMBER.fullmatch(cell)) or is_error(cell)


def read_labels(rows: list[Row], column: int, separator: str | None, bare: bool) -> Labels:
    """A label for each row, or a list of them. With `bare`, fastText's mark is dropped."""
    listed = [_split(row, column, separator) for row in rows]
    several = separator is not None or any(isinstance(row.cells[column], Listed) for row in rows)
    several = several or max(map(len, listed)) > 1
    if bare or several:
        listed = [[name.removeprefix(FASTTEXT) for name in names] for names in listed]
    counts = Counter(name for names in listed for name in names)

    def row_of(name: str) -> Row:
        return next(row for row, names in zip(rows, listed, strict=True) if name in names)

    if not several and [] in listed:
        row = rows[listed.index([])]
        raise ValueError(f"line {row.line} has an empty label: {row}")
    if not several and _is_total(rows[-1], column, counts):
        raise ValueError(f"line {rows[-1].line} looks like a total, {rows[-1]}; delete it")
    if (slip := _slip(counts)) is not None:
        raise ValueError(
            f"line {row_of(slip).line} has {slip!r:.60} in place of a label: {row_of(slip)}; "
            "label the row or delete it, or if that is a class, give it another name"
        )
    try:
        spelling = usual_spellings(counts.elements())
    except AmbiguousLabels as error:
        raise ValueError(f"line {row_of(error.args[0]).line}: {error}") from None
    keys = {name: label_key(name) for name in counts}
    if any(map(INTEGER.fullmatch, counts)) and all(map(INTEGER.fullmatch, keys.values())):
        numbers = [list(dict.fromkeys(int(keys[name]) for name in names)) for names in listed]
        return numbers if several else [number for (number,) in numbers]
    if several:
        return [list(dict.fromkeys(spelling[name] for name in names)) for names in listed]
    return [spelling[name] for (name,) in listed]


def _split(row: Row, column: int, separator: str | None) -> list[str]:
    cell = row.cells[column]
    if isinstance(cell, Listed):
        if any(isinstance(item, Listed) for item in cell.items):
            raise ValueError(f"line {row.line} has labels that are neither strings nor numbers")
        return list(filter(None, cell.items))
    if separator or cell.startswith(FASTTEXT):
        return list(filter(None, map(str.strip, cell.split(separator))))
    return [str(cell)] if cell else []


def _slip(counts: Counter[str]) -> str | None:
    """A label that marks a gap, or that is the one word among numbers, as `l` is for 1."""
    words = [name for name in counts if not _NUMBER.fullmatch(name)]
    if words and len(words) < len(counts):
        is_alone = len(words) == 1 == counts[words[0]] and counts.total() > 2
        if is_alone or all(map(is_missing, words)):
            return words[0]
    return next((name for name in words if _MISSING.fullmatch(name) or is_error(name)), None)


def _is_total(last: Row, column: int, counts: Counter[str]) -> bool:
    """By a word in the last row, or by a number that is the others' sum or count."""
    label, cells = last.cells[column], list(map(fold, last.cells))
    is_number, is_unique = bool(_NUMBER.fullmatch(label)), counts[label] == 1
    if any(map(_TOTAL.fullmatch, cells)) and (is_number or is_unique):
        return True
    if not (is_number and is_unique):
        return False
    others = {int(n): count for n, count in counts.items() if n != label and INTEGER.fullmatch(n)}
    totals = counts.total() - 1, sum(number * count for number, count in others.items())
    is_apart = bool(INTEGER.fullmatch(label)) and int(label) > 2 * max(others, default=10**18) + 1
    return any(map(_SUMMARY.fullmatch, cells)) or (is_apart and int(label) in totals)
