"""Choosing the part of a large Matrix to show, without reading the rest."""

import math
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


def stack_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The numbers of matrices, rows and columns. A vector is one row."""
    return math.prod(shape[:-2]), *(1, *shape)[-2:]


def sheet_name(shape: tuple[int, ...], number: int) -> str:
    """The index of a stack's matrix, such as "[1, 0]". A matrix that is alone has none."""
    return str([int(i) for i in np.unravel_index(number, shape[:-2])]) if shape[:-2] else ""


def ends(length: int, edge: int) -> Places:
    """The first and last `edge` indices, or all if that would leave out just one."""
    if length <= 2 * edge + 1:
        return range(length)
    return [*range(edge), None, *range(length - edge, length)]


def excerpt(
    values: NDArray[Any], places: Sequence[Places], fmt: str, filler: str = ""
) -> NDArray[Any]:
    """The texts of the elements at `places`, which are along its own axes or its `stack_shape`.

    A column of GAP stands for the columns left out, and `filler` for the rows and matrices.
    """
    shape = values.shape if len(places) == values.ndim else stack_shape(values.shape)
    kept = np.ix_(*([i for i in axis if i is not None] for axis in places))
    texts = spell(values.flat[np.ravel_multi_index(kept, shape)], fmt)
    for number, axis in enumerate(places):
        if None in axis:
            gap = GAP if number == len(places) - 1 else filler
            texts = np.insert(texts, axis.index(None), gap, axis=number)
    return texts
