"""Tokens that are ruled out or forced by the text so far, in a beam as in any other search."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fwmatrix import Matrix


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Lengths count the prompt, which for a translation is its start token."""

    avoided: tuple[int, ...] = ()
    no_repeat_ngram_size: int = 0  # no run of so many tokens comes twice
    min_length: int = 0  # before which no end token may come
    forced_first: int | None = None
    forced_last: int | None = None  # at the limit

    def apply(
        self, scores: Matrix, text: Sequence[int], written: int, limit: int, ends: Collection[int]
    ) -> None:
        """To the (vocabulary,) scores of what follows the text, whose last `written` are new."""
        forced = self.forced_first if written == 0 else None
        if written + 1 == limit and self.forced_last is not None:
            forced = self.forced_last
        if forced is not None:
            scores[:] = -math.inf
            scores[forced] = 0
            return
        banned = [*self.avoided, *(ends if len(text) < self.min_length else ())]
        if size := self.no_repeat_ngram_size:
            start = text[len(text) - size + 1 :]
            places = range(size - 1, len(text))
            banned += [text[i] for i in places if text[i - size + 1 : i] == start]
        if banned:
            scores[banned] = -math.inf
