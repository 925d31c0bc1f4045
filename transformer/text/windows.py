"""The one way to read a text that is longer than a model's window: in several that overlap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

Row: TypeAlias = list[Any]  # what a model reads at once: ids, or bags of them


class Window(NamedTuple):
    read: range  # of a text's tokens
    own: range  # those that are nearer to its middle than to another window's


@dataclass
class LongText:
    """A row for each window, and the share of the text that is each one's own."""

    rows: list[Row]
    shares: list[float]


Encoded: TypeAlias = Row | LongText


def windows(count: int, width: int) -> list[Window]:
    """Over that many tokens. Each overlaps the one before by a quarter, or the last by more."""
    if count <= width:
        return [Window(range(count), range(count))] if count else []
    starts = [*range(0, count - width, width - width // 4), count - width]
    borders = [0, *((first + width + second) // 2 for first, second in pairwise(starts)), count]
    return [
        Window(range(start, start + width), range(*own))
        for start, own in zip(starts, pairwise(borders), strict=True)
    ]


def in_windows(tokens: Sequence[Any], width: int, as_row: Callable[[Row], Row] = list) -> Encoded:
    """`as_row` puts whatever else a row has around a window's tokens."""
    if len(tokens) <= width:
        return as_row(list(tokens))
    cuts = windows(len(tokens), width)
    rows = [as_row(list(tokens[cut.read.start : cut.read.stop])) for cut in cuts]
    return LongText(rows, [len(cut.own) / len(tokens) for cut in cuts])
