"""Rows of examples: listing, splitting and batching them."""

import math
import numbers
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import accumulate, chain, pairwise
from typing import Any, Protocol, TypeAlias, cast

from fwmatrix import Generator, Matrix, asmatrix
from transformer.core import Json, Seed, as_rows

Rows = tuple[list[Any], list[Any]]
Column: TypeAlias = list[Any] | Matrix  # a row for each example
Batch = tuple[Column, Column, list[float] | None]  # x, y and the examples' weights

# Rows are sorted by length among this many batches' worth of them.
POOL_BATCHES = 8


def plain_rows(rows: Iterable[Any], name: str) -> list[Any]:
    """The rows by position, with arrays and NumPy's scalars turned into lists and numbers."""
    if type(rows) is not list:
        rows = as_rows(rows.tolist() if hasattr(rows, "tolist") else rows, name=name)
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows]


def holds_floats(rows: Any) -> bool:
    return getattr(getattr(rows, "dtype", None), "kind", "") == "f" and rows.ndim > 0


def matrix_or_rows(rows: Any, name: str) -> Column:
    """A Matrix for an array of floats, and a list for anything else."""
    return asmatrix(rows) if holds_floats(rows) else plain_rows(rows, name)


def check_paired(x: Sized, y: Sized, names: Sequence[str]) -> None:
    if len(x) != len(y):
        raise ValueError(f"{names[0]} has {len(x)} rows, but {names[1]} has {len(y)}")
    if not len(x):
        raise ValueError(f"{names[0]} has no rows")


def paired_rows(x: Iterable[object], y: Iterable[object], names: Sequence[str] = "xy") -> Rows:
    inputs, targets = plain_rows(x, names[0]), plain_rows(y, names[1])
    check_paired(inputs, targets, names)
    return inputs, targets


def examples_of(x: object, y: object, prefix: str = "") -> tuple[Column, Column]:
    inputs, targets = matrix_or_rows(x, f"{prefix}x"), matrix_or_rows(y, f"{prefix}y")
    check_paired(inputs, targets, (f"{prefix}x", f"{prefix}y"))
    return inputs, targets


def stratified_split(
    x: Iterable[object], y: Iterable[object], fraction: float, *, seed: Seed = None
) -> tuple[Rows, Rows]:
    """Hold out `fraction` of each class at random: ((x, y) to train on, (x, y) held out).

    A class of two rows or more is on both sides. One of a single row is trained on.
    """
    pair = paired_rows(x, y)
    return cast(tuple[Rows, Rows], hold_out(pair, float(fraction), seed, classes=pair[1]))


def hold_out(
    columns: Sequence[Any],
    validation: object,
    seed: Seed,
    read: Callable[..., object] = examples_of,
    classes: Column | None = None,
) -> tuple[Any, Any]:
    """The (x, y, ...) to train on, and None or the (x, y) to validate on.

    `validation` is None, a pair for `read`, or the fraction, of each of any `classes`, to take.
    """
    if isinstance(validation, numbers.Real):
        kept, held = _split_rows(len(columns[0]), float(validation), seed, classes)
        return pick(columns, kept), pick(columns[:2], held)
    if validation is None:
        return columns, None
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError(f"validation must be a fraction or a pair (x, y), not {validation!r:.60}")
    return columns, read(*validation, "validation ")


def _split_rows(count: int, fraction: float, seed: Seed, classes: Column | None) -> list[list[int]]:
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


def pick(columns: Iterable[Column | None], rows: Sequence[int]) -> Any:
    """Those rows of each list or Matrix, as a tuple. None stays None."""
    return tuple(
        each.take(rows, axis=0) if isinstance(each, Matrix) else each and [each[i] for i in rows]
        for each in columns
    )


class Batches(Protocol):
    """What the training loop draws from."""

    count: int  # in an epoch, at most
    settings: Json

    def contents(self) -> Iterable[object]:
        """All the data, in parts."""

    def epoch(self, shuffler: Generator | None = None) -> Iterable[Batch]: ...


class RowBatches:
    """Batches of `size` rows, or if `tokens` is given, of rows that hold about that many ids."""

    def __init__(
        self,
        x: Column,
        y: Column,
        size: int,
        tokens: int | None = None,
        weights: list[float] | None = None,
    ) -> None:
        self._x, self._y, self._weights, self._size = x, y, weights, size
        self.settings = {"batch_size": str(size), "batch_tokens": str(tokens)}
        self._lengths = None if tokens is None else list(map(_token_count, x, y))
        self.count = math.ceil(
            len(x) / size if tokens is None else sum(self._lengths or []) / tokens
        )

    def contents(self) -> Iterable[object]:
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

    Without a shuffler they cover the sequence once. With one they start at evenly spaced places,
    in a random order, and miss only its two ends.
    """

    def __init__(self, ids: Sequence[int], width: int, size: int) -> None:
        self._ids, self._width, self._size = ids, min(width, len(ids) - 1), size
        self.count = math.ceil((len(ids) - 1) / (self._width * size))
        self.settings = {"batch_size": str(size), "window": str(self._width)}

    def contents(self) -> Iterable[object]:
        return (self._ids[start : start + 4096] for start in range(0, len(self._ids), 4096))

    def epoch(self, shuffler: Generator | None = None) -> Iterator[Batch]:
        ids, width, size = self._ids, self._width, self._size
        starts = range(0, len(ids) - 1, width) if shuffler is None else self._starts(shuffler)
        for first in range(0, len(starts), size):
            rows = [list(ids[start : start + width + 1]) for start in starts[first : first + size]]
            yield [row[:-1] for row in rows], [row[1:] for row in rows], None

    def _starts(self, shuffler: Generator) -> list[int]:
        count, places = self.count * self._size, len(self._ids) - self._width
        shift = int(Matrix.uniform(1, high=places, seed=shuffler).sum())
        return [(i * places + shift) // count for i in shuffler.permutation(count)]


def cut_evenly(order: list[int], lengths: list[int], count: int) -> list[list[int]]:
    """`count` runs of about the same total length, or fewer if some rows are huge."""
    ends = list(accumulate(lengths[row] for row in order))
    cuts = {bisect_right(ends, ends[-1] * i // count) for i in range(count + 1)}
    return [order[start:stop] for start, stop in pairwise(sorted(cuts))]


def _token_count(x: Sized, y: object) -> int:
    return max(len(x) + (len(y) if isinstance(y, Sized) else 0), 1)
