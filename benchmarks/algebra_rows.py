"""Matrix against NumPy."""

import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import Row, timer

from fwmatrix import Matrix

RANDOM = np.random.default_rng(0)


def _product(work: str, a: np.ndarray, b: np.ndarray, target: float | None) -> Row:
    A, B = Matrix.from_numpy(a), Matrix.from_numpy(b)
    np.testing.assert_allclose(A * B, a @ b, rtol=len(b) * np.finfo(a.dtype).eps)
    return Row(work, timer("A * B", A=A, B=B), "NumPy", timer("a @ b", a=a, b=b), target)


def products() -> Iterator[Row]:
    yield _product("4 x 4 product, float64", *RANDOM.random((2, 4, 4)), 4)
    for dtype in ("float32", "float64"):
        for n in (128, 199, 256, 512, 777, 1024, 2048):
            yield _product(f"{n} x {n} product, {dtype}", *RANDOM.random((2, n, n), dtype), 0.9)


def layouts() -> Iterator[Row]:
    """Awkward strides should cost about as much as a copy and the plain product."""
    tall, B = Matrix.uniform(1024, 512, seed=0), Matrix.uniform(512, 512, seed=1)
    views = {"A[::2, ::-1] * B": tall[::2, ::-1], "Fortran-order A * B": tall[:512].T}
    for work, A in views.items():
        assert (A * B).allclose(np.asarray(A) @ np.asarray(B))
        ours, copied = timer("A * B", A=A, B=B), timer("A.copy() * B", A=A, B=B)
        yield Row(f"{work}, 512 x 512", ours, "a copy first", copied)


def solving() -> Iterator[Row]:
    for n in (4, 1000):
        a, b = RANDOM.normal(size=(n, n)), RANDOM.normal(size=n)
        A = Matrix(a)
        assert A.solve(b).allclose(np.linalg.solve(a, b))
        peer = timer("solve(a, b)", solve=np.linalg.solve, a=a, b=b)
        yield Row(f"solve, {n} x {n}", timer("A.solve(b)", A=A, b=Matrix(b)), "NumPy", peer)


def files() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for rows, cols in ((1000, 1000), (100_000, 10), (1_000_000, 10)):
            path = Path(folder, "numbers.csv")
            values = RANDOM.normal(size=(rows, cols)).round(6)
            np.savetxt(path, values, "%.6f", ",")
            tracemalloc.start()
            assert Matrix.load(path) == values
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            yield Row(
                f"load a {rows:,} x {cols:,} CSV (peak {peak:.0f} MB traced)",
                timer("load(path)", load=Matrix.load, path=path),
                "numpy.loadtxt",
                timer("load(path, delimiter=',')", load=np.loadtxt, path=path),
                1 / 1.5,
            )


def importing() -> Iterator[Row]:
    """The target is at most 30 ms more than NumPy's."""

    def seconds(package: str) -> float:
        code = f"from time import perf_counter as t; s = t(); import {package}; print(t() - s)"
        command = [sys.executable, "-I", "-c", code]  # -I: Python's default, with cached bytecode
        return statistics.median(float(subprocess.check_output(command)) for _ in range(3))

    numpy = seconds("numpy")
    target = numpy / (numpy + 0.03)
    ours, peer = lambda: seconds("fwmatrix"), lambda: seconds("numpy")
    yield Row("import, in a new process", ours, "NumPy", peer, target)
