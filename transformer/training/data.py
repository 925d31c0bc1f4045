"""Rows of examples: listing, splitting and batching them."""

import math
import numbers
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, Protocol, cast

from fwmatrix import Generator, Matrix, asmatrix
from transformer.core.checks import Seed, as_rows

Rows = tuple[list[Any], list[Any]]
Batch = tuple[Any, Any, list[float] | None]  # x, y and the examples' weights

# Rows are sorted by length among this many batches' worth of them.
POOL_BATCHES = 8


def plain_rows(rows: Iterable[Any], name: str) -> list[Any]:
    """The rows by position, with arrays and NumPy's scalars turned into lists and numbers."""
    if type(rows) is not list:
        rows = as_rows(rows.tolist() if hasattr(rows, "tolist") else rows, name=name)
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def holds_floats(rows: Any) -> bool:
    return getattr(getattr(rows, "dtype", None), "kind", "") == "f" and 1 <= rows.ndim <= 3


def matrix_or_rows(rows: Any, name: str) -> Any:
    """A Matrix for an array of floats, and a list for anything else."""
    return asmatrix(rows) if holds_floats(rows) else plain_rows(rows, name)


def paired_rows(x: Any, y: Any, names: Sequence[str] = "xy", read: Any = plain_rows) -> Any:
    inputs, targets = read(x, names[0]), read(y, names[1])
    if len(inputs) != len(targets):
        raise ValueError(f"{names[0]} has {len(inputs)} rows, but {names[1]} has {len(targets)}")
    if not len(inputs):
        raise ValueError(f"{names[0]} has no rows")
    return inputs, targets


def examples_of(x: Any, y: Any, prefix: str = "") -> Any:
    return paired_rows(x, y, (f"{prefix}x", f"{prefix}y"), matrix_or_rows)


def stratified_split(
    x: Iterable[Any], y: Iterable[Any], fraction: float, *, seed: Seed = None
) -> tuple[Rows, Rows]:
    """Hold out `fraction` of each class at random: ((x, y) to train on, (x, y) held out).

    A class of two rows or more is on both sides. One of a single row is trained on.
    """
    pair = paired_rows(x, y)
    return cast(tuple[Rows, Rows], hold_out(pair, float(fraction), seed, classes=pair[1]))


def hold_out(
    columns: Any, validation: Any, seed: Seed, read: Any = None, classes: Any = None
) -> tuple[Any, Any]:
    """The (x, y, ...) to train on, and None or the (x, y) to validate on.

    `validation` is None, a pair for `read`, or the fraction, of each of any `classes`, to take.
    """
    if isinstance(validation, numbers.Real):
        kept, held = _split_rows(len(columns[0]), float(validation), seed, classes)
        return pick(columns, kept), pick(columns[:2], held)
    if validation is not None and (
        not isinstance(validation, tuple | list) or len(validation) != 2
    ):
        raise TypeError(f"validation must be a fraction or a pair (x, y), not {validation!r:.60}")
    return columns, validation and read(*validation, "validation ")


def _split_rows(count: int, fraction: float, seed: Seed, classes: Any) -> list[list[int]]:
    if not 0 < fraction < 1:
        raise ValueError(f"the fraction to hold out must be between 0 and 1, not {fraction}")
    order, groups, held = Generator(seed).permutation(count), defaultdict(list), set()
    for row in order:
        groups[None if classes is None else repr(classes[row])].append(row)
    # Where no class has two rows, there is nothing to balance.
    for rows in groups.values() if len(groups) < count else [order]:
        held.update(rows[: min(max(round(fraction * len(rows)), 1), len(rows) - 1)])
    if not held:
        raise ValueError("one row cannot be split")
    return [[row for row in range(count) if row not in held], sorted(held)]


def pick(columns: Iterable[Any], rows: Sequence[int]) -> Any:
    """Those rows of each list or Matrix, as a tuple. None stays None."""
    return tuple(
        each.take(rows, axis=0) if isinstance(each, Matrix) else each and [each[i] for i in rows]
        for each in columns
    )


class Batches(Protocol):
    """What the training loop draws from."""

    count: int  # in an epoch, at most
    settings: dict[str, Any]

    def contents(self) -> Iterable[Any]:
        """All the data, in parts."""

    def epoch(self, shuffler: Generator | None = None) -> Iterable[Batch]: ...


class RowBatches:
    """Batches of `size` rows, or if `tokens` is given, of rows that hold about that many ids."""

    def __init__(
        self, x: Any, y: Any, size: int, tokens: int | None = None, weights: Any = None
    ) -> None:
        self._x, self._y, self._weights, self._size = x, y, weights, size
        self.settings = {"batch_size": str(size), "batch_tokens": str(tokens)}
        self._lengths = None if tokens is None else list(map(_token_count, x, y))
        self.count = math.ceil(
            len(x) / size if tokens is None else sum(self._lengths or []) / tokens
        )

    def contents(self) -> Iterable[Any]:
        return chain(zip(self._x, self._y, strict=True), self._weights or [])

    def epoch(self, shuffler: Generator | None = None) -> Iterator[Batch]:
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
        return (pick((self._x, self._y, self._weights), batch) for batch in batches)


class WindowBatches:
    """Batches of windows on one long sequence, each with the ids that follow its own.

    Without a shuffler they cover the sequence once. With one they start at random places, or if
    they are `spread`, at evenly spaced ones in a random order, which miss only its two ends.
    """

    def __init__(self, ids: Sequence[int], width: int, size: int, spread: bool = False) -> None:
        self._ids, self._width, self._size = ids, min(width, len(ids) - 1), size
        self._spread = spread
        self.count = math.ceil((len(ids) - 1) / (self._width * size))
        self.settings = {"batch_size": str(size), "window": str(self._width)}

    def contents(self) -> Iterable[Any]:
        return (self._ids[start : start + 4096] for start in range(0, len(self._ids), 4096))

    def epoch(self, shuffler: Generator | None = None) -> Iterator[Batch]:
        ids, width, size = self._ids, self._width, self._size
        starts = range(0, len(ids) - 1, width) if shuffler is None else self._starts(shuffler)
        for first in range(0, len(starts), size):
            rows = [list(ids[start : start + width + 1]) for start in starts[first : first + size]]
            yield [row[:-1] for row in rows], [row[1:] for row in rows], None

    def _starts(self, shuffler: Generator) -> list[int]:
        count, places = self.count * self._size, len(self._ids) - self._width
        if not self._spread:
            return list(map(int, Matrix.uniform(count, high=places, seed=shuffler).tolist()))
        shift = int(Matrix.uniform(1, high=places, seed=shuffler).sum())
        return [(i * places + shift) // count for i in shuffler.permutation(count)]


def cut_evenly(order: list[int], lengths: list[int], count: int) -> list[list[int]]:
    """`count` runs of about the same total length, or fewer if some rows are huge."""
    ends = list(accumulate(lengths[row] for row in order))
    cuts = {bisect_right(ends, ends[-1] * i // count) for i in range(count + 1)}
    return [order[start:stop] for start, stop in pairwise(sorted(cuts))]


def _token_count(x: Any, y: Any) -> int:
    return max(len(x) + (len(y) if hasattr(y, "__len__") else 0), 1)
