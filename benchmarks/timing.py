"""Timing several sides fairly on a noisy machine."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass

ROUND_SECONDS = 0.1
PAUSE_SECONDS = 0.2  # OpenBLAS's threads spin for 2 ** 28 cycles before they sleep

Timer = Callable[[], float]  # runs one round, and returns the seconds for one call
HEADER = "| Work | Ours | Peers | Speed-up (range) | Target | Of the limit |\n" + "| --- " * 6 + "|"


@dataclass(frozen=True)
class Mean:
    """A line for the geometric mean of several rows' speed-ups."""

    work: str
    target: float

    def line(self, ratios: list[float]) -> str:
        mean = statistics.geometric_mean(ratios)
        target = f"{self.target}" + " **missed**" * (mean < self.target)
        return f"| {self.work} | | | {mean:.2f} | {target} | |"


@dataclass
class Row:
    work: str
    ours: Timer
    peers: dict[str, Callable[[], Timer]]  # each sets its peer up, and checks its answer
    target: float | None = None  # the least that the fastest peer's time over ours should be
    floor: float | None = None  # the seconds that the hardware allows
    headline: str = ""  # its name in the chart
    mean: Mean | None = None  # that it counts towards


@dataclass
class Result:
    headline: str
    ratio: float | None
    fastest: str
    line: str


def timer(statement: str | Callable[[], object], **names: object) -> Timer:
    """A statement is timed as it stands, since a call around it would swamp a tiny one."""
    clock = timeit.Timer(statement, "import gc; gc.enable()", globals=names)
    calls = 0

    def one_round() -> float:
        nonlocal calls
        first = clock.timeit(1)  # wakes the threads and fills the caches
        if not calls:
            trial = int(0.02 / first)
            calls = max(1, round(ROUND_SECONDS / (clock.timeit(trial) / trial if trial else first)))
        return clock.timeit(calls) / calls

    return one_round


def ready(clock: Timer) -> Callable[[], Timer]:
    """A peer that needs no setting up."""
    return lambda: clock


def measure(row: Row, rounds: int) -> Result:
    """Each side's median, and the median and range of the rounds' ratios to the fastest peer."""
    sides, missing = {"ours": row.ours}, []
    for name, prepare in row.peers.items():
        try:
            sides[name] = prepare()
        except ModuleNotFoundError as error:
            missing.append(f"{name}: {error.name} is missing")
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            time.sleep(PAUSE_SECONDS)
            times[name].append(side())

    medians = {name: statistics.median(each) for name, each in times.items()}
    ours, peers = medians.pop("ours"), sorted(medians, key=medians.__getitem__)
    ratio, speed_up, target = None, "", "" if row.target is None else f"{row.target:.3g}"
    if peers:
        ratios = [peer / our for our, peer in zip(times["ours"], times[peers[0]], strict=True)]
        ratio = statistics.median(ratios)
        speed_up = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        target += " **missed**" * (ratio < (row.target or 0))
    listed = ", ".join([*(f"{name} {_shown(medians[name])}" for name in peers), *missing])
    share = f"{row.floor / ours:.0%}" if row.floor else ""
    cells = [row.work, _shown(ours), listed, speed_up, target, share]
    return Result(row.headline, ratio, peers[0] if peers else "", f"| {' | '.join(cells)} |")


def _shown(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # before the unit is chosen, or 999.7 µs would be 1e+03
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"
