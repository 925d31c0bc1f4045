"""From a Matrix to a checked float64 stack and back, and what is said when that goes wrong."""

from __future__ import annotations

import inspect
import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.precision import Array, doubtful_from, singular_from

if TYPE_CHECKING:
    from fwmatrix import Matrix

MOST_EMPTY = 1 << 23  # rows or matrices; they take no memory, but their factors would


def as_stack(matrix: Matrix, method: str, *, square: bool = False) -> Array:
    """Finite float64 numbers of shape (count, m, n). They may be the Matrix's own."""
    check_matrix(matrix, method)
    if square and matrix.shape[-1] != matrix.shape[-2]:
        advice = {"inv": "; A.pinv() takes any shape", "solve": "; A.lstsq(b) takes any shape"}
        raise LinAlgError(
            f"{method} needs a square matrix, and shape {matrix.shape} is non-square"
            + advice.get(method, "")
        )
    array = finite(np.asarray(matrix, np.float64), "the matrix")
    return array if array.ndim == 3 else array[None]


def check_matrix(matrix: Matrix, method: str) -> None:
    if matrix.ndim < 2:
        raise LinAlgError(
            f"{method} needs a matrix, not a vector of shape {matrix.shape}; v.reshape(-1, 1) is "
            "a column"
        )
    if matrix.size == 0 and max(matrix.shape) > MOST_EMPTY:
        raise LinAlgError(f"shape {matrix.shape} is empty, but too long for {method} to go through")


def finite(array: Array, name: str) -> Array:
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        if array.ndim == 3:
            name = f"matrix {place[0]} of " + ("the stack" if name == "the matrix" else name)
        raise LinAlgError(f"{name} is non-finite: it has {array[tuple(place)]} at {place}")
    return array


def epsilon(matrix: Matrix) -> float:
    return 2.0**-23 if matrix.dtype.itemsize == 4 else 2.0**-52


def subject(matrix: Matrix, index: Any) -> str:
    return f"matrix {index} of the stack" if matrix.ndim == 3 else "the matrix"


def as_result(matrix: Matrix, array: Array, dtype: Any = None) -> Any:
    """A Matrix of `array`, in `matrix`'s dtype unless told; a float if it has no axes."""
    rounded = np.asarray(array, dtype or matrix.dtype, order="C") + 0.0  # which clears -0.0
    return type(matrix).from_numpy(rounded) if rounded.ndim else float(rounded)


def from_stack(matrix: Matrix, stack: Array) -> Any:
    """The result for `matrix`, from one result for each matrix of its stack."""
    return check_range(as_result(matrix, stack if matrix.ndim == 3 else stack[0]))


def check_range(result: Any) -> Any:
    if not np.isfinite(np.asarray(result)).all():
        warn("the result overflows its dtype")
    return result


def warn_if_doubtful(matrix: Matrix, conditions: Array) -> None:
    """Warns once, of the worst matrix of the stack."""
    eps, worst = epsilon(matrix), conditions.max(initial=1)
    if worst < doubtful_from(eps):
        return
    name = subject(matrix, conditions.argmax())
    if worst >= singular_from(eps):
        warn(f"{name} is singular to {matrix.dtype} precision: the result may be rounding error")
        return
    digits = int(-math.log10(worst * eps))
    warn(
        f"{name} is ill-conditioned (condition number {worst:.1e} after scaling): only about "
        f"{digits} digit{'s' * (digits != 1)} of the result can be trusted"
    )


def warn(message: str) -> None:
    """A RuntimeWarning at the user's line. NumPy's frames are those of `errstate`."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith((f"{__package__}.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
