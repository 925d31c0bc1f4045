"""Between the user's data and NumPy arrays of real numbers."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


class OnTheTypeAlone:
    """For `__array_ufunc__`: the method on the type, and None on an instance.

    NumPy's ufuncs look on the type. A masked array's operators look on the instance, and work
    element by element unless they find None there.
    """

    def __init__(self, method: Callable[..., object]) -> None:
        self.method = method

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., object] | None:
        return self.method if instance is None else None


def real_array(data: Any) -> NDArray[Any]:
    """`data` as an array of booleans, integers or floats, without a copy if it is one."""
    if isinstance(data, np.ndarray) and hasattr(data, "mask") and np.any(data.mask):
        raise ValueError("the array has masked elements; fill them first, as with .filled(0)")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(_find_ragged(data) or str(error)) from None
    if array.ndim > 6:
        raise ValueError(f"a Matrix has one to six axes; the data has shape {array.shape}")
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "c":
        raise TypeError("a Matrix holds real numbers, and the data is complex")
    if array.dtype.kind in "mM":
        raise TypeError(f"a Matrix holds real numbers, not {array.dtype}")
    # As objects again, since NumPy turns the numbers beside a string into strings.
    objects = np.asarray(data, dtype=object)
    refused = {kind for kind in set(map(type, objects.flat)) if not _is_real(kind)}
    if not refused:
        return objects.astype(np.float64)
    place, item = next(entry for entry in np.ndenumerate(objects) if type(entry[1]) in refused)
    if hasattr(item, "toarray"):
        raise TypeError(f"a Matrix is dense; convert the {type(item).__name__} with .toarray()")
    where = f" at {list(place)}" if place else ""
    raise TypeError(
        _find_ragged(objects.tolist())
        or f"a Matrix holds real numbers, not the {type(item).__name__} {item!r:.60}{where}"
    )


def parse_rows(text: str) -> list[list[float]]:
    """The matrix in "1 2; 3 4", "[1, 2; 3, 4]", or the same with a line for each row."""
    body = text.strip()
    body = body[1:-1] if body.startswith("[") and body.endswith("]") else body
    lines = [line for line in body.replace(";", "\n").splitlines() if line.strip()]
    separator = "," if "," in body else None
    try:
        if lines:
            return [[float(cell) for cell in line.split(separator)] for line in lines]
    except ValueError:
        pass
    raise ValueError(
        f'{text!r:.60} is not rows of numbers, such as "1 2; 3 4" or "1, 2; 3, 4". To read a file, '
        "use Matrix.load"
    )


def to_dlpack(array: NDArray[Any], **options: Any) -> Any:
    """A DLPack capsule that is safe in any consumer's hands."""
    # PyTorch aborts on a negative stride, and writes to memory that is marked read-only.
    if min(array.strides) < 0 or not array.flags.writeable:
        if options["copy"] is False:
            fault = "reversed" if array.flags.writeable else "read-only"
            raise BufferError(f"a {fault} Matrix goes through DLPack only as a copy")
        array = array.copy()
    # NumPy 2.0 knows only `stream`.
    return array.__dlpack__(**{name: value for name, value in options.items() if value is not None})


def with_arrays(value: Any, matrix_type: type | tuple[type, ...]) -> Any:
    """`value`, an argument of a NumPy function, with an ndarray in place of each Matrix in it."""
    if isinstance(value, matrix_type):
        return np.asarray(value)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | range | memoryview):
        items = [with_arrays(item, matrix_type) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _is_real(kind: type) -> bool:
    # A Decimal is a Number and no more. NumPy counts a timedelta among its integers.
    if kind is np.timedelta64:
        return False
    if issubclass(kind, numbers.Complex):
        return issubclass(kind, numbers.Real)
    return issubclass(kind, numbers.Number | np.bool_)


def _find_ragged(data: Any) -> str | None:
    """Describes the first two rows, at the same depth, that differ in length."""
    level = [("", data)]
    for _ in range(7):
        first_place, first_length = level[0][0], _length(level[0][1])
        for place, row in level:
            if _length(row) != first_length:
                return (
                    f"the data is ragged: row {first_place} {_describe(first_length)}, "
                    f"but row {place} {_describe(_length(row))}"
                )
        if not first_length:
            break
        level = [(f"{place}[{i}]", item) for place, row in level for i, item in enumerate(row)]
    return None


def _length(row: Any) -> int | None:
    is_row = isinstance(row, Sequence) and not isinstance(row, str | bytes)
    return len(row) if is_row or getattr(row, "ndim", 0) > 0 else None


def _describe(length: int | None) -> str:
    return "is a single value" if length is None else f"has length {length}"
