"""Timing two sides fairly on a noisy machine."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

ROUND_SECONDS = 0.15
PAUSE_SECONDS = 0.15  # OpenBLAS's and OpenMP's threads spin for a while before they sleep

Timer = Callable[[], float]  # runs one round, and returns the seconds for one call


@dataclass
class Row:
    work: str
    ours: Timer
    peer_name: str
    peer: Timer
    target: float | None = None  # the least that the peer's time over ours should be


def timer(statement: str | Callable[[], object], **names: object) -> Timer:
    """A statement is timed as it stands, since a call around it would swamp a tiny one."""
    clock = timeit.Timer(statement, "import gc; gc.enable()", globals=names)
    calls = 0

    def one_round() -> float:
        nonlocal calls
        first = clock.timeit(1)  # wakes the threads and fills the caches
        if not calls:
            trial = max(1, int(0.02 / first))
            calls = max(1, round(ROUND_SECONDS * trial / clock.timeit(trial)))
        return clock.timeit(calls) / calls

    return one_round


def measure(row: Row, rounds: int) -> str:
    """A table's line: each side's median, and the median and range of the rounds' ratios."""
    ours: list[float] = []
    peers: list[float] = []
    for _ in range(rounds):
        for times, side in ((ours, row.ours), (peers, row.peer)):
            time.sleep(PAUSE_SECONDS)
            times.append(side())
    ratios = [peer / our for our, peer in zip(ours, peers, strict=True)]
    ratio = statistics.median(ratios)
    verdict = (
        "" if row.target is None else f"{row.target:.3g}{'' if ratio >= row.target else ' MISSED'}"
    )
    return (
        f"| {row.work} | {_shown(statistics.median(ours))} | {row.peer_name} "
        f"| {_shown(statistics.median(peers))} | {ratio:.2f} ({min(ratios):.2f} to "
        f"{max(ratios):.2f}) | {verdict} |"
    )


HEADER = "| Work | Ours | Peer | Its time | Speed-up (range) | Target |\n" + "| --- " * 6 + "|"


def _shown(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
