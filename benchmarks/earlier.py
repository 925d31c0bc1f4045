"""Time this checkout beside an earlier release, and compare their peak memory.

Usage: python benchmarks/earlier.py [--rounds N] FOLDER [GROUP ...]

FOLDER is a checkout of that release, built in place. Each side runs `earlier_work.py` in a process
of its own. The groups minilm, loading and smollm download models.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from earlier_work import GROUPS, MODELS
from memory import STEP
from memory import measure as measure_memory
from timing import HEADER, Row, Timer, measure

TARGET = 0.95
HERE = Path(__file__).resolve().parent


def worker(stack: ExitStack, checkout: Path, folder: str, group: str, work: str) -> Timer:
    process = subprocess.Popen(
        [sys.executable, HERE / "earlier_work.py", group, work], cwd=folder, text=True,
        env=os.environ | {"PYTHONPATH": str(checkout)}, stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )  # fmt: skip
    stack.enter_context(process)
    if (found := process.stdout.readline().strip()) != str(checkout):
        sys.exit(
            f"{work!r} should run in {checkout}, but {f'ran in {found}' if found else 'failed'}"
        )

    def one_round() -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    one_round()
    return one_round


def compare(released: Path, folder: str, group: str, work: str, rounds: int) -> None:
    """The release goes first, since it writes any file that both sides load."""
    with ExitStack() as stack:
        theirs, ours = (worker(stack, c, folder, group, work) for c in (released, HERE.parent))
        print(
            measure(Row(work, ours, {"released": lambda: theirs}, TARGET), rounds).line, flush=True
        )


def compare_memory(released: Path) -> None:
    print("\n| Peak memory of a step | Ours | Released | Ratio | Target |\n" + "| --- " * 5 + "|")
    for name, (cls, sizes, shape) in MODELS.items():
        setup = f"model, x, y = example({cls.__name__}, {sizes}, {shape}); {STEP}"
        ours, theirs = (measure_memory(setup, checkout)[0] for checkout in (HERE.parent, released))
        target = f"{TARGET}{' **missed**' * (theirs / ours < TARGET)}"
        print(f"| {name} | {ours:.0f} MB | {theirs:.0f} MB | {theirs / ours:.2f} | {target} |")


def main() -> None:
    known = [*GROUPS, "memory"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(known):
        parser.error(f"there is no group {min(unknown)}; choose from {', '.join(known)}")
    released, chosen = options.folder.resolve(), options.groups or known
    if timed := [group for group in chosen if group in GROUPS]:
        print(HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for group in timed:
            for work in GROUPS[group]:
                compare(released, folder, group, work, options.rounds)
    if "memory" in chosen:
        compare_memory(released)


if __name__ == "__main__":
    main()
