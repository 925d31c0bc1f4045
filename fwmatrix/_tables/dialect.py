"""Which character separates a table's cells."""

import csv
import re
from collections import Counter

CLIP = 500  # characters of a line that are enough to show how its numbers are separated
SPACED_GROUPS = re.compile(r"(?<![\w.])(?<![eE][-+])[1-9]\d?\d?(?: \d{3}(?!\d))+")
_DELIMITERS = "\t;,|"  # in order of preference where they fit equally well
_QUOTED = re.compile(r'"[^"]*"')
_NUMBERS = re.compile(r"""(?:[\d\s.,;|"'e]|(?<=[\d.])d|(?<!\d)[-+]|nan|inf)+""", re.IGNORECASE)
_GAP = re.compile(r"\d +[-+.\d]")
_LABEL_THEN_TEXT = re.compile(r" *([+-]?[0-9]+ +[^\s;,|]|__label__\S+ [^\t]*$)")


def find_delimiter(
    lines: list[str],
    decimal: str | None = None,
    thousands: str | None = None,
    within_cells: str | None = None,
) -> str | None:
    """From lines that are not blank: a character, " " for white space, or None if none fits.

    `within_cells` is known to separate the items of a cell.
    """
    starts = [line[:CLIP] for line in lines]
    numeric = [
        bool(re.search(r"\d|nan|inf", start) and _NUMBERS.fullmatch(start.rstrip("naif")))
        for start in starts
    ]
    below = numeric[numeric.index(True) :] if True in numeric else []  # any title and header
    if 2 * sum(below) > len(below) and (len(below) > 1 or len(lines) < 30):
        numbers = [start for start, holds in zip(starts, numeric, strict=True) if holds]
        if (found := _between_numbers(numbers, decimal, thousands)) != within_cells:
            return found
    return _between_words(lines, within_cells) if lines else None


def _between_words(lines: list[str], within_cells: str | None) -> str | None:
    """The one that gives the most rows one and the same width."""

    def agreement(delimiter: str, quoted: bool) -> float:
        if quoted:
            widths = [*map(len, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))]
        else:
            widths = [line.count(delimiter) + 1 for line in lines]
        return max(Counter(w for w in widths if w > 1).values(), default=0) / len(widths)

    def fit(delimiter: str) -> tuple[float, bool, float, bool]:
        with_quotes = agreement(delimiter, quoted=True)
        # Punctuation in a sentence is always followed by a space; a delimiter seldom is.
        unlike_prose = any(line.count(delimiter) > line.count(delimiter + " ") for line in lines)
        # It can separate both cells and their items only if those cells are quoted.
        is_free = delimiter != within_cells or delimiter in "".join(_QUOTED.findall("".join(lines)))
        best = max(with_quotes, agreement(delimiter, quoted=False))
        return best, is_free, with_quotes, unlike_prose

    # Sentences are full of commas and never hold a tab.
    tabbed = sum(1 for line in lines if re.search(r"[^,;\t]\t+\S", _QUOTED.sub("0", line)))
    if 2 * tabbed > len(lines):
        return "\t"
    fits = {delimiter: fit(delimiter) for delimiter in _DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    labelled = sum(1 for line in lines if _LABEL_THEN_TEXT.match(line)) / len(lines)
    if labelled > max(fits[best][0], 0.5) or (labelled == 1 and "__label__" in lines[0]):
        return " "
    return best if fits[best][0] else None


def _between_numbers(lines: list[str], decimal: str | None, thousands: str | None) -> str:
    """Here a comma or a space may be a part of a number."""
    bare = [_QUOTED.sub("0", line).strip() for line in lines]
    usual = [mark for mark in ";|\t" if 2 * sum(mark in line for line in bare) >= len(bare)]
    if usual and usual[0] != "\t":
        return usual[0]
    # Numbers with only spaces between them show that tabs and commas do not define the cells.
    ungrouped = [SPACED_GROUPS.sub("1", line) for line in bare]
    if usual and not any(",\t" in line for line in bare):
        return " " if any(map(_GAP.search, ungrouped)) else "\t"
    spaced = sum(1 for line in (ungrouped if thousands == " " else bare) if _GAP.search(line))
    if 2 * spaced > len(bare) or not any("," in line for line in bare):
        return " "
    if "," in (decimal, thousands) or thousands == ".":
        # A comma that has a place in numbers separates cells only beside quotes or signs.
        return "," if any(re.search(r"\D,|,\D", line) for line in lines) else " "
    return ","
