"""Checks on the collections of texts that users pass in."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

from transformer.core import as_rows

Pair = tuple[str, str]
MOST_BYTES = 2_000_000  # to tokenize at once, which can take seconds and 300 times that memory
_SURROGATE = re.compile("[\ud800-\udfff]")
_SYMBOLS = re.compile(r"([^\w\s]{64})")  # combining marks are among them


def as_text(value: object, *, name: str, row: int) -> str:
    """Return one row of `name` as a plain string."""
    if isinstance(value, str):
        return str(value)
    raise ValueError(
        f"{name} must hold strings, but row {row} (counting from 0) is {reprlib.repr(value)}"
    )


def as_texts(texts: Iterable[object], *, name: str = "texts") -> list[str]:
    """List any iterable of strings by position. `name` is what the errors call it."""
    return [as_text(text, name=name, row=row) for row, text in enumerate(as_rows(texts, name=name))]


def as_pairs(pairs: Iterable[Any], *, name: str = "pairs") -> list[Pair]:
    """From rows of two strings, or from a table of two columns."""
    rows = as_rows(pairs.to_numpy() if hasattr(pairs, "columns") else pairs, name=name)  # type: ignore[attr-defined]
    for row, pair in enumerate(rows):
        if not _is_pair(pair):
            raise ValueError(
                f"{name} must hold pairs of strings, but row {row} (counting from 0) is "
                f"{reprlib.repr(pair)}"
            )
    return [
        (as_text(first, name=name, row=row), as_text(second, name=name, row=row))
        for row, (first, second) in enumerate(rows)
    ]


def as_texts_or_pairs(texts: Iterable[object], *, name: str = "texts") -> list[Any]:
    """As its first row is."""
    rows = as_rows(texts, name=name)
    return as_pairs(rows, name=name) if rows and _is_pair(rows[0]) else as_texts(rows, name=name)


def as_unicode(texts: Iterable[str], *, name: str = "texts") -> list[str]:
    """`as_texts`, for the `tokenizers` library, which reads only what UTF-8 can hold."""
    listed = as_texts(texts, name=name)
    for row, text in enumerate(listed):
        if not text.isascii() and _SURROGATE.search(text):
            raise ValueError(
                f"row {row} of the {name} (counting from 0), {reprlib.repr(text)}, has half of a "
                "pair of surrogates, which is no character"
            )
    return listed


def checked_size(text: str, name: str) -> str:
    """Refuses what a tokenizer cannot read, or not in seconds."""
    try:
        is_long = len(text) > MOST_BYTES or len(text.encode()) > MOST_BYTES
    except UnicodeEncodeError:
        raise ValueError(
            f"the {name} has half of a pair of surrogates, which is no character"
        ) from None
    if is_long:
        raise ValueError(f"the {name} is longer than the limit of {MOST_BYTES:,} bytes")
    return text


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """`unicodedata.normalize`, in pieces where it would take quadratic time: in a run of marks."""
    parts = [text] if text.isascii() else _SYMBOLS.split(text)
    return "".join([unicodedata.normalize(form, part) for part in parts])


def _is_pair(row: Any) -> bool:
    return (isinstance(row, tuple | list) or getattr(row, "ndim", 0) == 1) and len(row) == 2
