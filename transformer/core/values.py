"""Plain data to and from a form that JSON can hold without changing a type."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fwmatrix import Generator, Matrix, to_numpy

from .classes import is_public, public_class

_CONTAINERS = {"tuple": tuple, "set": set, "dict": dict}
# By the name of a NumPy type or dtype, or of Python's float.
_DTYPES = dict.fromkeys(["float32", "Float32DType"], "float32")
_DTYPES |= dict.fromkeys(["float64", "Float64DType", "float"], "float64")


class NotPlainError(TypeError):
    pass


def encode(value: Any, tensors: dict[str, Matrix] | None = None) -> Any:
    """A copy for JSON. Of what is not plain data, it keeps only a name: {"opaque": name}.

    Matrices and arrays count as plain data if there are `tensors` to add their floats to.
    """
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [encode(item, tensors) for item in value]
    if kind in _CONTAINERS.values():
        items = map(list, value.items()) if kind is dict else value
        return {kind.__name__: encode(list(items), tensors)}
    if kind is Generator:
        return {"generator": list(value.state)}
    if dataclasses.is_dataclass(kind) and is_public(kind):  # a schedule
        return {"class": kind.__name__, "keywords": encode(vars(value))}
    if kind is Matrix and tensors is not None:
        tensors[key := f"state/{len(tensors)}"] = value
        return {"matrix": key}
    if (
        hasattr(value, "__array_interface__")
        and not callable(value)
        and value.dtype.kind in "biufU"
    ):
        if value.ndim == 0:  # NumPy's scalars
            return encode(value.item()) if value.itemsize <= 8 else encode(str(value))
        if tensors is not None:
            flat = value.reshape(-1)
            items = encode(Matrix(flat), tensors) if flat.dtype.kind == "f" else flat.tolist()
            return {"array": items, "dtype": flat.dtype.str, "shape": value.shape}
    name = str(getattr(value, "__name__", kind.__name__))
    return _DTYPES.get(name, {"opaque": name})


def is_plain(data: Any, tensors: Mapping[str, Matrix] | None = None) -> bool:
    """Whether `encode` kept all of the value."""
    try:
        decode(data, tensors)
    except NotPlainError:
        return False
    return True


def decode(data: Any, tensors: Mapping[str, Matrix] | None = None) -> Any:
    """The value again; a NotPlainError if some of it was not plain data."""
    match data:
        case list():
            return [decode(item, tensors) for item in data]
        case {"opaque": name}:
            raise NotPlainError(f"{name} is not plain data")
        case {"generator": state}:
            generator = Generator(0)
            generator.state = state
            return generator
        case {"class": name, "keywords": keywords} if dataclasses.is_dataclass(public_class(name)):
            return public_class(name)(**decode(keywords))  # type: ignore[misc]
        case {"matrix": key}:
            return (tensors or {})[key]
        case {"array": items, "dtype": dtype, "shape": shape}:
            return to_numpy(decode(items, tensors), dtype).reshape(shape)
        case dict():
            ((kind, items),) = data.items()
            return _CONTAINERS[kind](decode(items, tensors))
    return data
