"""Ending a stream of text at a stop string."""

from collections.abc import Iterable, Iterator


def until_stop(chunks: Iterable[str], stops: list[str]) -> Iterator[str]:
    """The text before the first stop to be completed. What may begin one is held back."""
    held, longest = "", max(map(len, stops), default=0)
    for chunk in chunks:
        held += chunk
        if found := [(at + len(stop), at) for stop in stops if (at := held.find(stop)) >= 0]:
            held = held[: min(found)[1]]
            break
        starts = range(max(len(held) - longest, 0), len(held))
        safe = next((i for i in starts if any(s.startswith(held[i:]) for s in stops)), len(held))
        if safe:
            yield held[:safe]
        held = held[safe:]
    if held:
        yield held
