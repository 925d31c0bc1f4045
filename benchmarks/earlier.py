"""Time this checkout beside an earlier release, and compare their peak memory.

Usage: python benchmarks/earlier.py FOLDER

FOLDER is a checkout of that release, built in place. Each side runs in a process of its own.
"""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from memory import STEP
from memory import measure as measure_memory
from timing import HEADER, Row, Timer, measure
from training_rows import STEPS

TARGET = 0.95
ROUNDS = 15
_WORKER = """
import sys
from training_rows import *
from fwmatrix import Matrix
{}
for _ in sys.stdin:
    print(clock(), flush=True)
"""
_PRODUCT = "clock = timer('A * B', A=Matrix.ones(4, 4), B=Matrix.ones(4, 4))"
_STEP = "clock = timer(partial(model.train_step, x.tolist(), y.tolist(), Adam(lr=RATE)))"
_PREDICT = "clock = timer(partial(model.pack().predict, x.tolist()))"


def worker(stack: ExitStack, checkout: Path, setup: str) -> Timer:
    process = subprocess.Popen(
        [sys.executable, "-c", _WORKER.format(setup)], cwd=Path(__file__).parent, text=True,
        env=os.environ | {"PYTHONPATH": str(checkout)}, stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )  # fmt: skip
    stack.enter_context(process)

    def one_round() -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    one_round()
    return one_round


def compare(work: str, setup: str, checkouts: list[Path], target: float | None = TARGET) -> None:
    with ExitStack() as stack:
        ours, theirs = (worker(stack, checkout, setup) for checkout in checkouts)
        print(measure(Row(work, ours, {"released": lambda: theirs}, target), ROUNDS).line)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    checkouts = [Path(__file__).resolve().parents[1], Path(sys.argv[1]).resolve()]
    models = {
        f"`{cls.__name__}{sizes}`, {shape[0]} x {shape[1]}": (
            f"model, x, y = example({cls.__name__}, {sizes}, {shape}); "
        )
        for cls, sizes, shape, _, headline in STEPS
        if headline
    }
    print(HEADER)
    compare("4 x 4 product", _PRODUCT, checkouts)
    for name, model in models.items():
        compare(f"step: {name}", model + _STEP, checkouts)
        if "Seq2Seq" not in name:
            compare(f"predict: {name}", model + _PREDICT, checkouts, None)
    print("\n| Peak memory of a step | Ours | Released | Ratio | Target |\n" + "| --- " * 5 + "|")
    for name, model in models.items():
        ours, theirs = (measure_memory(model + STEP, checkout)[0] for checkout in checkouts)
        target = f"{TARGET}{' **missed**' * (theirs / ours < TARGET)}"
        print(f"| {name} | {ours:.0f} MB | {theirs:.0f} MB | {theirs / ours:.2f} | {target} |")


if __name__ == "__main__":
    main()
