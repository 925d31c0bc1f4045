"""Reading NumPy's .npy format without trusting the file."""

import io
import math
import os
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

_HEADER_BYTES = 16384  # NumPy itself refuses a header of more than 10,000


def read_npy(path: str | os.PathLike[str]) -> NDArray[Any]:
    """The file's array. Nothing is allocated until the header agrees with the file's size."""
    with open(path, "rb") as file:
        start = io.BytesIO(file.read(_HEADER_BYTES))
        shape, fortran_order, dtype = _read_header(start)
        if dtype.hasobject:
            raise ValueError("it holds pickled Python objects, which are never loaded")
        if dtype.kind not in "biuf" or not 1 <= len(shape) <= 3 or min(shape) < 0:
            raise ValueError(
                f"it holds {dtype} of shape {shape}; a Matrix has real numbers on one to three axes"
            )
        needed = math.prod(shape) * dtype.itemsize
        present = os.fstat(file.fileno()).st_size - start.tell()
        if present != needed:
            fault = "is cut off" if present < needed else "holds more than one array, or is damaged"
            raise ValueError(
                f"it {fault}: {dtype} of shape {shape} takes {needed} bytes, and it has {present}"
            )
        file.seek(start.tell())
        return np.fromfile(file, dtype).reshape(shape, order="F" if fortran_order else "C")


def _read_header(start: io.BytesIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    if not start.getvalue():
        raise ValueError("the file is empty")
    if start.getvalue().startswith((b"\x80", b"PK")):
        raise ValueError("it is a pickle or a zip archive, which is never loaded")
    try:
        major, _ = npy.read_magic(start)
        return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(start)
    except (ValueError, TypeError, IndexError, SyntaxError, TokenError, RecursionError):
        raise ValueError("it is not a .npy file, or its header is cut off or damaged") from None
