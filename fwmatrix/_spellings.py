"""NumPy's names for what takes a few of Matrix's own operations. Importing adds the methods."""

import numbers
import operator
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import SupportsIndex

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fwmatrix._matrix.convert import OnTheTypeAlone
from fwmatrix._matrix.matrix import Matrix, add_methods, asmatrix, concatenate, stack
from fwmatrix.typing import MatrixLike


def split(self: Matrix, sections: SupportsIndex | Sequence[int], axis: int = 0) -> list[Matrix]:
    """Views of that many equal parts along `axis`, or of the parts between those indices."""
    axis = normalize_axis_index(axis, self.ndim)
    length = self.shape[axis]
    if isinstance(sections, Iterable):
        cuts = [0, *map(operator.index, sections), length]
    else:
        parts = operator.index(sections)
        if not 0 < parts <= max(length, 1) or length % parts:
            raise ValueError(f"an axis of length {length} has no {parts} equal parts")
        cuts = [length // parts * part for part in range(parts + 1)]
    return [self[(slice(None),) * axis + (slice(*ends),)] for ends in pairwise(cuts)]


def dot(self: Matrix, other: MatrixLike | float) -> Matrix | float:
    """`A @ B`, or for a number, A times it."""
    if _is_number(other):
        return self.hadamard(other)
    factor = other if isinstance(other, np.ndarray) else asmatrix(other)  # it may be complex
    if self.ndim > 1 and factor.ndim > 2:
        raise ValueError("for a stack, NumPy's dot is not the product of each matrix; use A @ B")
    return self @ factor


def ravel(self: Matrix) -> Matrix:
    """The elements as a vector: a view if possible."""
    return self.reshape(self.size)


def flatten(self: Matrix) -> Matrix:
    """The elements as a new vector."""
    return self.copy().reshape(self.size)


def squeeze(self: Matrix, axis: int | tuple[int, ...] | None = None) -> Matrix | float:
    """A view without those axes of length 1, or without any; a number, if no axis is left."""
    single = [place for place, length in enumerate(self.shape) if length == 1]
    axes = single if axis is None else normalize_axis_tuple(axis, self.ndim)
    if not set(axes) <= set(single):
        raise ValueError(f"axis {axis} of shape {self.shape} does not have length 1")
    return self[tuple(0 if place in axes else slice(None) for place in range(self.ndim))]


def item(self: Matrix) -> float:
    """Its only element."""
    if self.size != 1:
        raise ValueError(f"a Matrix of shape {self.shape} is not one number")
    number: float = self[(0,) * self.ndim]
    return number


def absolute(self: Matrix) -> Matrix:
    """The size of each element."""
    return abs(self)


def rounded(self: Matrix, ndigits: int | None = None) -> Matrix:
    return self.round(ndigits or 0)


def hstack(matrices: Iterable[MatrixLike | float]) -> Matrix:
    """Join vectors and numbers end to end, or matrices side by side, along their second axis."""
    parts = [_at_least(part, 1) for part in matrices]
    return concatenate(parts, int(bool(parts) and parts[0].ndim > 1))


def vstack(matrices: Iterable[MatrixLike | float]) -> Matrix:
    """Join matrices one under another, along their first axis. A vector is a row."""
    return concatenate([_at_least(part, 2) for part in matrices])


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0


def _at_least(part: MatrixLike | float, ndim: int) -> Matrix:
    matrix = stack([part]) if _is_number(part) else asmatrix(part)
    return matrix[None] if matrix.ndim < ndim else matrix


add_methods(split, dot, ravel, flatten, squeeze, item, abs=absolute, __round__=rounded)
add_methods(__array_ufunc__=OnTheTypeAlone(vars(Matrix)["__array_ufunc__"]))
