"""Checks on arguments that many classes take."""

import inspect
import reprlib
import warnings
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import TypeVar

from fwmatrix import nn

from .parameter import check_allowance

Item = TypeVar("Item")
WARNS = ContextVar("warns", default=True)  # unlike a filter of warnings, it concerns one thread
_LIMITS = {"num_layers": 10_000, "beam_size": 10_000, "num_labels": 1_000_000}


def warn(message: str) -> None:
    """A UserWarning that points at the user's line, however deep it is raised."""
    if not WARNS.get():
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("transformer."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def given(**options: Item | None) -> dict[str, Item]:
    """Those that are not None, so that a user's part need not take a keyword that is not in use."""
    return {name: value for name, value in options.items() if value is not None}


def check_sizes(**sizes: int | None) -> None:
    """Each must be a positive integer. Pass those that may be None through `given`."""
    for name, size in sizes.items():
        if size is None or isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"{name} must be an integer, not {size!r}")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}")
        if size > _LIMITS.get(name, size):
            raise ValueError(f"{name} must be at most {_LIMITS[name]:,}, not {size:,}")
        if name != "max_seq_len":  # which needs no weights where positions are sinusoids
            check_allowance(size)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_precision(precision: str | None, dtype: object = "float32") -> None:
    if precision is not None:
        check_choice("precision", precision, nn.PRECISIONS if dtype == "float32" else [str(dtype)])


def as_rows(rows: Iterable[Item], *, name: str) -> list[Item]:
    """List `rows` by position, refusing what iterates over something other than its rows."""
    if isinstance(rows, (str, bytes)):
        raise TypeError(
            f"{name} must be a list, not a single string; for one, pass [{reprlib.repr(rows)}]"
        )
    # A DataFrame yields its column names and a mapping its keys.
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):
        raise TypeError(f"{name} must be a list or one column, not a whole {type(rows).__name__}")
    try:
        iterator = iter(rows)
    except TypeError:
        raise TypeError(f"{name} must be a list, not {type(rows).__name__}") from None
    return list(iterator)
