"""Matrix against NumPy."""

import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
from limits import limits
from timing import Mean, Row, Timer, ready, timer

from fwmatrix import Matrix, grad, nn
from fwmatrix.testing import assert_close

RANDOM = np.random.default_rng(0)


def tiny() -> Iterator[Row]:
    for n, ours, theirs, target in [
        (4, "A * B", "a @ b", 6), (5, "A * B", "a @ b", 6),
        (16, "A * B", "a @ b", 3), (15, "A * B", "a @ b", 3),
        (4, "A + B", "a + b", 2.5), (5, "A + B", "a + b", 2.5),
    ]:  # fmt: skip
        a, b = RANDOM.random((2, n, n))
        names = {"a": a, "b": b, "A": Matrix(a), "B": Matrix(b)}
        assert eval(ours, dict(names)).allclose(eval(theirs, dict(names)))
        work = f"{n} x {n} {'sum' if '+' in ours else 'product'}"
        peer = {"NumPy": ready(timer(theirs, **names))}
        yield Row(
            f"{work}, float64", timer(ours, **names), peer, target, headline=work * (n % 4 == 0)
        )


def gradients() -> Iterator[Row]:
    def loop(w: Any, x: Any) -> Any:
        for _ in range(50):
            x = (x @ w).tanh()
        return x.sum()

    for n in (4, 15):
        w, x = RANDOM.normal(size=(2, n, n)) / n**0.5
        ours = partial(grad(loop), Matrix(w), Matrix(x))

        def with_torch(w: np.ndarray = w, x: np.ndarray = x, ours: Any = ours) -> Timer:
            torch = peers.torch()
            weights, start = torch.tensor(w, requires_grad=True), torch.tensor(x)

            def theirs() -> Any:
                return torch.autograd.grad(loop(weights, start), weights)[0]

            np.testing.assert_allclose(ours(), theirs(), rtol=1e-8)
            return timer(theirs)

        work = f"the gradient of 50 products and tanhs, {n} x {n}"
        yield Row(work, timer(ours), {"PyTorch": with_torch}, 6)


def _product(work: str, a: np.ndarray, b: np.ndarray) -> Row:
    A, B, tolerance = Matrix(a), Matrix(b), b.shape[-2] * np.finfo(a.dtype).eps
    # Each side gets its own library's memory, in the same layout.
    A, B = (M if x.flags.c_contiguous else M.T.copy().T for M, x in ((A, a), (B, b)))
    np.testing.assert_allclose(A * B, a @ b, rtol=tolerance)

    def with_torch() -> Timer:
        x, y = (peers.torch().from_numpy(each).clone() for each in (a, b))
        np.testing.assert_allclose(A * B, (x @ y).numpy(), rtol=tolerance)
        return timer("x @ y", x=x, y=y)

    sides = {"NumPy": ready(timer("a @ b", a=a, b=b)), "PyTorch": with_torch}
    floor = limits().floor(2 * a.size * b.shape[-1], str(a.dtype)) if len(a) > 1 else None
    named = work in ("128 x 128 x 128", "1024 x 1024 x 1024") and a.dtype == "float32"
    headline = f"{len(a)} x {len(a)} product" * named
    return Row(f"{work}, {a.dtype}", timer("A * B", A=A, B=B), sides, 0.9, floor, headline)


def products() -> Iterator[Row]:
    mean = Mean("Those products' geometric mean", 1.15)
    return (replace(row, mean=mean) for row in _products())


def _products() -> Iterator[Row]:
    """m x k x n."""
    shapes = [(n, n, n) for n in (64, 128, 199, 512, 777, 1024, 2048)]
    shapes += [(16, 384, 1536), (2000, 500, 70), (70, 2048, 70), (1, 500, 700), (1, 2048, 2048)]
    for dtype in ("float32", "float64"):
        for m, k, n in shapes:
            a, b = RANDOM.random((m, k), dtype), RANDOM.random((k, n), dtype)
            yield _product(f"{m} x {k} x {n}", a, b)
        a, b = RANDOM.random((2, 500, 500), dtype)
        yield _product("500 x 500 x 500, A.T * B", a.T, b)
        yield _product("500 x 500 x 500, A * B.T", a, b.T)


def awkward() -> Iterator[Row]:
    """Products that fill the tile badly, and those whose zeros can be skipped."""
    shapes = [(2048, 2048, 1), (2048, 2048, 4), (4, 500, 700), (257, 130, 3), (257, 3, 257)]
    for m, k, n in [*shapes, (65, 129, 65)]:
        a, b = RANDOM.random((m, k), "float32"), RANDOM.random((k, n), "float32")
        yield _product(f"{m} x {k} x {n}", a, b)
    a, b = RANDOM.random((2000, 500), "float32"), RANDOM.random((2000, 8), "float32")
    yield _product("500 x 2000 x 8, A.T * B", a.T, b)
    for dtype in ("float32", "float64"):
        a, b = RANDOM.random((2, 10_000, 3, 3), dtype)
        yield replace(_product("10,000 of 3 x 3 x 3", a, b), floor=None)
    a, b = RANDOM.random((800, 500), "float32"), RANDOM.random((500, 200), "float32")
    for zeros in (0.5, 0.7, 0.9):
        thinned = a * (RANDOM.random(a.shape) > zeros)
        yield replace(_product(f"800 x 500 x 200, A {zeros:.0%} zeros", thinned, b), floor=None)


def kernels() -> Iterator[Row]:
    for shape in ((2048, 512), (2001, 499)):
        x, gamma, beta = (
            Matrix.normal(s, seed=0, dtype="float32") for s in (shape, *[shape[1]] * 2)
        )
        for name, ours, theirs in [
            ("softmax", partial(nn.softmax, x), "F.softmax(x, -1)"),
            (
                "layer norm",
                partial(nn.layer_norm, x, gamma, beta),
                "F.layer_norm(x, g.shape, g, b)",
            ),
            ("GELU", partial(nn.gelu, x), "F.gelu(x)"),
        ]:
            peer = partial(_torch_kernel, theirs, ours(), x=x, g=gamma, b=beta)
            work = f"{name}, {shape[0]} x {shape[1]}"
            yield Row(work, timer(ours), {"PyTorch": peer}, 1.3, headline=name * (shape[0] == 2048))


def _torch_kernel(statement: str, expected: Matrix, **operands: Matrix) -> Timer:
    torch = peers.torch()
    names = {name: torch.from_dlpack(x).clone() for name, x in operands.items()}
    names["F"] = torch.nn.functional
    assert expected.allclose(eval(statement, dict(names)).numpy(), atol=1e-5)
    return timer(statement, **names)


def layouts() -> Iterator[Row]:
    """Awkward strides should cost about as much as a copy and the plain product."""
    tall, B = Matrix.uniform(1024, 512, seed=0), Matrix.uniform(512, 512, seed=1)
    views = {"A[::2, ::-1] * B": tall[::2, ::-1], "Fortran-order A * B": tall[:512].T}
    for work, A in views.items():
        assert (A * B).allclose(np.asarray(A) @ np.asarray(B))
        ours, copied = timer("A * B", A=A, B=B), timer("A.copy() * B", A=A, B=B)
        yield Row(f"{work}, 512 x 512", ours, {"a copy first": ready(copied)})


def solving() -> Iterator[Row]:
    """Stacks and a Kalman filter. operations.py has the single calls."""
    for n in (2, 3, 4):
        a = RANDOM.normal(size=(10_000, n, n))
        assert Matrix(a).inv().allclose(np.linalg.inv(a))
        peer = {"NumPy": ready(timer(partial(np.linalg.inv, a)))}
        yield Row(f"the inverses of 10,000 matrices, {n} x {n}", timer(Matrix(a).inv), peer, 3)
    for states, measured in ((2, 1), (4, 2), (7, 3), (8, 4)):
        yield from _kalman_rows(states, measured)


def _kalman(la: Any, Q: Any, R: Any, F: Any, H: Any, x: Any, P: Any, seen: Any) -> Any:
    """The log-likelihood, but for a constant. `la` is the library's linear algebra."""
    total = 0.0
    for z in seen:
        x, P = F @ x, F @ P @ F.T + Q
        surprise, HP = z - H @ x, H @ P
        S = HP @ H.T + R
        gain = la.solve(S, HP).T
        x, P = x + gain @ surprise, P - gain @ HP
        total = total - (surprise @ la.solve(S, surprise) + la.slogdet(S)[1]) / 2
    return total


def _kalman_rows(states: int, measured: int) -> Iterator[Row]:
    turn = 0.95 * np.linalg.qr(RANDOM.normal(size=(states, states))).Q
    arrays = [0.1 * np.eye(states), np.eye(measured), turn, RANDOM.normal(size=(measured, states))]
    arrays += [np.zeros(states), np.eye(states), RANDOM.normal(size=(100, measured))]
    work = f"100 steps of a Kalman filter, {states} states, {measured} measured"
    ours, theirs = (
        partial(_kalman, Matrix, *map(Matrix, arrays)),
        partial(_kalman, np.linalg, *arrays),
    )
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-10)
    yield Row(work, timer(ours), {"NumPy": ready(timer(theirs))}, 4)
    slopes = partial(grad(partial(_kalman, Matrix), (0, 1)), *map(Matrix, arrays))

    def with_torch() -> Timer:
        torch = peers.torch()
        tensors = [torch.tensor(a, requires_grad=place < 2) for place, a in enumerate(arrays)]

        def backward() -> Any:
            return torch.autograd.grad(_kalman(torch.linalg, *tensors), tensors[:2])

        assert_close(slopes(), backward(), atol=1e-8)
        return timer(backward)

    yield Row(f"the gradient of {work}", timer(slopes), {"PyTorch": with_torch}, 6)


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
                {"loadtxt": ready(timer(partial(np.loadtxt, path, delimiter=",")))},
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
    yield Row("import, in a new process", ours, {"NumPy": ready(peer)}, target)
