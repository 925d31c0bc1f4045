"""Guessing the next tokens from the text so far, so that one step can check several."""

from collections.abc import Sequence
from itertools import count

LONGEST_KEY = 3  # tokens that are looked up
MOST_GUESSES = 15
# How often a guess is right, by how many tokens before it have matched. A reply learns its own.
FIRST_RATES = (0.0, 0.1, 0.2, 0.3, 0.45, 0.55, 0.65, 0.75, 0.85)
LEARNING_RATE = 0.1
COPYING = 4  # tokens that have matched, for a reply to count as copying
LONGEST_EDIT = 8  # tokens of its source that it may then skip, and be followed


class Guesser:
    """Expects the text to go on as it did the last time that it ended so. After an edit to a
    passage that it was copying, it expects the rest of that passage.

    It scores its best guess at each token, whether or not that was checked. So it backs off where
    the text is new, and comes back at no cost once the text copies.
    """

    def __init__(self, prompt: Sequence[int]) -> None:
        self._text, self._rates = list(prompt), list(FIRST_RATES)
        self._places: dict[tuple[int, ...], int] = {}  # of what last followed each run of tokens
        for size in range(1, LONGEST_KEY + 1):
            runs = zip(*(self._text[start:] for start in range(size)), strict=False)
            self._places.update(zip(runs, count(size)))
        self._place = self._matched = 0  # of the best guess, and of the tokens before it
        self._source = 0  # the place that it last copied from, or 0

    def guesses(self, least_chance: float) -> list[int]:
        """Each has at least that chance of being right, with all those before it."""
        found: list[int] = []
        chance, period = 1.0, len(self._text) - self._place
        for i in range(MOST_GUESSES if self._matched else 0):
            chance *= self._rates[min(self._matched + i, len(self._rates) - 1)]
            if chance < least_chance:
                break
            found.append(self._text[self._place + i % period])
        return found

    def take(self, token: int) -> None:
        text, matched = self._text, self._matched
        is_right = matched > 0 and text[self._place] == token
        kind = min(matched, len(self._rates) - 1)
        self._rates[kind] += LEARNING_RATE * (is_right - self._rates[kind])
        if matched >= COPYING:
            self._source = self._place
        self._place, self._matched = self._place + 1, matched + 1 if is_right else 0
        if self._source and not is_right:
            following = text[self._source : self._source + LONGEST_EDIT]
            if token in following:
                self._place, self._matched = self._source + following.index(token) + 1, LONGEST_KEY
        text.append(token)
        for size in range(1, min(LONGEST_KEY, len(text)) + 1):
            run = tuple(text[-size:])
            if size > self._matched and run in self._places:
                self._place, self._matched = self._places[run], size
            self._places[run] = len(text)
