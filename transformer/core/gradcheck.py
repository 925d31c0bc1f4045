"""Checking a module's gradients against finite differences."""

import copy

from fwmatrix import Matrix, testing

from .module import Module
from .types import Json


def gradcheck(module: Module, *inputs: object, rtol: float = 1e-5, **options: object) -> bool:
    """`fwmatrix.testing.assert_gradient`, of `module.forward` on a float64 copy. Returns True.

    `inputs` and `options` go to `forward`. It checks the gradient of each trainable parameter, and
    of each input that holds floats or is a tuple of matrices, as an LSTM's state is.
    """
    pristine = module.astype("float64")
    weights = {name: p.value for name, p in pristine.parameters().items() if p.trainable}
    given: Json = {f"input {place}": x for place, x in enumerate(inputs)}
    varied = {name: _as_matrices(x) for name, x in given.items() if _holds_floats(x)}

    def forward(values: Json) -> object:
        duplicate = copy.deepcopy(pristine)  # which draws the same dropout each time
        for name in weights:
            duplicate.parameters()[name].value = values[name]
        return duplicate.forward(*(values.get(name, x) for name, x in given.items()), **options)

    forward.__name__ = type(module).__name__
    testing.assert_gradient(forward, weights | varied, rtol=rtol)
    return True


def _as_matrices(x: object) -> object:
    """A tuple of numbers or of lists is one matrix, and a tuple of arrays is several."""
    is_group = isinstance(x, tuple) and any(getattr(item, "ndim", 0) for item in x)
    return x if is_group else Matrix(x)  # type: ignore[arg-type]


def _holds_floats(x: object) -> bool:
    """Whether it is data to differentiate by, rather than ids or an option."""
    if isinstance(x, list | tuple):
        return any(isinstance(item, float) or _holds_floats(item) for item in x)
    return getattr(x, "ndim", 0) > 0 and getattr(getattr(x, "dtype", None), "kind", "") == "f"
