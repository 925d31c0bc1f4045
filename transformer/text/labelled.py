"""Reads a file of labelled texts, refusing whatever would lose, merge or mislabel a row."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from fwmatrix.tables import Column, File, Row, Table, fold, open_table

from .label_cells import FASTTEXT, INTEGER, is_missing, read_labels
from .labels import label_key

TEXT_NAMES = {"text", "texts", "sentence", "review", "comment", "message", "body", "content"}
TEXT_NAMES |= {"tweet", "document", "phrase", "utterance", "review text", "comment text", "texto"}
_LABEL_NAMES = {"label", "labels", "class", "category", "sentiment", "target", "topic", "intent"}
_LABEL_NAMES |= {"polarity", "etiqueta"}
_ID_NAME = re.compile(r"(.*[ .])?(id|idx|index)")
_NUMBERED_NAME = re.compile(r"(v|x|var|col|column|field) ?\d+")


def read_labelled(
    path: File,
    *,
    text: str | int | None = None,
    label: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
    label_separator: str | None = None,
    sheet: str | int | None = None,
    extra_cells: Literal["join", "ignore"] | None = None,
) -> tuple[list[str], list[Any]]:
    """Return the texts and the labels in a table, in JSON, or in lines of "label text".

    Options left as None are worked out from the file. Labels are ints if all of them are plain
    integers, and strings otherwise. Where a text can have several, each gets a list. The
    spellings of one class, such as `Spam` and `spam`, all become the commonest.

    Args:
        path: a path or an open file.
        text, label: each column's name, or its number counting from 0.
        header: whether a row names the columns.
        delimiter: the character between cells. A space splits a line once, after its first word.
        quoted: whether double quotes enclose cells, as in CSV, or are ordinary characters.
        encoding: the file's encoding. The default is UTF-8, with or without a byte-order mark.
        label_separator: what stands between the labels in a cell.
        sheet: a workbook's, by name or by number from 0. The default is the one visible with data.
        extra_cells: what to do with cells under no name, to the right of the text: "join" them to
            it, as the rest of a text that was split at its commas, or "ignore" them as notes.

    Raises:
        ValueError: the file is damaged or ambiguous. The message names the line and the cause,
            and the option that settles it where there is one.
    """
    columns = Column("text", text, TEXT_NAMES), Column("label", label, _LABEL_NAMES)
    if extra_cells not in (None, "join", "ignore"):
        raise ValueError(f"extra_cells must be 'join', 'ignore' or None, not {extra_cells!r}")
    with open_table(
        path,
        columns,
        header=header,
        delimiter=delimiter,
        quoted=quoted,
        encoding=encoding,
        sheet=sheet,
        within_cells=label_separator,
    ) as table:
        bare = table.delimiter == " " and delimiter is None
        if table.delimiter == " " and table.rows[0].cells[0].startswith(FASTTEXT):
            rows, text_at, label_at = list(map(_with_all_labels, table.rows)), 1, 0
        else:
            rows, width, (text_at, label_at) = _find_data(table, *columns, extra_cells)
            _check_quotes(table, rows, width, label_at)
            if bare:
                _check_numbered(rows)
        texts = [row.text_at(text_at, "text") for row in rows]
        if not any(texts):
            raise ValueError(f"the text column, {text_at}, is empty from line {rows[0].line} on")
        return texts, read_labels(rows, label_at, label_separator, bare)


def _with_all_labels(row: Row) -> Row:
    """fastText's: every word that has its mark is a label."""
    parts = re.split(rf"(?<!\S)({FASTTEXT}\S+)\s*", " ".join(row.cells))
    return Row(row.line, [" ".join(parts[1::2]), "".join(parts[::2]).strip()])


def _find_data(
    table: Table, text: Column, label: Column, extra_cells: str | None
) -> tuple[list[Row], int, Sequence[int]]:
    """The rows of data, their width, and the numbers of the text and label columns."""
    start = table.find_top([text, label])
    title, rows = table.rows[:start], table.rows[start:]
    top, [(usual, _)] = rows[0], Counter(row.width for row in rows).most_common(1)
    width = max(top.width, min(usual, len(top.cells)))  # the last column may have no name
    run_on = [row for row in rows if width < row.width <= len(top.cells)]
    regular = [row for row in rows if not width < row.width <= len(top.cells)] if run_on else rows
    table.check_widths(regular, top, width)
    found = text_at, label_at = _find_columns(regular, width, text, label)
    if not (_has_header(regular, text, label, found) if table.header is None else table.header):
        table.check_widths(title + run_on, top, width)
        return table.rows, width, found

    data = table.below(start)
    labels = _keys(regular[1:], label_at) if title else set()
    for row in title:
        if row.cell(text_at) and label_key(row.cell(label_at)) in labels:
            raise ValueError(f"line {row.line} looks like data, but is above the header")
    table.check_not_repeated(start, found)
    if text_at != width - 1 and extra_cells != "ignore":
        table.check_widths(run_on, top, width)
    elif run_on and extra_cells is None:
        raise ValueError(
            f"line {run_on[0].line} runs on into columns with no name, {run_on[0]}; pass "
            "extra_cells='join' if such cells are the rest of the text, or extra_cells='ignore'"
        )
    for row in run_on if extra_cells == "join" else ():
        row.cells[text_at] = (table.delimiter or " ").join(row.cells[text_at : row.width])
    return data, width, found


def _keys(rows: list[Row], label_at: int) -> set[str]:
    return set(map(label_key, {row.cells[label_at] for row in rows} - {""}))


def _find_columns(rows: list[Row], width: int, text: Column, label: Column) -> tuple[int, int]:
    """By the caller's choice, by name, or by what they hold. The first row may be a header."""
    top = rows[0]
    texts, labels = named = text.candidates(top, width), label.candidates(top, width)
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
            keyword
            for keyword, found, by_name in zip(
                ("text", "label"), (texts, labels), named, strict=True
            )
            if len(found) != 1 or (texts == labels and not by_name)
        ] or ["text", "label"]
        raise ValueError(
            f"cannot tell which column holds the {' and which the '.join(unsettled)}; line "
            f"{top.line} has {top}. Pass {' and '.join(f'{k}=' for k in unsettled)} "
            "with a column's name, or its number counting from 0"
        )
    return pairs[0]


def _could_be_texts(values: Sequence[str]) -> bool:
    worded = [value for value in values if any(map(str.isalpha, value))]
    return max(len(set(worded)), sum(" " in value for value in worded)) > len(values) / 2


def _could_be_labels(values: Sequence[str]) -> bool:
    distinct = {value.casefold() for value in values}
    if len(distinct) <= len(values) / 2 or values[0].startswith(FASTTEXT):
        return bool(distinct)
    # In a small file, labels have had little chance to repeat.
    few = len(distinct) <= (20 if len(distinct) < len(values) else 5)
    return few and not any(" " in value for value in distinct)


def _has_header(rows: list[Row], text: Column, label: Column, found: tuple[int, int]) -> bool:
    """Whether the first of `rows` names the columns. Raises where it could be either."""
    top, (text_at, label_at) = rows[0], found
    text_named, label_named = text_at in text.named_in(top), label_at in label.named_in(top)
    names = [fold(cell) for cell in top.cells if cell]  # pandas and R number those with none
    numbered = names == list(map(str, range(len(names)))) or all(
        map(_NUMBERED_NAME.fullmatch, names)
    )
    if (text_named and label_named) or numbered:
        return True
    name, labels = label_key(top.cells[label_at]), _keys(rows[1:], label_at)
    integers = all(map(INTEGER.fullmatch, labels))
    single_words = all(top.cells[i].isidentifier() for i in found) and not is_missing(name)
    is_marked = top.cells[label_at].startswith(FASTTEXT)
    if name in labels or is_marked or (integers and INTEGER.fullmatch(name)):
        if not text_named and not label_named:
            return False
    elif text_named or label_named or (labels and integers and single_words):
        return True
    raise ValueError(
        f"cannot tell whether line {top.line}, {top}, is a header or data; "
        "pass header=True or header=False"
    )


def _check_quotes(table: Table, rows: list[Row], width: int, label_at: int) -> None:
    labels = {row.cells[label_at] for row in rows}

    def reads_as_row(cells: list[str]) -> bool:
        ends = (label_at, label_at - width)  # the text may hold delimiters, so count from either
        is_labelled = len(cells) >= width and any(cells[i].strip() in labels for i in ends)
        return is_labelled or (len(cells) == width and table.delimiter == "\t")

    table.check_quotes(rows, reads_as_row)


def _check_numbered(rows: list[Row]) -> None:
    """Where a space ends the label, a line without one would give up its first word."""
    for row in rows:
        if not row.cells[0].lstrip("+-").isdecimal():
            raise ValueError(
                f"line {row.line} does not start with a number as the others do; "
                f"if {row.cells[0]!r} is its label, pass delimiter=' '"
            )
