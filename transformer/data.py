"""Rows of examples: listing, splitting and batching them."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Protocol

from fwmatrix import Generator, Matrix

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


class Batches(Protocol):
    """What the training loop draws from."""

    count: int  # in an epoch, at most
    settings: dict[str, Any]

    def contents(self) -> Iterable[Any]:
        """All the data, in parts."""

    def epoch(self, shuffler: Generator | None = None) -> Iterable[Rows]: ...


class RowBatches:
    """Batches of `size` rows, or if `tokens` is given, of rows that hold about that many ids."""

    def __init__(self, x: list[Any], y: list[Any], size: int, tokens: int | None = None) -> None:
        self._x, self._y, self._size = x, y, size
        self.settings = {"batch_size": str(size), "batch_tokens": str(tokens)}
        self._lengths = None if tokens is None else list(map(_token_count, x, y))
        self.count = math.ceil(
            len(x) / size if tokens is None else sum(self._lengths or []) / tokens
        )

    def contents(self) -> Iterable[Any]:
        return zip(self._x, self._y, strict=True)

    def epoch(self, shuffler: Generator | None = None) -> Iterator[Rows]:
        rows, lengths = len(self._x), self._lengths
        order = list(range(rows)) if shuffler is None else shuffler.permutation(rows)
        if lengths is None:
            batches = [order[start : start + self._size] for start in range(0, rows, self._size)]
        elif shuffler is None:
            batches = cut_evenly(order, lengths, self.count)
        else:
            pool = math.ceil(POOL_BATCHES * rows / self.count)
            pools = (order[start : start + pool] for start in range(0, rows, pool))
            order = [row for part in pools for row in sorted(part, key=lengths.__getitem__)]
            batches = cut_evenly(order, lengths, self.count)
            batches = [batches[i] for i in shuffler.permutation(len(batches))]
        return (pick(self._x, self._y, batch) for batch in batches)


class WindowBatches:
    """Batches of windows on one long sequence, each with the ids that follow its own.

    With a shuffler they start at random places; without, they cover the sequence once.
    """

    def __init__(self, ids: Sequence[int], width: int, size: int) -> None:
        self._ids, self._width, self._size = ids, min(width, len(ids) - 1), size
        self.count = math.ceil((len(ids) - 1) / (self._width * size))
        self.settings = {"batch_size": str(size), "window": str(self._width)}

    def contents(self) -> Iterable[Any]:
        return (self._ids[start : start + 4096] for start in range(0, len(self._ids), 4096))

    def epoch(self, shuffler: Generator | None = None) -> Iterator[Rows]:
        ids, width, size = self._ids, self._width, self._size
        starts: Sequence[int] = range(0, len(ids) - 1, width)
        if shuffler is not None:
            places = Matrix.uniform(self.count * size, high=len(ids) - width, seed=shuffler)
            starts = list(map(int, places.tolist()))
        for first in range(0, len(starts), size):
            rows = [list(ids[start : start + width + 1]) for start in starts[first : first + size]]
            yield [row[:-1] for row in rows], [row[1:] for row in rows]


def cut_evenly(order: list[int], lengths: list[int], count: int) -> list[list[int]]:
    """`count` runs of about the same total length, or fewer if some rows are huge."""
    ends = list(accumulate(lengths[row] for row in order))
    cuts = {bisect_right(ends, ends[-1] * i // count) for i in range(count + 1)}
    return [order[start:stop] for start, stop in pairwise(sorted(cuts))]


def _token_count(x: Any, y: Any) -> int:
    return max(len(x) + (len(y) if hasattr(y, "__len__") else 0), 1)
