"""Rows of examples: listing, splitting and batching them."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from fwmatrix import Generator

from .layers.module import Seed
from .text.inputs import as_rows

Rows = tuple[list[Any], list[Any]]

# Rows are sorted by length among this many batches' worth of them.
POOL_BATCHES = 8


def plain_rows(rows: Iterable[Any], name: str) -> list[Any]:
    """The rows by position, with arrays and NumPy's scalars turned into lists and numbers."""
    if type(rows) is not list:
        rows = as_rows(rows.tolist() if hasattr(rows, "tolist") else rows, name=name)
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def paired_rows(x: Iterable[Any], y: Iterable[Any], names: tuple[str, str] = ("x", "y")) -> Rows:
    inputs, targets = plain_rows(x, names[0]), plain_rows(y, names[1])
    if len(inputs) != len(targets):
        raise ValueError(f"{names[0]} has {len(inputs)} rows, but {names[1]} has {len(targets)}")
    if not inputs:
        raise ValueError(f"{names[0]} has no rows")
    return inputs, targets


def stratified_split(
    x: Iterable[Any], y: Iterable[Any], fraction: float, *, seed: Seed = None
) -> tuple[Rows, Rows]:
    """Hold out `fraction` of each class at random: ((x, y) to train on, (x, y) held out).

    A class of two rows or more is on both sides. One of a single row is trained on.
    """
    inputs, targets = paired_rows(x, y)
    order = Generator(seed).permutation(len(inputs))
    classes = defaultdict(list)
    for row in order:
        classes[repr(targets[row])].append(row)
    # Where no class has two rows, there is nothing to balance.
    groups = list(classes.values()) if len(classes) < len(order) else [order]
    return _split(inputs, targets, groups, fraction)


def random_split(
    x: Iterable[Any], y: Iterable[Any], fraction: float, *, seed: Seed = None
) -> tuple[Rows, Rows]:
    inputs, targets = paired_rows(x, y)
    return _split(inputs, targets, [Generator(seed).permutation(len(inputs))], fraction)


def _split(
    x: list[Any], y: list[Any], groups: list[list[int]], fraction: float
) -> tuple[Rows, Rows]:
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, not {fraction}")
    held = set()
    for rows in groups:
        held.update(rows[: min(max(round(fraction * len(rows)), 1), len(rows) - 1)])
    if not held:
        raise ValueError("one row cannot be split")
    return pick(x, y, [row for row in range(len(x)) if row not in held]), pick(x, y, sorted(held))


def pick(x: list[Any], y: list[Any], rows: Sequence[int]) -> Rows:
    return [x[row] for row in rows], [y[row] for row in rows]


class Batching:
    """Cuts rows into batches of `size` rows, or if `tokens` is given, of about that many ids."""

    def __init__(self, x: list[Any], y: list[Any], size: int, tokens: int | None = None) -> None:
        self._size, self._rows = size, len(x)
        self._lengths = None if tokens is None else list(map(_token_count, x, y))
        total = sum(self._lengths or [])
        self.count = math.ceil(len(x) / size if tokens is None else total / tokens)

    def epoch(self, shuffler: Generator | None = None) -> list[Sequence[int]]:
        """The rows of each batch. There are `count` batches, or fewer if some rows are huge."""
        order = list(range(self._rows)) if shuffler is None else shuffler.permutation(self._rows)
        lengths = self._lengths
        if lengths is None:
            return [order[start : start + self._size] for start in range(0, self._rows, self._size)]
        pool = math.ceil(POOL_BATCHES * self._rows / self.count)
        for start in range(0, self._rows if shuffler else 0, pool):
            order[start : start + pool] = sorted(
                order[start : start + pool], key=lengths.__getitem__
            )
        ends = list(accumulate(lengths[row] for row in order))
        cuts = {bisect_right(ends, ends[-1] * i // self.count) for i in range(self.count + 1)}
        found = [order[start:stop] for start, stop in pairwise(sorted(cuts))]
        return [found[i] for i in shuffler.permutation(len(found))] if shuffler else [*found]


def _token_count(x: Any, y: Any) -> int:
    return max(len(x) + (len(y) if hasattr(y, "__len__") else 0), 1)
