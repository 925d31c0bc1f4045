"""fwmatrix against itself: on one thread, and beside another process."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

from timing import Row, Timer, timer
from training_rows import RATE, STEPS, example

import fwmatrix
from fwmatrix import Matrix
from transformer import Adam


def _on_one_thread(work: Callable[[], object]) -> Timer:
    clock, threads = timer(work), fwmatrix.get_num_threads()

    def one_round() -> float:
        fwmatrix.set_num_threads(1)
        try:
            return clock()
        finally:
            fwmatrix.set_num_threads(threads)

    return one_round


def threads() -> Iterator[Row]:
    """On two cores, large work should gain 1.7 times, and small work should lose nothing."""
    works = []
    for n in (16, 64, 1024):
        A = Matrix.uniform(n, n, seed=0, dtype="float32")
        works.append((f"{n} x {n} product", partial(A.__matmul__, A), n > 64))
    for cls, sizes, shape, _, headline in STEPS:
        if headline:
            model, x, y = example(cls, sizes, shape)
            step = partial(model.train_step, x.tolist(), y.tolist(), Adam(lr=RATE))
            works.append((headline.removeprefix("Training "), step, model.d_model > 32))
    for name, work, large in works:
        peer = {"one thread": partial(_on_one_thread, work)}
        yield Row(f"threads: {name}", timer(work), peer, 1.7 if large else None)


_TRAINER = """
import time, transformer
model, optimizer = transformer.Classifier(2, 128, 4, 10000, 64, 2), transformer.Adam()
x, y = [list(range(i, i + 64)) for i in range(32)], [0, 1] * 16
start = time.perf_counter()
for _ in range(30):
    model.train_step(x, y, optimizer)
print((time.perf_counter() - start) / 30)
"""


def sharing() -> Iterator[Row]:
    """Two processes that each use every core should each be about half as fast."""

    def seconds(processes: int) -> float:
        command = [sys.executable, "-I", "-c", _TRAINER]
        running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
        return max(float(process.communicate()[0]) for process in running)

    work = "step, with a second process training too"
    yield Row(work, partial(seconds, 2), {"ours alone": lambda: partial(seconds, 1)})
