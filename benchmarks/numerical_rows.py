"""Everyday numerical work, in a process that has imported PyTorch.

PyTorch's many objects slow Python's garbage collector, which stays on, as it does for a user.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import peers
from operation_table import FOUR_AXES, operands, stacked_operands
from operations import check
from timing import Mean, Row, Timer, ready, timer

import fwmatrix
from fwmatrix import Matrix
from fwmatrix.testing import assert_close

STEPS = 100


def numerical() -> Iterator[Row]:
    with suppress(ModuleNotFoundError):
        peers.torch()
    for dimensions, target in ((2, 1.1), (4, 1.5)):
        yield from _filter_rows(dimensions, target)
    yield from _kernel_rows()
    for ours, theirs in (("A.T + B.T", "a.T + b.T"), ("A.argmax(1)", "a.argmax(1)")):
        yield _operation(ours, theirs, operands(400, "float64"), "400 x 400", target=0.9)
    yield _hessian_row()
    yield _jacobian_row()
    names, mean = stacked_operands(), Mean("The four-axis operations' geometric mean", 1.3)
    for ours, theirs in FOUR_AXES.items():
        yield _operation(ours, theirs, names, " x ".join(map(str, names["a"].shape)), mean=mean)


def _operation(ours: str, theirs: str, names: dict[str, Any], size: str, **goal: Any) -> Row:
    check(ours, theirs, names)
    peer = {"NumPy": ready(timer(theirs, **names))}
    return Row(f"`{ours}`, {size}", timer(ours, **names), peer, **goal)


def _tracking(dimensions: int) -> list[np.ndarray]:
    """Q, R, F, H, x, P and what is seen, of samples/kalman.py's point in that many dimensions."""
    random, one = np.random.default_rng(dimensions), np.eye(dimensions)
    move, push = np.kron([[1, 1], [0, 1]], one), np.kron([[0.5], [1]], one)
    path = random.normal(0, 0.2, (STEPS, dimensions)).cumsum(0).cumsum(0)
    see, start = np.eye(dimensions, 2 * dimensions), np.zeros(2 * dimensions)
    seen = path + random.normal(0, 3, path.shape)
    return [0.04 * push @ push.T, 9 * one, move, see, start, np.eye(2 * dimensions), seen]


def _step(la: Any, Q: Any, R: Any, F: Any, H: Any, x: Any, P: Any, z: Any) -> tuple[Any, Any, Any]:
    """The next x and P, and the log-likelihood of z. `la` is the library's linear algebra."""
    x, P = F @ x, F @ P @ F.T + Q
    surprise, S = z - H @ x, H @ P @ H.T + R
    gain = la.solve(S, H @ P).T
    misfit = (surprise @ la.solve(S, surprise) + la.slogdet(S)[1]) / 2
    return x + gain @ surprise, P - gain @ H @ P, -misfit - len(z) / 2 * math.log(2 * math.pi)


def _likelihood(la: Any, Q: Any, R: Any, F: Any, H: Any, x: Any, P: Any, seen: Any) -> Any:
    total = 0.0
    for z in seen:
        x, P, likelihood = _step(la, Q, R, F, H, x, P, z)
        total = total + likelihood
    return total


def _with_jax(arrays: list[np.ndarray], expected: Any, differentiate: bool) -> Timer:
    jax = peers.jax()

    def likelihood(Q: Any, R: Any, F: Any, H: Any, x: Any, P: Any, seen: Any) -> Any:
        def step(state: Any, z: Any) -> Any:
            x, P, likelihood = _step(jax.numpy.linalg, Q, R, F, H, *state, z)
            return (x, P), likelihood

        return jax.lax.scan(step, (x, P), seen)[1].sum()

    compiled = jax.jit(jax.grad(likelihood, (0, 1)) if differentiate else likelihood)
    given = [jax.numpy.asarray(each) for each in arrays]
    assert_close(expected, compiled(*given), rtol=1e-9, atol=1e-9)
    return timer(lambda: jax.block_until_ready(compiled(*given)))


def _filter_rows(dimensions: int, target: float) -> Iterator[Row]:
    arrays, likelihood = _tracking(dimensions), partial(_likelihood, Matrix)
    work = f"{STEPS} steps of a Kalman filter, {2 * dimensions} states"
    for name, function, least in (
        (work, likelihood, target),
        (f"the gradient of {work}", fwmatrix.grad(likelihood, (0, 1)), 1.2),
    ):
        ours = partial(function, *map(Matrix, arrays))
        peer = partial(_with_jax, arrays, ours(), function is not likelihood)
        yield Row(name, timer(ours), {"JAX": peer}, least)


def _hessian_row() -> Row:
    arrays = _tracking(2)
    ours = partial(fwmatrix.hessian(partial(_likelihood, Matrix), 1), *map(Matrix, arrays))

    def with_torch() -> Timer:
        torch = peers.torch()
        Q, R, *rest = map(torch.tensor, arrays)

        def theirs() -> Any:
            return torch.autograd.functional.hessian(
                lambda R: _likelihood(torch.linalg, Q, R, *rest), R, vectorize=True
            )

        assert_close(ours(), theirs().numpy(), atol=1e-9)
        return timer(theirs)

    work = f"the Hessian of {STEPS} steps, 4 states, in the measurement noise"
    return Row(work, timer(ours), {"PyTorch": with_torch}, 10)


def _jacobian_row() -> Row:
    """Of a exp(-k t) + c - y. Each side takes the NumPy vector that SciPy's solvers pass."""
    t, p = np.linspace(0, 4, 500), np.array([2.5, 1.3, 0.5])
    y = 2 * np.exp(-t) + np.random.default_rng(0).normal(0.4, 0.1, len(t))

    def residuals(exp: Callable[[Any], Any], t: Any, y: Any, p: Any) -> Any:
        return p[0] * exp(-p[1] * t) + p[2] - y

    ours = partial(fwmatrix.jacobian(partial(residuals, fwmatrix.exp, Matrix(t), Matrix(y))), p)

    def with_scipy() -> Timer:
        from scipy.optimize import approx_fprime

        theirs = partial(approx_fprime, p, partial(residuals, np.exp, t, y))
        assert_close(ours(), theirs(), atol=1e-6)
        return timer(theirs)

    work = "the Jacobian of 500 residuals in 3 parameters"
    return Row(work, timer(ours), {"SciPy's finite differences": with_scipy}, 1)


def _kernel_rows() -> Iterator[Row]:
    """An RBF kernel on 400 points in [0, 10], plus 1e-10 I. Its condition number is 1e12."""
    x = np.linspace(0, 10, 400)
    k, y = np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + 1e-10 * np.eye(400), np.sin(x)
    for name, arrays in {"cholesky": [k], "solve": [k, y], "slogdet": [k]}.items():
        ours = partial(_without_warnings, getattr(Matrix, name), *map(Matrix, arrays))
        theirs = partial(getattr(np.linalg, name), *arrays)
        size = np.abs(theirs()).max()
        np.testing.assert_allclose(ours(), theirs(), atol=1e-3 * size)
        work = f"{name} of an ill-conditioned kernel matrix, 400 x 400"
        yield Row(work, timer(ours), {"NumPy": ready(timer(theirs))}, 0.33)


def _without_warnings(function: Callable[..., Any], *arguments: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        return function(*arguments)
