"""Where in a text file the numbers are: below which line, and in which columns."""

import operator
import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fwmatrix._tables.cells import ERROR, Row
from fwmatrix._tables.lines import Line
from fwmatrix._tables.notation import notations_of

MISSING = re.compile(
    r"|n/?a|#n/?[abdv]|[nk]\. ?[adv]\.?|<na>|null|none|missing|unknown|--?|—|\?|\.|\.\.\.",
    re.IGNORECASE,
)
# Meant as a number, even if it cannot be read as one: 5%, $3, (2), 1O, #REF!
_NUMBER_LIKE = re.compile(rf"\W*\d|(?i:[-+]?(nan|inf|infinity)$)|{ERROR}|###|Err:\d")
_UNIT = re.compile(r"[(\[].*[)\]]|\S{0,5}|[-=_]+")
_ENDS_IN_NUMBER = re.compile(r" [-+]?\d[\d.,]{0,30} *$")
_SENTENCE = re.compile(r"\w[,;] \w")
_TOTAL = re.compile(r"\b((sub)?totals?|sum|summe|gesamt|mean|average)\b", re.IGNORECASE)
_YEAR = re.compile(r"(19|20)[0-9][0-9]")


def column_list(usecols: int | Iterable[int] | None) -> list[int] | None:
    """The keyword `usecols` as a list."""
    if usecols is None:
        return None
    columns = list(usecols) if isinstance(usecols, Iterable) else [usecols]
    if not columns or any(isinstance(c, bool) or not hasattr(c, "__index__") for c in columns):
        raise ValueError(f"usecols takes column numbers from 0, not {usecols!r:.60}")
    return [*map(operator.index, columns)]


def count_headings(rows: list[Row], delimiter: str, usecols: list[int] | None) -> int:
    """How many of the first rows are titles and column names."""
    widths = Counter(row.width for row in reversed(rows))
    usual_width = max(widths, key=widths.__getitem__, default=0)

    def are_names(above: Row) -> bool:
        if above.width != usual_width or not all(above.cells[: above.width]) or delimiter == " ":
            return False
        return usual_width > 1 and not _SENTENCE.search(above.text)

    def is_data(row: Row, above: Row) -> bool:
        cells = row.pick(usecols)
        if all(map(MISSING.fullmatch, cells)):
            return row.width == usual_width or any(cells)
        if (
            usual_width == 1
            and is_one_name(above)
            and above.line + 1 == row.line
            and _ENDS_IN_NUMBER.search(row.text)
        ):
            return True  # "about 1.5", under the column's name
        if row.width == usual_width:
            # Words may stand for missing numbers. Names differ, and only units come below them.
            filled = list(filter(None, cells))
            are_alike = len(filled) > 1 == len(set(filled)) and filled[0][0].isalpha()
            is_second = are_names(above) and not all(map(_UNIT.fullmatch, cells))
            return are_alike or is_second or any(map(_NUMBER_LIKE.match, cells))
        if delimiter == " ":  # a title falls into words, and some may be numbers
            return 2 * sum(1 for cell in cells if notations_of(cell)) > len(cells)
        return any(map(notations_of, cells))

    pairs = enumerate(zip(rows, [Row(0, []), *rows], strict=False))
    return next((i for i, pair in pairs if is_data(*pair)), len(rows))


def find_header(above: Row, data: list[Row], delimiter: str) -> Row | None:
    """The row `above` the numbers, if its cells can be taken for the columns' names."""
    first = data[0]
    if delimiter == " ":
        # Names may hold spaces, so their number says little, unless the rows are numbered.
        labels = [row.cells[0] for row in data[:5]]
        has_index = any(labels == [*map(str, range(n, n + len(labels)))] for n in (0, 1))
        return above if has_index and data[1:] and above.width + 1 == first.width > 2 else None
    if _SENTENCE.search(above.text) and delimiter + " " not in first.text[:80]:
        return above if above.width == first.width > 2 else None  # it may be a sentence
    return None if sum(map(bool, above.cells)) == 1 and above.width != first.width else above


def is_one_name(heading: Row) -> bool:
    """Whether a heading is a word and perhaps a unit, as the name of a single column would be."""
    return bool(re.fullmatch(r'"?[\w.-]+( ?[(\[][^,]*[)\]])?"?', heading.text.strip()))


def find_columns(first: Row, header: Row | None, others: Iterable[Row]) -> range:
    """The columns of the `first` row of numbers, except for those at its ends that no row uses."""
    start, stop = next(i for i, cell in enumerate(first.cells) if cell), first.width
    if (start, stop) != (0, len(first.cells)):
        for row in chain([header] if header else [], others):
            start = next((i for i, cell in enumerate(row.cells[:start]) if cell), start)
            stop = max(stop, min(row.width, len(first.cells)))
    return range(start, stop)


def from_the_left(usecols: list[int], first: Row, columns: range) -> list[int]:
    """`usecols` with no negative numbers."""
    for column in usecols:
        if not -columns.stop <= column < columns.stop:
            raise ValueError(
                f"usecols has {column}, but line {first.line} has columns 0 to {columns.stop - 1}"
            )
    return [column % columns.stop for column in usecols]


def check_header(header: Row, first: Row, columns: range) -> None:
    """Raise if the names above the `first` row of numbers show that it may be misread."""
    corner = "".join(header.cells[columns.start : columns.start + 1])
    lacks_name = corner in ("", "Unnamed: 0") and header.width == columns.stop
    if lacks_name or header.width + 1 == len(columns):
        raise ValueError(
            f"line {header.line} has a name too few, as if column {columns.start + 1} were an "
            f"index; pass skiprows={header.line}, usecols=range({columns.start + 1}, "
            f"{columns.stop}) to leave the column out, or only skiprows={header.line} to keep it"
        )
    if columns.start + 1 < header.width != columns.stop:
        raise ValueError(
            f"line {header.line} names {header.width} columns, but line {first.line} has "
            f"{columns.stop}; pass skiprows={header.line} if the numbers are right as they are"
        )


def check_first_row(rows: list[Row], columns: range, usecols: list[int] | None) -> None:
    """Raise if the first row is numbers that look like the columns' names."""
    first, *below = rows
    if not below:
        return
    names, values = first.pick(usecols or columns), below[0].pick(usecols or columns)
    has_index = names[:1] == [""] and len(names) > 1
    names = names[has_index:]
    are_years = (
        len(set(names)) == len(names) > 1
        and all(map(_YEAR.fullmatch, names))
        and names in (sorted(names), sorted(names, reverse=True))
        and not all(map(_YEAR.fullmatch, values))
    )
    # pandas numbers unnamed columns from 0, and gives each float a decimal mark.
    are_counted = all(name == str(i) for i, name in enumerate(names)) and (
        not first.cells[columns.start]
        or any(
            all(re.search(r"[.,]\d", "".join(row.pick([column]))) for row in below)
            for column in usecols or columns
        )
    )
    if are_years or are_counted:
        index = f", usecols=range({columns.start + 1}, {columns.stop})" if has_index else ""
        raise ValueError(
            f"line {first.line} is ambiguous: pass skiprows={first.line}{index} if it names the "
            f"columns, or skiprows={first.line - 1} if it is a row of the matrix"
        )


def check_last_row(last: Line, footer: int, values: NDArray[np.float64]) -> None:
    """Raise if the last row of a table with names or labels looks like its totals."""
    with np.errstate(all="ignore"):
        are_sums = (
            min(len(values) - 1, values.shape[1]) >= 2
            and np.isfinite(values[-1]).all()
            and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-9, atol=0)
            and np.count_nonzero(values[:-1], axis=0).min() >= 2  # not so in a truth table
        )
    if are_sums or _TOTAL.search(last.text, 0, 200):
        raise ValueError(
            f"line {last.number} looks like a row of totals; pass skipfooter={footer} to leave it "
            "out, or skipfooter=0 to keep it"
        )
