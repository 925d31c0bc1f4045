"""Checking a gradient against central differences."""

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fwmatrix._matrix.generator import Generator
from fwmatrix._matrix.matrix import Matrix, asmatrix, concatenate, grad, leaves_of, nested_as

STEP = 1e-6  # for an element near 1, rounding and curvature then both cost about 1e-10
RELATIVE_STEPS = 1e-9, 1e-4  # the least and the most, as a share of the element
DIRECTIONS = 5
NOISE = 1e-14  # of a value, relative to the terms that it sums


def assert_gradient(function: Callable[..., Any], *inputs: Any, rtol: float = 1e-5) -> None:
    """Assert that the tape's gradient of `function` agrees with central differences.

    Each input is a Matrix, an array, a float, or a tuple, list or dict of them, and is taken in
    float64. The result may be any of those too. The slopes along a few random directions are
    compared, and most must agree, since one may cross a kink such as ReLU's. Each element's step
    follows its size. A symmetric input stays symmetric if `function` refuses any other.

    >>> assert_gradient(lambda A, b: A.solve(b), Matrix([[2, 1], [0, 3]]), Matrix([1, 2]))
    >>> assert_gradient(Matrix.cholesky, Matrix([[2, 1], [1, 3]]))
    """
    __tracebackhide__ = True
    generator = Generator(0)
    paths, given = zip(*leaves_of(inputs), strict=True) if inputs else ((), ())
    values = [float(x) if isinstance(x, numbers.Real) else Matrix(x, "float64") for x in given]

    def output_at(values: list[Any]) -> Matrix:
        result = function(*nested_as(inputs, [x * 1 for x in values]))  # copies, to write to
        parts = [asmatrix([y] if isinstance(y, numbers.Real) else y) for _, y in leaves_of(result)]
        return concatenate([part.astype("float64").reshape(part.size) for part in parts])

    def weighted_with(place: int, x: NDArray[Any]) -> float:
        moved = Matrix(x) if isinstance(values[place], Matrix) else float(x[0])
        return float((output_at([*values[:place], moved, *values[place + 1 :]]) - output) @ weights)

    output = output_at(values)
    if output != output_at(values):
        raise AssertionError(f"{_name(function)} gives NaN, or another result each time")
    weights = Matrix.ones(1) if output.size == 1 else Matrix.normal(output.size, seed=generator)
    noise = NOISE * abs(output.hadamard(weights)).sum()
    faults = {}
    for place, gradient in enumerate(grad(lambda values: output_at(values) @ weights)(values)):
        x, change = np.atleast_1d(values[place]), partial(weighted_with, place)
        probe = _Probe(change, x, np.atleast_1d(gradient), _needs_symmetry(change, x))
        if (step := probe.wrong_step(rtol, noise, generator)) is not None:
            faults[_input_name(paths[place])] = probe.worst_element(step)
    if faults:
        heading = f"{_name(function)} gives a wrong gradient for {', '.join(faults)}"
        lines = [f"  {name} {fault}" for name, fault in faults.items()]
        lines += ["  (for the sum of the result's elements, with random weights)"] * (
            output.size > 1
        )
        raise AssertionError("\n".join([heading, *lines]))


class _Probe(NamedTuple):
    """A number as a function of one input, near `x`."""

    function: Callable[[NDArray[Any]], float]
    x: NDArray[Any]
    gradient: NDArray[Any]  # the tape's
    is_symmetric: bool  # whether every step must be

    def changes(self, step: NDArray[Any]) -> tuple[float, float]:
        """Over one step: by the tape, and by differences."""
        ahead, behind = self.x + step, self.x - step
        taken = np.where(np.isfinite(self.x), ahead, 0) - np.where(np.isfinite(self.x), behind, 0)
        measured = self.function(ahead) - self.function(behind)
        return float(np.vdot(self.gradient, taken)) / 2, measured / 2

    def error(self, step: NDArray[Any]) -> float:
        predicted, measured = self.changes(step)
        return float(np.nan_to_num(abs(predicted - measured), nan=np.inf, posinf=np.inf))

    def wrong_step(self, rtol: float, noise: float, generator: Generator) -> NDArray[Any] | None:
        """One along which the gradient is wrong, if it is along most."""
        sizes = _step_sizes(self.x)
        if np.linalg.norm(self.gradient * sizes) < 10 * noise:  # rounding would hide any fault
            sizes = np.maximum(sizes, STEP)
        # Along a standard normal direction, the slope is about as large as the gradient is long.
        allowed, passed = rtol * np.linalg.norm(self.gradient * sizes) + noise, 0
        for tried in range(1, DIRECTIONS + 1):
            step: NDArray[Any] = sizes * np.asarray(Matrix.normal(self.x.shape, seed=generator))
            step = (step + step.swapaxes(-1, -2)) / 2 if self.is_symmetric else step
            passed += self.error(step) <= allowed < np.inf
            if passed > DIRECTIONS // 2:
                return None
            if tried - passed > DIRECTIONS // 2:
                break
        return step

    def worst_element(self, step: NDArray[Any]) -> str:
        """Found by halving the elements that take the step, and keeping the worse half."""

        def only(places: NDArray[Any]) -> NDArray[Any]:
            moves = np.zeros(step.shape, bool)
            moves.flat[places] = True
            return np.where(moves | moves.swapaxes(-1, -2) if self.is_symmetric else moves, step, 0)

        places = np.arange(step.size)
        while len(places) > 1:
            places = max(np.array_split(places, 2), key=lambda half: self.error(only(half)))
        by_tape, measured = (change / only(places).sum() for change in self.changes(only(places)))
        at = [int(i) for i in np.unravel_index(places[0], step.shape)]
        where = f" at {at}" if step.size > 1 else ""
        return f"has {by_tape:.8g}{where} by the tape, and {measured:.8g} by differences"


def _step_sizes(x: NDArray[Any]) -> NDArray[Any]:
    """STEP, but not so large as to cross zero, nor so small as to be lost in rounding.

    An element with no size of its own, such as 0, has the largest one's, up to 1.
    """
    sizes = np.where(np.isfinite(x), np.abs(x), 0)
    sizes = np.where(sizes > 0, sizes, min(sizes.max(initial=0), 1) or 1)
    return np.clip(STEP, *(share * sizes for share in RELATIVE_STEPS))


def _needs_symmetry(function: Callable[[NDArray[Any]], float], x: NDArray[Any]) -> bool:
    """Whether `x` is symmetric, and `function` takes it but refuses a lopsided one."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or not np.isfinite(x).all():
        return False
    size = np.abs(x).max(initial=0) or 1
    if np.abs(x - x.swapaxes(-1, -2)).max(initial=0) > 1e-8 * size:
        return False
    try:
        with np.errstate(all="ignore"):
            function(x + np.triu(np.full(x.shape, size / 64), 1))
    except ValueError:
        return True
    return False


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "the function")


def _input_name(path: tuple[Any, ...]) -> str:
    """Its name in the innermost dict, or "input", and then its places."""
    name = "input"
    for key in path:
        name = f"{name} {key}" if isinstance(key, int) else str(key)
    return name
