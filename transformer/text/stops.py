"""Ending a stream of text at a stop string."""

from collections.abc import Sequence


class Stops:
    """Passes on the text before the first stop to be completed. What may begin one is held back."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self.held, self.is_met = stops, "", False

    def take(self, chunk: str) -> str:
        text = self.held + chunk
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.held, self.is_met = "", True
            return text[: min(found)[1]]
        safe = min((possible_start(text, stop) for stop in self._stops), default=len(text))
        self.held = text[safe:]
        return text[:safe]


def possible_start(text: str, marker: str) -> int:
    """The first place from which the rest of the text begins the marker. It may be the end."""
    starts = range(max(len(text) - len(marker), 0), len(text))
    return next((i for i in starts if marker.startswith(text[i:])), len(text))
