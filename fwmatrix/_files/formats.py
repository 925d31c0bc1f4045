"""Matrix.save and Matrix.load, which choose a format by the file's extension.

Importing this adds them to the class. The readers are slow to import, so that waits until a call.
"""

import os
import warnings
from collections.abc import Iterable
from types import SimpleNamespace
from typing import IO, Any, cast

import numpy as np
from numpy.typing import DTypeLike

from fwmatrix._files.atomic import replacing
from fwmatrix._matrix.matrix import Matrix, add_methods


def save(self: Matrix, path: str | os.PathLike[str]) -> None:
    """Write a .npy, .csv, .tsv or .txt file, from which `Matrix.load` gives an equal Matrix.

    Only .npy records the dtype. In text, a vector, a stack or an empty Matrix has a comment line
    with its shape. If saving fails, a file that was at `path` stays whole.
    """
    from fwmatrix._tables.numbers import DELIMITERS, write_text

    extension = os.path.splitext(path)[1].lower()
    if extension != ".npy" and extension not in DELIMITERS:
        raise ValueError(f"{os.fspath(path)}: the name must end in .npy, .csv, .tsv or .txt")
    with replacing(path) as draft, draft.open("wb") as file:
        if extension == ".npy":
            # Given a real file, NumPy writes it through C, and loses the cause of a failure.
            np.save(SimpleNamespace(write=file.write), np.asarray(self))
        else:
            write_text(file, np.asarray(self), DELIMITERS[extension])


def load(
    path: str | os.PathLike[str] | IO[Any],
    *,
    dtype: DTypeLike | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    skiprows: int | None = None,
    skipfooter: int | None = None,
    usecols: int | Iterable[int] | None = None,
    fill_value: float | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    longest_line: int | None = None,
) -> Matrix:
    """Read a path or an open file: .npy, a table as text, JSON, a workbook or Matrix Market.

    It may be compressed, as .gz, .bz2 or .xz. The layout of a table is found from its content,
    and a warning lists the lines that were skipped. Where it can be read in two ways, a ValueError
    names the line and one of these:

    dtype       "float32" or "float64"; the default is float64, or float32 for such a .npy file
    delimiter   the character between cells; " " is any run of spaces and tabs
    decimal     "." or ","
    thousands   the character between groups of three digits
    skiprows    how many lines come before the numbers; 0 says that there is no header
    skipfooter  how many lines come after them
    usecols     the columns to read, counted from 0
    fill_value  the number for a cell that is empty or holds a mark such as NA
    encoding    the default is UTF-8, with or without a byte-order mark
    sheet       a workbook's, by name or number from 0; the default is the one visible with data
    longest_line  in bytes; the default is 50 million
    """
    from fwmatrix._files.npy import read_npy
    from fwmatrix._tables import limits, source, streams
    from fwmatrix._tables.notation import Options
    from fwmatrix._tables.numbers import read_numbers

    extension, skipped = streams.extension_of(path), ""
    options = Options(
        delimiter, decimal, thousands, skiprows, skipfooter, usecols, fill_value, encoding
    )
    with streams.opened(path, limits.NUMBERS_ALLOWANCE) as stream:
        if extension == ".npy" and sheet is None:
            options.refuse_all(".npy files")
            values = read_npy(cast(IO[bytes], stream))
        else:
            content = source.read_source(stream, extension, encoding, sheet, longest_line)
            values, skipped = read_numbers(content, options, extension)
        matrix = Matrix(values, dtype)
        if matrix.dtype.itemsize < values.itemsize:
            lost = values[np.isinf(matrix) & np.isfinite(values)]
            if lost.size:
                raise ValueError(f"{lost[0]!s} is too large for {matrix.dtype}")
    if skipped:
        warnings.warn(f"{streams.name_of(path)}: skipped {skipped}", stacklevel=2)
    return matrix


add_methods(save, staticmethod(load))
