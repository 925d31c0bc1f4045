"""What a long job depends on. Linux only. Prints a Markdown table.

Usage: python benchmarks/long_jobs.py [GROUP ...]
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from transformer import Adam, Classifier, LanguageModel
from transformer.training.losses import Metrics
from transformer.training.processes import MpiProcesses

Line = tuple[str, str]  # the work, and what was measured


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def batches(count: int) -> list[list[list[int]]]:
    """Of many shapes, as a pool of storage that grew with each new one would show."""
    random = np.random.default_rng(0)
    lengths = (random.integers(1, 17, size=random.integers(1, 17)) for _ in range(count))
    return [[random.integers(1000, size=n).tolist() for n in batch] for batch in lengths]


def training() -> Iterator[Line]:
    model, optimizer = Classifier(2, 32, 2, 1000, 16, 2, dropout=0.1, seed=0), Adam()
    inputs, sizes = batches(997), []
    for step in range(1, 100_001):
        x = inputs[step % len(inputs)]
        model.train_step(x, [row[0] % 2 for row in x], optimizer)
        if step in (5000, 50_000, 100_000):
            sizes.append(f"{megabytes():.1f}")
    yield "Memory after 5,000, 50,000 and 100,000 training steps", f"{', '.join(sizes)} MB"


def serving() -> Iterator[Line]:
    model, inputs = Classifier(2, 128, 4, 1000, 16, 2, dropout=0.1, seed=0), batches(101)
    expected, sizes, end = list(map(model.predict, inputs)), [], time.monotonic() + 600

    def serve(first: int) -> tuple[int, int]:
        answers = wrong = 0
        while time.monotonic() < end:
            which, answers = (first + answers) % len(inputs), answers + 1
            wrong += model.predict(inputs[which]) != expected[which]
        return answers, wrong

    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(serve, range(0, 80, 10))
        for seconds in (60, 240, 295):
            time.sleep(seconds)
            sizes.append(f"{megabytes():.1f}")
        answers, wrong = map(sum, zip(*counts, strict=True))
    measured = f"{', '.join(sizes)} MB; {wrong} wrong of {answers:,} answers"
    yield "Eight threads predicting with one model, after 1, 5 and 10 minutes", measured


def interrupting() -> Iterator[Line]:
    delays = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(5):
            command = [sys.executable, __file__, "--train", f"{folder}/job"]
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            time.sleep(3)
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            process.wait()
            delays.append(time.perf_counter() - start)
    yield "From Ctrl-C to a saved checkpoint and an exit, at worst", f"{max(delays):.2f} s"


def ranks() -> Iterator[Line]:
    def run(count: int, width: int) -> list[float]:
        command = ["mpiexec", "-n", str(count), sys.executable, __file__, "--share", str(width)]
        output = subprocess.check_output(command, env=os.environ | {"FWMATRIX_NUM_THREADS": "1"})
        return list(map(float, output.split()))

    for width in (128, 16):
        rounds = [(run(1, width), run(2, width)) for _ in range(5)]
        ratios = [one[0] / two[0] for one, two in rounds]
        step, talk, size = (statistics.median(two[i] for _, two in rounds) for i in range(3))
        yield (
            f"Two one-thread ranks against one: `LanguageModel(4, {width}, 4, 65, 64)`, 12 x 64",
            f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}). Of a "
            f"step of {step:.1f} ms, exchanging {size:,.0f} gradients takes {talk:.1f} ms",
        )


def language_model_fit(width: int) -> tuple[LanguageModel, Callable[..., object]]:
    """An epoch is 40 steps."""
    model = LanguageModel(4, width, 4, 65, 64, seed=0)
    ids = np.random.default_rng(0).integers(65, size=(480, 65))
    return model, partial(model.fit, ids[:, :-1], ids[:, 1:], batch_size=12, verbose=False)


def train(checkpoint: str) -> None:
    """In a process of its own, until it is interrupted."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    language_model_fit(128)[1](epochs=1000, checkpoint=checkpoint)


def share(width: str) -> None:
    """On each rank. Prints the milliseconds of a step and of its exchange, and the weights."""
    model, fit = language_model_fit(int(width))
    fit(epochs=1, distributed=True)  # starts MPI
    start = time.perf_counter()
    fit(epochs=2, distributed=True)
    step = (time.perf_counter() - start) / 80

    team, parameters, start = MpiProcesses(), list(model.parameters().values()), time.perf_counter()
    for _ in range(100):
        team.combine(parameters, Metrics(count=1), 0)
    if team.rank == 0:
        print(1000 * step, 10 * (time.perf_counter() - start), model.count_params())


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["--train"], ["--share"]):
        return (train if arguments[0] == "--train" else share)(arguments[1])
    groups = {function.__name__: function for function in (training, serving, interrupting, ranks)}
    if not set(arguments) <= set(groups):
        sys.exit(f"{__doc__}\nThe groups are {', '.join(groups)}.")
    print("| Work | Measured |\n| --- | --- |")
    for name in arguments or groups:
        for line in groups[name]():
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
