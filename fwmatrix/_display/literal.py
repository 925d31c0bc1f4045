"""A Matrix as the Python expression that makes it."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwmatrix._display.cells import align, align_columns, check_format
from fwmatrix._display.excerpt import GAP, Places, ends, excerpt, is_small
from fwmatrix._matrix.matrix import Matrix

WIDTH = 80
OPENING = "Matrix("


def to_literal(self: Matrix, fmt: str = "") -> str:
    """The text of `repr`, with each number written by the format specification `fmt`, if any.

    >>> from fwmatrix import Matrix
    >>> print(f"{Matrix([[1, 2 / 3], [-10, 0]]):.2f}")
    Matrix([[  1.00, 0.67],
            [-10.00, 0.00]])
    """
    check_format(fmt)
    values = self._shown()
    keywords = ['dtype="float32"'] if values.dtype == np.float32 else []
    if values.size == 0:
        return f"Matrix.zeros({', '.join([*map(str, values.shape), *keywords])})"
    room = WIDTH - len(OPENING) - 2 * values.ndim - 1  # less the brackets and what follows them
    if is_small(values):
        places: list[Places] = [range(length) for length in values.shape]
        texts = excerpt(values, places, fmt)
        if not fmt:
            for word in ("nan", "inf", "-inf"):
                texts[texts == word] = f'float("{word}")'
    else:
        keywords.insert(0, f"shape={values.shape}")
        for edge in (5, 4, 3, 2):
            places = list(map(ends, values.shape, (1, 1, 1, 1, 3, edge)[-values.ndim :]))
            texts = excerpt(values, places, fmt)
            if _row_width(align_columns(texts)) <= room:
                break
    cells = align_columns(texts)
    per_line = cells.shape[-1]
    if _row_width(cells) > room:  # rows wrap, so every column stands under others
        cells = np.array(align(texts.ravel().tolist()), object).reshape(texts.shape)
        per_line = max(1, (room + 2) // (len(cells.flat[0]) + 2))
    text = OPENING + _nest(cells, places, len(OPENING) + 1, per_line)
    if keywords:
        ending = ", ".join(keywords)
        fits = len(text.rpartition("\n")[2]) + len(f", {ending})") <= WIDTH
        text += (", " if fits else ",\n" + " " * len(OPENING)) + ending
    return text + ")"


def repr_pretty(self: Matrix, printer: Any, cycle: bool) -> None:
    """IPython gets `repr`. Hypothesis gets every bit, so that its counterexample can be rerun."""
    values = self._shown()
    if not type(printer).__module__.startswith("hypothesis") or values.size == 0:
        printer.text(to_literal(self))
        return
    numbers = re.sub(r"-?inf|nan", r'float("\g<0>")', repr(values.tolist()))
    printer.text(f'Matrix({numbers}, dtype="{values.dtype}")')


def _row_width(cells: NDArray[Any]) -> int:
    return len(", ".join(cells.flat[: cells.shape[-1]]))


def _nest(cells: NDArray[Any], places: Sequence[Places], indent: int, per_line: int) -> str:
    """Nested lists, whose items start at column `indent`."""
    if cells.ndim == 1:
        items = [", ".join(cells[i : i + per_line]) for i in range(0, len(cells), per_line)]
    else:
        items = [
            GAP if place is None else _nest(part, places[1:], indent + 1, per_line)
            for place, part in zip(places[0], cells, strict=True)
        ]
    separator = ",\n\n" if cells.ndim > 2 else ",\n"
    return "[" + (separator + " " * indent).join(items) + "]"
