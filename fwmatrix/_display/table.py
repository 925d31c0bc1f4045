"""A Matrix as headed rows and columns of text, for the terminal and for HTML."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fwmatrix._display.cells import align_columns
from fwmatrix._display.excerpt import GAP, ends, excerpt, sheet_name, stack_shape
from fwmatrix._display.labels import Names, printable


class Table(NamedTuple):
    caption: str
    sheets: list[tuple[str, list[list[str]] | None]]  # a heading and rows; None if left out
    row_names: list[str]
    col_names: list[str]


def tabulate(
    values: NDArray[Any],
    edges: Sequence[int] | None = None,
    names: Sequence[Names] = (None, None, None),
    title: str | None = None,
    fmt: str = "",
) -> Table:
    """All of `values`, or as many at both ends of each axis of `stack_shape` as `edges` says."""
    kind = "stack" if values.ndim > 2 else "matrix"
    caption = f"{' x '.join(map(str, values.shape))} {values.dtype} {kind}"
    if values.ndim == 1:
        caption = f"{values.dtype} vector of {len(values)}"
    if title is not None:
        caption = f"{printable(title)}: {caption}"
    if values.size == 0:
        return Table(caption, [], [], [])
    shape = stack_shape(values.shape)
    places = list(map(ends, shape, edges or shape))
    if any(None in axis for axis in places):
        caption += ", shown in part"
    numberings: list[Callable[[int], str]] = [
        partial(sheet_name, values.shape),
        str if values.ndim > 1 else "".format,
        str,
    ]
    headings, row_names, col_names = (
        [GAP if i is None else given[i] if given else numbering(i) for i in axis]
        for axis, given, numbering in zip(places, names, numberings, strict=True)
    )
    cells = align_columns(excerpt(values, places, fmt, GAP)).tolist()
    sheets = [
        (heading, None if place is None else rows)
        for place, heading, rows in zip(places[0], headings, cells, strict=True)
    ]
    return Table(caption, sheets, row_names, col_names)
