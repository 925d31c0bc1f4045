"""Finds a table's header, its text column and its label column."""

import operator
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from .table import Row

INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
# What people, R and pandas write for a missing value, and a spreadsheet's errors such as #REF!.
MISSING = re.compile(r"n/?a|nan|null|none|[-?]|#.+", re.IGNORECASE)

_USUAL_NAMES = {
    "text": frozenset(
        {"text", "texts", "sentence", "review", "comment", "message", "body", "content", "tweet"}
        | {"document", "phrase", "utterance", "review text", "comment text", "texto"}
    ),
    "label": frozenset(
        {"label", "labels", "class", "category", "sentiment", "target", "topic", "intent"}
        | {"polarity", "etiqueta"}
    ),
}
_ID_NAME = re.compile(r"(.* )?(id|idx|index)")
_MAX_TITLE_ROWS = 30


class Column(NamedTuple):
    """What the caller asked for: `keyword` is "text" or "label", and `choice` its value."""

    keyword: str
    choice: str | int | None

    def named_in(self, row: Row) -> list[int]:
        """The cells of `row` that hold the chosen name or, without one, a usual name."""
        if isinstance(self.choice, str):
            if self.choice in row.cells:
                return [i for i, cell in enumerate(row.cells) if cell == self.choice]
            names = frozenset({fold(self.choice)})
        else:
            names = _USUAL_NAMES[self.keyword]
        return [i for i, cell in enumerate(row.cells) if fold(cell) in names]


def find_top_row(rows: list[Row], text: Column, label: Column) -> int:
    """The position of the row below any title: the header if there is one."""
    candidates = [i for i, row in enumerate(rows[:_MAX_TITLE_ROWS]) if row.width > 1]
    if not candidates:
        raise ValueError(
            f"line {rows[0].line} has only one cell, {show(rows[0])}, where a text and a label are "
            "needed; if something separates them, pass it as delimiter= (' ' for a label, a "
            "space and the text)"
        )
    chosen = [column for column in (text, label) if isinstance(column.choice, str)]
    searches = [chosen or [text, label], [text], [label]] if chosen else [[text, label]]
    for columns in searches:
        for position in candidates:
            if all(column.named_in(rows[position]) for column in columns):
                return position
    return candidates[0]


def find_columns(rows: list[Row], width: int, text: Column, label: Column) -> tuple[int, int]:
    """The numbers of the text and label columns of `rows`, whose first may be a header."""
    top = rows[0]
    texts, labels = _candidates(top, width, text), _candidates(top, width, label)
    if texts and texts == labels and text.choice is not None and label.choice is not None:
        raise ValueError(f"text= and label= both give column {texts[0]}")

    if not texts or not labels:
        below = rows[1:] if text.named_in(top) or label.named_in(top) else rows
        values = {
            i: [row.cells[i] for row in below if row.cells[i]]
            for i in range(width)
            if not _ID_NAME.fullmatch(fold(top.cells[i]))
        }
        texts = texts or [i for i in values if _could_be_texts(values[i])]
        labels = labels or [i for i in values if _could_be_labels(values[i])]

    # Three of each are enough to tell whether there is more than one pair.
    pairs = [(i, j) for i in texts[:3] for j in labels[:3] if i != j]
    if len(pairs) != 1:
        unsettled = [
            column.keyword
            for column, found in ((text, texts), (label, labels))
            if len(found) != 1 or (texts == labels and not _candidates(top, width, column))
        ] or ["text", "label"]
        raise ValueError(
            f"cannot tell which column holds the {' and which the '.join(unsettled)}; line "
            f"{top.line} has {show(top)}. Pass {' and '.join(f'{k}=' for k in unsettled)} "
            "with a column's name, or its number counting from 0"
        )
    return pairs[0]


def has_header(rows: list[Row], text: Column, label: Column, found: tuple[int, int]) -> bool:
    """Whether the first of `rows` names the columns. Raises where it could be either."""
    top = rows[0]
    text_at, label_at = found
    text_named, label_named = text_at in text.named_in(top), label_at in label.named_in(top)
    # pandas numbers the columns that have no names.
    numbered = [cell for cell in top.cells if cell]
    if (text_named and label_named) or numbered == [str(i) for i in range(len(numbered))]:
        return True

    name = top.cells[label_at]
    labels = {row.cells[label_at] for row in rows[1:]} - {""}
    integers = all(map(INTEGER.fullmatch, labels))
    single_words = all(top.cells[i].isidentifier() for i in found) and not MISSING.fullmatch(name)
    if name in labels or (integers and INTEGER.fullmatch(name)):
        if not text_named and not label_named:
            return False
    elif text_named or label_named or (labels and integers and single_words):
        return True
    raise ValueError(
        f"cannot tell whether line {top.line}, {show(top)}, is a header or data; "
        "pass header=True or header=False"
    )


def fold(name: str) -> str:
    """A name without the differences that people overlook."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def show(row: Row) -> str:
    """A row's cells for an error message, with long ones shortened."""
    shortener = reprlib.Repr()
    shortener.maxlist, shortener.maxstring = 40, 50
    return shortener.repr(row.cells[: row.width])


def _candidates(top: Row, width: int, column: Column) -> list[int]:
    """The columns that the caller's choice, or else their names, point to."""
    keyword, choice = column
    if choice is None:
        named = column.named_in(top)
        return [i for i in named if fold(top.cells[i]) == keyword] or named
    if isinstance(choice, str):
        found = column.named_in(top)
    elif isinstance(choice, bool) or not hasattr(choice, "__index__"):
        raise TypeError(f"{keyword} must be a column's name or number, not {choice!r}")
    else:
        found = [operator.index(choice)] if 0 <= choice < width else []
    if len(found) != 1:
        raise ValueError(
            f"{'more than one' if found else 'no'} column matches {keyword}={choice!r}; line "
            f"{top.line} has {show(top)}, which are also columns 0 to {width - 1}"
        )
    return found


def _could_be_texts(values: Sequence[str]) -> bool:
    worded = [value for value in values if any(map(str.isalpha, value))]
    return max(len(set(worded)), sum(" " in value for value in worded)) > len(values) / 2


def _could_be_labels(values: Sequence[str]) -> bool:
    distinct = set(values)
    if len(distinct) <= len(values) / 2:
        return bool(distinct)
    # In a small file, labels have had little chance to repeat.
    few = len(distinct) <= (20 if len(distinct) < len(values) else 5)
    return few and not any(" " in value for value in distinct)
