"""Checks on the collections of texts that users pass in."""

import reprlib
from collections.abc import Iterable

from transformer.core.checks import as_rows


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
