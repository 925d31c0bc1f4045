"""Plain data to and from the form that JSON can hold without changing a type."""

from typing import Any

from fwmatrix import Generator


def encode(value: Any) -> Any:
    """A copy for JSON. Of what is not plain data, it keeps only a name: {"opaque": name}."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"tuple": encode(list(value))}
    if type(value) is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, Generator):  # as a seed, which only chose the starting weights
        return None
    if getattr(value, "ndim", None) == 0 and hasattr(value, "item"):  # NumPy's scalars
        item = value.item()
        if type(item) in (str, int, float, bool):
            return item
    name = str(getattr(value, "__name__", type(value).__name__))
    return _DTYPES.get(name, {"opaque": name})


def decode(data: Any) -> Any:
    """The value again; a TypeError if some of it was not plain data."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "opaque" in data:
        raise TypeError(f"{data['opaque']} is not plain data")
    return tuple(decode(data["tuple"])) if "tuple" in data else dict(decode(data["dict"]))


# By the name of a NumPy type or dtype, or of Python's float.
_DTYPES = {
    "float32": "float32",
    "Float32DType": "float32",
    "float64": "float64",
    "Float64DType": "float64",
    "float": "float64",
}
