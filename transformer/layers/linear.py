"""The affine map, and the two-layer network made of it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, nn

from .module import Module, Seed, check_sizes
from .parameter import Parameter

ACTIVATIONS: dict[str, tuple[Callable[..., Matrix], Callable[..., Matrix]]] = {
    "relu": (nn.relu, nn.relu_backward),
    "gelu": (nn.gelu, nn.gelu_backward),
    "gelu_tanh": (partial(nn.gelu, approximate=True), partial(nn.gelu_backward, approximate=True)),
    "silu": (nn.silu, nn.silu_backward),
    "tanh": (Matrix.tanh, lambda d_out, x: d_out.hadamard(1 - x.tanh().power(2))),
}
_PASSES = frozenset(["forward", "backward"])
NARROWEST_PACKED = 16  # a head of a few classes would be mostly padding, and is best left exact


def glorot(d_in: int, d_out: int, dtype: Any, seed: Seed) -> Parameter:
    """Uniform weights that keep the variance of both a signal and its gradient."""
    limit = math.sqrt(6 / (d_in + d_out))
    return Parameter._drawn(
        Matrix.uniform, d_in, d_out, low=-limit, high=limit, seed=seed, dtype=dtype
    )


class Linear(Module):
    """y = x weight + bias, from (..., d_in) to (..., d_out). The weights start as Glorot's."""

    def __init__(
        self, d_in: int, d_out: int, *, bias: bool = True, dtype: Any = "float32", seed: Seed = None
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_in=d_in, d_out=d_out)
        self.weight = glorot(d_in, d_out, dtype, seed)
        self.bias = Parameter(Matrix.zeros(d_out)) if bias else None

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        return Linear._consume(self, self._private(x))

    def _consume(self, x: Any, activation: str | None = None) -> Matrix:
        x, bias = asmatrix(x, self.dtype), self.bias.stored if self.bias else None
        self._keep(x)
        return nn.linear(x, self.weight.stored, bias, activation=activation)

    def backward(self, d_out: Any, *, rectified: bool = False) -> Matrix:
        """With `rectified`, x came from a ReLU, and the gradient goes back through that too."""
        (x,) = self._take()
        d_out, weight, bias = asmatrix(d_out, self.dtype), self.weight, self.bias
        if bias is None:
            d_x, d_weight = nn.linear_backward(d_out, x, weight.stored, rectified=rectified)
        else:
            d_x, d_weight, d_bias = nn.linear_backward(
                d_out, x, weight.stored, bias.stored, rectified=rectified
            )
            bias._accumulate(d_bias)
        weight._accumulate(d_weight)
        return d_x

    def _pack(self, precision: str | None) -> None:
        if min(self.weight.shape) >= NARROWEST_PACKED:
            self.weight._pack(precision)


class FeedForward(Module):
    """y = activation(x W1 + b1) W2 + b2 at each position, through `d_ff` hidden units.

    The activation is "relu", "gelu", "gelu_tanh", "silu" or "tanh".
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        *,
        activation: str = "relu",
        dtype: Any = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, d_ff=d_ff)
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r}")
        generator = Generator(seed)
        self.activation = activation
        self.linear1 = Linear(d_model, d_ff, dtype=dtype, seed=generator)
        self.linear2 = Linear(d_ff, d_model, dtype=dtype, seed=generator)

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        return FeedForward._consume(self, self._private(x))

    def _consume(self, x: Any) -> Matrix:
        first = self.linear1
        # ReLU's output is all that its gradient needs. The others need their input, in training.
        fusable = self.activation == "relu" or not self.training
        if fusable and _is_plain(first):
            hidden = active = first._consume(x, self.activation)
        else:
            hidden = first._consume(x)
            active = ACTIVATIONS[self.activation][0](hidden)
        self._keep(hidden)
        return self.linear2._consume(active)

    def backward(self, d_out: Any) -> Matrix:
        (hidden,) = self._take()
        if self.activation == "relu" and _is_plain(self.linear2):
            d_hidden = self.linear2.backward(d_out, rectified=True)
        else:
            d_hidden = ACTIVATIONS[self.activation][1](self.linear2.backward(d_out), hidden)
        return self.linear1.backward(d_hidden)


def _is_plain(layer: Module) -> bool:
    """Whether it is a Linear that a user has neither subclassed nor patched."""
    return type(layer) is Linear and _PASSES.isdisjoint(layer.__dict__)
