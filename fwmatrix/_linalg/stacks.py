"""Stacks with several leading axes, for code that knows only one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.verdicts import MERGED, Merged
from fwmatrix._matrix.matrix import Matrix


def as_one_stack(method: Callable[..., Any], *operands: Matrix, **options: Any) -> Any:
    """Calls the method of A, or of A and b, with their leading axes broadcast and merged."""
    shapes = [m.shape for m in operands]
    try:
        leading = np.broadcast_shapes(*(shape[:-2] for shape in shapes))
    except ValueError:
        raise LinAlgError(
            f"stacks of shapes {shapes[0]} and {shapes[1]} differ in length"
        ) from None
    token = MERGED.set(Merged(leading, [len(shape) - 2 for shape in shapes]))
    try:
        return _restored(method(*(_merged(m, leading) for m in operands), **options), leading)
    finally:
        MERGED.reset(token)


def _merged(m: Matrix, leading: tuple[int, ...]) -> Matrix:
    if m.ndim < 3:
        return m
    if math.prod(m.shape[:-2]) not in (1, math.prod(leading)):
        m = m.hadamard(Matrix.ones((*leading, 1, 1), dtype=m.dtype))
    return m.reshape(math.prod(m.shape[:-2]), *m.shape[-2:])


def _restored(result: Any, leading: tuple[int, ...]) -> Any:
    if isinstance(result, tuple):
        return tuple.__new__(type(result), [_restored(part, leading) for part in result])
    return result.reshape(leading + result.shape[1:])
