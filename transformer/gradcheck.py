"""Checking a backward against finite differences."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, concatenate

from .layers.module import Module

STEP = 1e-6  # in float64, rounding and curvature then both cost about 1e-10
DIRECTIONS = 5
NOISE = 1e-14  # of a value, relative to the terms that it sums


def gradcheck(module: Module, *inputs: Any, rtol: float = 1e-5, **options: Any) -> bool:
    """Check `module.backward` on a float64 copy; raise AssertionError naming what is wrong.

    `inputs` and `options` go to `forward`. The gradient of each trainable parameter and of each
    input that holds floats is compared with a central difference along a few random directions.
    Most must agree, since one may cross a kink such as ReLU's. Returns True.

    An input may be a tuple of matrices, as an LSTM's state is. If `forward` returns a tuple,
    `backward` gets an argument for each of its items.
    """
    pristine = module.astype("float64")
    pristine.zero_grad()
    leaves = [Matrix(x, "float64") if _holds_floats(x) else x for x in _flattened(inputs, True)]
    varied = [i for i, x in enumerate(leaves) if isinstance(x, Matrix)]
    generator = Generator(0)

    def run(what: str | int | None = None, step: Any = 0) -> tuple[Module, Any]:
        """A forward with one parameter or input moved. A fresh copy draws the same dropout."""
        twin, moved = copy.deepcopy((pristine, leaves))
        if isinstance(what, str):
            twin.parameters()[what].value += step
        elif what is not None:
            moved[what] += step
        return twin, twin.forward(*_nested(inputs, iter(moved), True), **options)

    def run_backward(twin: Module) -> Any:
        given = _nested((result,), (d.copy() for d in d_outputs))[0]
        return twin.backward(*given) if isinstance(result, tuple) else twin.backward(given)

    twin, result = run()
    output = _joined(result)
    if output != _joined(run()[1]):
        raise AssertionError("forward gives NaN, or another result on each copy of the module")
    d_outputs = [Matrix.normal(asmatrix(y).shape, seed=generator) for y in _flattened((result,))]
    d_output = _joined(tuple(d_outputs))
    returned = run_backward(twin)
    listed = _flattened(tuple(returned) if isinstance(returned, list) else (returned,))
    d_inputs = [gradient for gradient in listed if gradient is not None]
    if len(d_inputs) < len(varied):
        raise AssertionError(
            f"backward returned {len(d_inputs)} gradients for {len(varied)} inputs"
        )

    def slope(what: str | int, direction: Matrix) -> float:
        change = _joined(run(what, STEP * direction)[1]) - _joined(run(what, -STEP * direction)[1])
        return change.hadamard(d_output).sum() / (2 * STEP)

    noise = NOISE * abs(output.hadamard(d_output)).sum() / STEP
    agrees = partial(_agrees, rtol=rtol, noise=noise, generator=generator)
    gradients = {name: p.grad for name, p in twin.parameters().items() if p.trainable}
    wrong = [name for name, grad in gradients.items() if not agrees(grad, partial(slope, name))]
    for i, gradient in zip(varied, map(asmatrix, d_inputs), strict=False):
        if gradient.shape != leaves[i].shape or not agrees(gradient, partial(slope, i)):
            wrong.append(f"input {i}")
    if wrong:
        raise AssertionError(
            f"{type(module).__name__}.backward gives a wrong gradient for {', '.join(wrong)}"
        )

    twin = run()[0]
    for name, gradient in gradients.items():
        twin.parameters()[name].grad = -gradient
    run_backward(twin)
    for name, gradient in gradients.items():  # adding the same again must cancel it
        if _length(twin.parameters()[name].grad) > rtol * _length(gradient) + noise:
            raise AssertionError(
                f"{type(module).__name__}.backward must add to the gradient of {name}, but "
                "overwrites it"
            )
    return True


def _is_group(x: Any, of_inputs: bool) -> bool:
    """Among inputs, a tuple of numbers or of lists is data, and one of arrays is a group."""
    return isinstance(x, tuple) and not (of_inputs and not any(getattr(i, "ndim", 0) for i in x))


def _flattened(group: tuple[Any, ...], of_inputs: bool = False) -> list[Any]:
    parts = (_flattened(x, of_inputs) if _is_group(x, of_inputs) else [x] for x in group)
    return [leaf for part in parts for leaf in part]


def _nested(like: tuple[Any, ...], leaves: Iterator[Any], of_inputs: bool = False) -> Any:
    """Undoes `_flattened`."""
    return tuple(
        _nested(x, leaves, of_inputs) if _is_group(x, of_inputs) else next(leaves) for x in like
    )


def _joined(result: Any) -> Matrix:
    parts = [asmatrix(y, "float64") for y in _flattened((result,))]
    return concatenate([part.reshape(part.size) for part in parts])


def _length(x: Matrix) -> float:
    return math.sqrt(x.hadamard(x).sum())


def _agrees(
    gradient: Matrix,
    slope: Callable[[Matrix], float],
    *,
    rtol: float,
    noise: float,
    generator: Generator,
) -> bool:
    # Along a standard normal direction, the slope is about as large as the gradient is long.
    allowed = rtol * _length(gradient) + noise
    passed = 0
    for tried in range(1, DIRECTIONS + 1):
        direction = Matrix.normal(gradient.shape, seed=generator)
        passed += abs(slope(direction) - gradient.hadamard(direction).sum()) <= allowed
        if max(passed, tried - passed) > DIRECTIONS // 2:
            break
    return passed > DIRECTIONS // 2


def _holds_floats(x: Any) -> bool:
    """Whether it is data to differentiate by, rather than ids or an option."""
    if isinstance(x, list | tuple):
        return any(isinstance(item, float) or _holds_floats(item) for item in x)
    return getattr(x, "ndim", 0) > 0 and getattr(getattr(x, "dtype", None), "kind", "") == "f"
