"""Choosing the part of a large Matrix to show, without reading the rest."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fwmatrix._display.cells import spell

Places: TypeAlias = Sequence[int | None]  # indices along one axis; None stands for those left out

GAP = "..."
MOST_ELEMENTS = 400
MOST_ROWS = 100
MOST_WRITTEN = 10_000_000  # where nothing is left out; their texts take over a gigabyte


def is_small(values: NDArray[Any]) -> bool:
    """Whether to show all of it unasked."""
    return values.size <= min(MOST_ELEMENTS, MOST_ROWS * values.shape[-1])


def check_size(values: NDArray[Any], most: int, method: str) -> None:
    if values.size > most:
        raise ValueError(
            f"{method} takes at most {most:,} elements, and shape {values.shape} has "
            f"{values.size:,}; take a slice first"
        )


def as_stack(values: NDArray[Any]) -> NDArray[Any]:
    """A view with three axes. A vector is one row."""
    return values[(None,) * (3 - values.ndim)]


def ends(length: int, edge: int) -> Places:
    """The first and last `edge` indices, or all if that would leave out just one."""
    if length <= 2 * edge + 1:
        return range(length)
    return [*range(edge), None, *range(length - edge, length)]


def excerpt(
    values: NDArray[Any], places: Sequence[Places], fmt: str, filler: str = ""
) -> NDArray[Any]:
    """The texts of the elements at `places`.

    A column of GAP stands for the columns left out, and `filler` for the rows and matrices.
    """
    texts = spell(values[np.ix_(*([i for i in axis if i is not None] for axis in places))], fmt)
    for number, axis in enumerate(places):
        if None in axis:
            gap = GAP if number == values.ndim - 1 else filler
            texts = np.insert(texts, axis.index(None), gap, axis=number)
    return texts
