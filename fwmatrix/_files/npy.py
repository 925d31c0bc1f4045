"""Reading NumPy's .npy format without trusting the file."""

import io
import math
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

_HEADER_BYTES = 16384  # NumPy itself refuses a header of more than 10,000


def read_npy(file: IO[bytes]) -> NDArray[Any]:
    """The file's array. No more is allocated than the file holds, whatever its header claims."""
    start = io.BytesIO(file.read(_HEADER_BYTES))
    shape, fortran_order, dtype = _read_header(start)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    if dtype.kind not in "biuf" or not 1 <= len(shape) <= 6 or min(shape) < 0:
        raise ValueError(
            f"it holds {dtype} of shape {shape}; a Matrix has real numbers on one to six axes"
        )
    needed, data = math.prod(shape) * dtype.itemsize, bytearray(start.read())
    while len(data) <= needed and (chunk := file.read(1 << 24)):
        data += chunk
    if len(data) != needed:
        fault = "is cut off" if len(data) < needed else "holds more than one array, or is damaged"
        raise ValueError(f"it {fault}: {dtype} of shape {shape} takes {needed} bytes")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")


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
