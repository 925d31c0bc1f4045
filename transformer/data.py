"""Rows of examples: listing, splitting and batching them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fwmatrix import Generator

from .layers.module import Seed
from .text.inputs import as_rows


def plain_rows(rows: Iterable[Any], name: str) -> list[Any]:
    """The rows by position, with arrays and NumPy's scalars turned into lists and numbers."""
    if type(rows) is not list:
        rows = as_rows(rows.tolist() if hasattr(rows, "tolist") else rows, name=name)
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def paired_rows(
    x: Iterable[Any], y: Iterable[Any], names: tuple[str, str] = ("x", "y")
) -> tuple[list[Any], list[Any]]:
    inputs, targets = plain_rows(x, names[0]), plain_rows(y, names[1])
    if len(inputs) != len(targets):
        raise ValueError(f"{names[0]} has {len(inputs)} rows, but {names[1]} has {len(targets)}")
    if not inputs:
        raise ValueError(f"{names[0]} has no rows")
    return inputs, targets


def stratified_split(
    x: Iterable[Any], y: Iterable[Any], fraction: float, *, seed: Seed = None
) -> tuple[tuple[list[Any], list[Any]], tuple[list[Any], list[Any]]]:
    """Hold out `fraction` of each class at random: ((x, y) to train on, (x, y) held out).

    A class of two rows or more is on both sides. One of a single row is trained on.
    """
    inputs, targets = paired_rows(x, y)
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, not {fraction}")
    order = Generator(seed).permutation(len(inputs))
    classes = defaultdict(list)
    for row in order:
        classes[repr(targets[row])].append(row)
    held = set()
    # Where no class has two rows, there is nothing to balance.
    for rows in classes.values() if len(classes) < len(order) else [order]:
        held.update(rows[: min(max(round(fraction * len(rows)), 1), len(rows) - 1)])
    if not held:
        raise ValueError("one row cannot be split")
    kept = [row for row in range(len(order)) if row not in held]
    return _pick(inputs, targets, kept), _pick(inputs, targets, sorted(held))


def batches(
    x: list[Any], y: list[Any], size: int, order: list[int] | None = None
) -> Iterator[tuple[list[Any], list[Any]]]:
    rows = range(len(x)) if order is None else order
    for start in range(0, len(x), size):
        yield _pick(x, y, rows[start : start + size])


def _pick(x: list[Any], y: list[Any], rows: Iterable[int]) -> tuple[list[Any], list[Any]]:
    return [x[row] for row in rows], [y[row] for row in rows]
