"""Checking a module's backward against finite differences."""

import copy
import math
from collections.abc import Iterator
from typing import Any

from fwmatrix import Matrix, asmatrix, custom_gradient, testing

from .module import Module


def gradcheck(module: Module, *inputs: Any, rtol: float = 1e-5, **options: Any) -> bool:
    """Check `module.backward` on a float64 copy; raise AssertionError naming what is wrong.

    `inputs` and `options` go to `forward`. The gradient of each trainable parameter, and of each
    input that holds floats, is checked as by `fwmatrix.testing.assert_gradient`. Returns True.

    An input may be a tuple of matrices, as an LSTM's state is. If `forward` returns a tuple,
    `backward` gets an argument for each of its items.
    """
    pristine, title = module.astype("float64"), f"{type(module).__name__}.backward"
    pristine.zero_grad()
    weights = {name: p.value for name, p in pristine.parameters().items() if p.trainable}
    leaves = {f"input {place}": x for place, x in enumerate(_flattened(inputs))}
    varied = {name: Matrix(x) for name, x in leaves.items() if _holds_floats(x)}

    def forward(values: dict[str, Matrix]) -> tuple[Module, Any]:
        twin, given = copy.deepcopy((pristine, leaves | values))  # which draws the same dropout
        for name in weights:
            twin.parameters()[name].value = values[name]
        return twin, twin.forward(*_nested(inputs, iter(given.values())), **options)

    def backward(values: dict[str, Matrix], d_outputs: Any, earlier: Any = ()) -> Any:
        twin, _ = forward(values)
        for name in earlier:
            twin.parameters()[name].grad = earlier[name]
        returned = twin.backward(*copy.deepcopy(d_outputs))
        listed = _flattened(tuple(returned) if isinstance(returned, list | tuple) else (returned,))
        d_inputs = [asmatrix(d) for d in listed if d is not None]
        if len(d_inputs) < len(varied):
            raise AssertionError(
                f"backward returned {len(d_inputs)} gradients for {len(varied)} inputs"
            )
        found = {name: twin.parameters()[name].grad for name in weights}
        for (name, x), d in zip(varied.items(), d_inputs, strict=False):
            found[name] = d if d.shape == x.shape else x * math.nan
        return found

    @custom_gradient
    def run(values: dict[str, Matrix]) -> Any:
        def rule(*d_outputs: Any) -> Any:
            found = backward(values, d_outputs)
            rest = backward(values, d_outputs, {name: -found[name] for name in weights})
            for name in weights:  # adding the same again must cancel it
                if rest[name].norm() > rtol * found[name].norm() + 1e-9:
                    raise AssertionError(
                        f"{title} must add to the gradient of {name}, not overwrite it"
                    )
            return found

        output = forward(values)[1]
        return Matrix(output) if isinstance(output, list) else output, rule

    run.__name__ = title
    testing.assert_gradient(run, weights | varied, rtol=rtol)
    return True


def _is_group(x: Any) -> bool:
    """A tuple of numbers or of lists is data, and one of arrays is a group."""
    return isinstance(x, tuple) and any(getattr(item, "ndim", 0) for item in x)


def _flattened(group: tuple[Any, ...]) -> list[Any]:
    return [leaf for x in group for leaf in (_flattened(x) if _is_group(x) else [x])]


def _nested(like: tuple[Any, ...], leaves: Iterator[Any]) -> Any:
    """Undoes `_flattened`."""
    return tuple(_nested(x, leaves) if _is_group(x) else next(leaves) for x in like)


def _holds_floats(x: Any) -> bool:
    """Whether it is data to differentiate by, rather than ids or an option."""
    if isinstance(x, list | tuple):
        return any(isinstance(item, float) or _holds_floats(item) for item in x)
    return getattr(x, "ndim", 0) > 0 and getattr(getattr(x, "dtype", None), "kind", "") == "f"
