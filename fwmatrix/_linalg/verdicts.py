"""What a condition number means for data of a given precision, and what the user is told."""

import inspect
import math
import warnings
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from fwmatrix._matrix.matrix import Matrix

Array: TypeAlias = NDArray[Any]

EPS32, EPS64 = 2.0**-23, 2.0**-52


class Merged(NamedTuple):
    """What messages must know of the leading axes that `as_one_stack` has merged."""

    leading: tuple[int, ...]
    axes: list[int]  # how many of them A has, and b


MERGED: ContextVar[Merged | None] = ContextVar("merged", default=None)


def doubtful_from(eps: float) -> float:
    """The condition number that leaves a third of the digits."""
    return float(eps ** (-2 / 3))


def singular_from(eps: float) -> float:
    """The condition number at which errors of 16 eps, a short computation's, leave no digit."""
    return 1 / (16 * eps)


def check_cutoff(value: float, name: str) -> float:
    if not value >= 0:
        raise ValueError(f"{name} must be 0 or more, not {value}")
    return value


def place_in(stack: Matrix, index: Any, is_b: bool = False) -> list[int]:
    """The indices by which the user would take the matrix that is counted as `index`."""
    merged = MERGED.get() if stack.ndim == 3 else None
    leading, axes = (merged.leading, merged.axes[is_b]) if merged else (stack.shape[:-2], 0)
    return [int(i) for i in np.unravel_index(index, leading)[-axes:]] if leading else []


def subject(matrix: Matrix, index: Any, is_b: bool = False) -> str:
    place = place_in(matrix, index, is_b)
    if not place:
        return "b" if is_b else "the matrix"
    return f"matrix {place if len(place) > 1 else place[0]} of {'b' if is_b else 'the stack'}"


def check_regular(matrix: Matrix, conditions: Array, consequence: str) -> None:
    singular = conditions >= singular_from(float(np.finfo(matrix.dtype).eps))
    if singular.any():
        raise LinAlgError(
            f"{subject(matrix, singular.argmax())} is singular to {matrix.dtype} precision, so "
            + consequence
        )
    warn_if_doubtful(matrix, conditions)


def warn_if_doubtful(matrix: Matrix, conditions: Any) -> None:
    """Warns once, of the worst matrix of the stack."""
    eps, worst = float(np.finfo(matrix.dtype).eps), max(conditions, default=1)
    if worst < doubtful_from(eps):
        return
    digits = int(-math.log10(worst * eps))
    warn(
        f"{subject(matrix, np.argmax(conditions))} is ill-conditioned (condition number "
        f"{worst:.1e} after scaling): only about {digits} digit{'s' * (digits != 1)} of the result "
        "can be trusted"
    )


def warn(message: str) -> None:
    """A RuntimeWarning at the user's line. NumPy's frames are those of `errstate`."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith((f"{__package__}.", "numpy.")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
