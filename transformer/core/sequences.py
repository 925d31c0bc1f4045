"""Comparing rows of ids."""

import operator
from collections.abc import Sequence
from itertools import takewhile


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the start that they have in common."""
    return sum(takewhile(bool, map(operator.eq, first, second)))
