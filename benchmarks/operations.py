"""Time every public operation beside NumPy's or SciPy's, and print those that miss their target.

Usage: python benchmarks/operations.py [--sizes N ...] [--rounds N] [--all] [PATTERN]
"""

import argparse
import os
import re
import statistics
import time
import timeit
import warnings
from typing import Any

# Where these are set, NumPy runs below its best. They count only before it is imported.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

import numpy as np  # noqa: E402
from operation_table import COMPUTING, FACTORING, NOT_UNIQUE, VIEWING, operands  # noqa: E402
from threadpoolctl import threadpool_limits  # noqa: E402
from timing import PAUSE_SECONDS  # noqa: E402

import fwmatrix  # noqa: E402

ROUND_SECONDS = 0.01
DTYPES = ("float64", "float32")
MEAN_TARGET = 1.5
USES_BLAS = re.compile(r"@|\b(la|sl)\.")


def target(statement: str, n: int) -> float:
    if statement in FACTORING:
        return 4 if n <= 6 else 1.5 if n <= 32 else 0.9
    return 0.9 if statement in COMPUTING else 0


def answer(statement: str, names: dict[str, Any]) -> list[Any]:
    """Its results as arrays; for an assignment, what was written to."""
    if statement[0] in "Cc":
        exec(statement, names)
        statement = statement[0]
    result = eval(statement, names)
    return [np.array(part) for part in (result if isinstance(result, tuple) else [result])]


def check(ours: str, theirs: str, names: dict[str, Any]) -> None:
    for mine, peers in zip(answer(ours, names), answer(theirs, names), strict=True):
        assert mine.shape == peers.shape, f"{ours} has shape {mine.shape}, not {peers.shape}"
        if mine.dtype.kind in "fc" and not any(word in ours for word in NOT_UNIQUE):
            bound = np.finfo(names["dtype"]).eps ** 0.5 * 10 * np.abs(peers).max()
            assert np.abs(mine - peers).max() <= bound, f"{ours} is not {theirs}"


def speed_up(ours: str, theirs: str, names: dict[str, Any], rounds: int) -> tuple[float, float]:
    """The median of the rounds' ratios, and our median time."""
    setup = "import gc; gc.enable(); C, c = globals()['C'], globals()['c']"
    clocks = [timeit.Timer(each, setup, globals=names) for each in (ours, theirs)]
    calls = [max(1, int(ROUND_SECONDS / min(clock.repeat(2, 1)))) for clock in clocks]
    # The peer's threads go on spinning, and would be in the way of ours.
    pause = PAUSE_SECONDS if names["n"] > 16 and USES_BLAS.search(theirs) else 0
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        time.sleep(pause)
        for clock, count, found in zip(clocks, calls, times, strict=True):
            clock.timeit(count // 4 + 1)
            found.append(clock.timeit(count) / count)
    ratios = [peer / our for our, peer in zip(*times, strict=True)]
    return statistics.median(ratios), statistics.median(times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 32, 500])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--all", action="store_true", help="print the winners too")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)
    threadpool_limits(fwmatrix.get_num_threads())
    fwmatrix.show_config()

    columns = [(n, dtype) for n in options.sizes for dtype in DTYPES]
    print("\n| Operation | " + " | ".join(f"{n}, {dtype}" for n, dtype in columns) + " |")
    print("| --- " * (len(columns) + 1) + "|")
    counted, misses, given = [], 0, {column: operands(*column) for column in columns}
    for ours, theirs in (FACTORING | COMPUTING | VIEWING).items():
        if not re.search(options.pattern, ours):
            continue
        cells, missed = [], 0
        for (n, _), names in given.items():
            names["C"], names["c"] = names["A"].copy(), names["a"].copy()
            check(ours, theirs, names)
            ratio, seconds = speed_up(ours, theirs, names, options.rounds)
            counted += [ratio] * (ours not in VIEWING)
            mark = "**" * (ratio < target(ours, n))
            cells.append(f"{mark}{ratio:.2f}{mark}" + f" ({seconds * 1e6:.3g} µs)" * options.all)
            missed += bool(mark)
        misses += missed
        if missed or options.all:
            print(f"| `{ours}` | {' | '.join(cells)} |", flush=True)
    if counted:
        print(f"\n{misses} of {len(counted)} timings miss their target, and are in bold.")
        mean = statistics.geometric_mean(counted)
        print(f"The geometric mean of them all is {mean:.2f}; the target is {MEAN_TARGET}.")


if __name__ == "__main__":
    main()
