"""Checks on the collections of texts that users pass in."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import TypeVar

Item = TypeVar("Item")


def as_rows(rows: Iterable[Item], *, name: str) -> list[Item]:
    """List `rows` by position, refusing what iterates over something other than its rows."""
    if isinstance(rows, (str, bytes)):
        raise TypeError(
            f"{name} must be a list, not a single string; for one, pass [{reprlib.repr(rows)}]"
        )
    # A DataFrame yields its column names and a mapping its keys.
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        raise TypeError(f"{name} must be a list or one column, not a whole {type(rows).__name__}")
    try:
        iterator = iter(rows)
    except TypeError:
        raise TypeError(f"{name} must be a list, not {type(rows).__name__}") from None
    return list(iterator)


def as_text(value: object, *, name: str, row: int) -> str:
    """Return one row of `name` as a plain string."""
    if isinstance(value, str):
        return str(value)
    raise ValueError(
        f"{name} must hold strings, but row {row} (counting from 0) is {reprlib.repr(value)}"
    )


def as_texts(texts: Iterable[str], *, name: str = "texts") -> list[str]:
    """List any iterable of strings by position. `name` is what the errors call it."""
    return [as_text(text, name=name, row=row) for row, text in enumerate(as_rows(texts, name=name))]
