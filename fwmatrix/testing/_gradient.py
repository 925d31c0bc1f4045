"""Checking a gradient against central differences."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

from fwmatrix._matrix.generator import Generator
from fwmatrix._matrix.matrix import Matrix, asmatrix, concatenate, grad

STEP = 1e-6  # in float64, rounding and curvature then both cost about 1e-10
DIRECTIONS = 5
NOISE = 1e-14  # of a value, relative to the terms that it sums


def assert_gradient(function: Callable[..., Any], *inputs: Any, rtol: float = 1e-5) -> None:
    """Assert that the tape's gradient of `function` agrees with central differences.

    Each input is a Matrix, an array, a float, or a tuple, list or dict of them, and is taken in
    float64. The result may be any of those too. The slopes along a few random directions are
    compared, and most must agree, since one may cross a kink such as ReLU's.

    >>> assert_gradient(lambda A, b: A.solve(b), Matrix([[2, 1], [0, 3]]), Matrix([1, 2]))
    """
    __tracebackhide__ = True
    generator = Generator(0)
    names, given = zip(*_leaves(inputs), strict=True) if inputs else ((), ())
    values = [float(x) if isinstance(x, numbers.Real) else Matrix(x, "float64") for x in given]

    def output_at(values: list[Any]) -> Matrix:
        result = function(*_nested(inputs, iter([x * 1 for x in values])))  # copies, to write to
        parts = [asmatrix([y] if isinstance(y, numbers.Real) else y) for _, y in _leaves((result,))]
        return concatenate([part.astype("float64").reshape(part.size) for part in parts])

    output = output_at(values)
    if output != output_at(values):
        raise AssertionError(f"{_name(function)} gives NaN, or another result each time")
    weights = Matrix.normal(output.size, seed=generator)
    noise = NOISE * abs(output.hadamard(weights)).sum() / STEP

    def slope(place: int, direction: Matrix) -> float:
        step = STEP * (direction if isinstance(values[place], Matrix) else direction[0])
        ahead, behind = (
            output_at([x + sign * step if i == place else x for i, x in enumerate(values)])
            for sign in (1, -1)
        )
        return float((ahead - behind) @ weights) / (2 * STEP)

    def agrees(place: int, gradient: Matrix) -> bool:
        # Along a standard normal direction, the slope is about as large as the gradient is long.
        allowed, passed = rtol * gradient.norm() + noise, 0
        for tried in range(1, DIRECTIONS + 1):
            direction = Matrix.normal(gradient.shape, seed=generator)
            passed += abs(slope(place, direction) - gradient.hadamard(direction).sum()) <= allowed
            if max(passed, tried - passed) > DIRECTIONS // 2:
                break
        return passed > DIRECTIONS // 2

    gradients = grad(lambda values: output_at(values) @ weights)(values)
    wrong = [
        names[place]
        for place, gradient in enumerate(gradients)
        if not agrees(place, gradient if isinstance(gradient, Matrix) else Matrix([gradient]))
    ]
    if wrong:
        raise AssertionError(f"{_name(function)} gives a wrong gradient for {', '.join(wrong)}")


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "the function")


def _leaves(nest: Any, name: str = "input") -> Iterator[tuple[str, Any]]:
    """Each with its name: its key in a dict, or its place."""
    for key, item in nest.items() if isinstance(nest, dict) else enumerate(nest):
        own = str(key) if isinstance(nest, dict) else f"{name} {key}"
        yield from _leaves(item, own) if isinstance(item, tuple | list | dict) else [(own, item)]


def _nested(like: Any, leaves: Iterator[Any]) -> Any:
    """Undoes `_leaves`."""
    if isinstance(like, dict):
        return {key: _nested(item, leaves) for key, item in like.items()}
    if isinstance(like, tuple | list):
        parts = [_nested(item, leaves) for item in like]
        return parts if isinstance(like, list) else tuple(parts)
    return next(leaves)
