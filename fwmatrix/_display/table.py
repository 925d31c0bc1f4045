"""A Matrix as headed rows and columns of text, for the terminal and for HTML."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fwmatrix._display.cells import align_columns
from fwmatrix._display.excerpt import GAP, as_stack, ends, excerpt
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
    """All of `values`, or as many at both ends of each of three axes as `edges` says."""
    kind = {1: "vector", 2: "matrix", 3: "stack"}[values.ndim]
    caption = f"{' x '.join(map(str, values.shape))} {values.dtype} {kind}"
    if values.ndim == 1:
        caption = f"{values.dtype} vector of {len(values)}"
    if title is not None:
        caption = f"{printable(title)}: {caption}"
    if values.size == 0:
        return Table(caption, [], [], [])
    stack = as_stack(values)
    places = list(map(ends, stack.shape, edges or stack.shape))
    if any(None in axis for axis in places):
        caption += ", shown in part"
    numberings = ["[{}]" if values.ndim == 3 else "", "{}" if values.ndim > 1 else "", "{}"]
    headings, row_names, col_names = (
        [GAP if i is None else given[i] if given else numbering.format(i) for i in axis]
        for axis, given, numbering in zip(places, names, numberings, strict=True)
    )
    cells = align_columns(excerpt(stack, places, fmt, GAP)).tolist()
    sheets = [
        (heading, None if place is None else rows)
        for place, heading, rows in zip(places[0], headings, cells, strict=True)
    ]
    return Table(caption, sheets, row_names, col_names)
