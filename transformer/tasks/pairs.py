"""Pairs of texts to train on, with a target for each."""

import numbers
from collections.abc import Iterable
from typing import Any

from transformer.core import as_rows
from transformer.text.inputs import Pair, as_pairs
from transformer.training import Rows, paired_rows


def pairs_among(texts: Any) -> list[Pair]:
    """None of them, if these are plain texts or one column."""
    if texts is None or getattr(texts, "shape", (0, 0))[1:] == (1,):
        return []
    rows = as_rows(texts.to_numpy() if hasattr(texts, "columns") else texts, name="texts")
    return [] if rows and isinstance(rows[0], str) else as_pairs(rows)


def matched_pairs(pairs: Iterable[Pair], _: object, prefix: str = "") -> Rows:
    """With a number for each of their texts, which equal texts share."""
    listed = as_pairs(pairs, name=f"{prefix}pairs")
    number: dict[str, int] = {}
    targets = [[number.setdefault(text, len(number)) for text in pair] for pair in listed]
    return paired_rows(listed, targets, (f"{prefix}pairs",) * 2)


def scored_pairs(pairs: Iterable[Pair], scores: Iterable[float], prefix: str = "") -> Rows:
    names = f"{prefix}pairs", f"{prefix}scores"
    pairs, scores = paired_rows(as_pairs(pairs, name=names[0]), scores, names)
    for row, score in enumerate(scores):
        if not (isinstance(score, numbers.Real) and 0 <= float(score) <= 1):
            raise ValueError(
                f"{names[1]} must be from 0 to 1, but row {row} (counting from 0) is "
                f"{score!r:.40}; for classes, give the pairs to a TextClassifier"
            )
    return pairs, [[float(score)] for score in scores]
