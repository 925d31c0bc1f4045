"""The affine map, the activations, and the two-layer network made of them."""

import math
from collections.abc import Callable
from functools import partial

import fwmatrix
from fwmatrix import Generator, Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import (
    CALIBRATION,
    Contents,
    Lengths,
    Module,
    Packing,
    Parameter,
    Seed,
    bypassable,
    check_choice,
    check_sizes,
)

ACTIVATIONS: dict[str, Callable[[Matrix], Matrix]] = {
    "relu": nn.relu,
    "relu2": nn.relu2,
    "gelu": nn.gelu,
    "gelu_tanh": partial(nn.gelu, approximate=True),
    "silu": nn.silu,
    "tanh": fwmatrix.tanh,
    "sigmoid": nn.sigmoid,
    "softmax": nn.softmax,
    "swiglu": partial(nn.gated, activation="silu"),
    "geglu": partial(nn.gated, activation="gelu"),
    "geglu_tanh": partial(nn.gated, activation="gelu_tanh"),
    "reglu": partial(nn.gated, activation="relu"),
}
FUSED = frozenset(["relu", "relu2", "gelu", "gelu_tanh", "silu", "tanh", "sigmoid"])
GATED = ("swiglu", "geglu", "geglu_tanh", "reglu")  # which halve the width
NARROWEST_PACKED = 16  # a head of a few classes would be mostly padding, and is best left exact


def glorot(d_in: int, d_out: int, dtype: DTypeLike, seed: Seed) -> Parameter:
    """Uniform weights that keep the variance of both a signal and its gradient."""
    limit = math.sqrt(6 / (d_in + d_out))
    return Parameter._drawn(
        Matrix.uniform, d_in, d_out, low=-limit, high=limit, seed=seed, dtype=dtype
    )


class Linear(Module):
    """y = x weight + bias, from (..., d_in) to (..., d_out). The weights start as Glorot's."""

    def __init__(
        self,
        d_in: int,
        d_out: int,
        *,
        bias: bool = True,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_in=d_in, d_out=d_out)
        self.weight = glorot(d_in, d_out, dtype, seed)
        self.bias = Parameter(Matrix.zeros(d_out)) if bias else None

    @bypassable
    def forward(
        self, x: MatrixLike, *, lengths: Lengths = None, activation: str | None = None
    ) -> Matrix:
        """With one of `nn.linear`'s activations, that is fused into the product."""
        x, bias = asmatrix(x, self.dtype), self.bias.stored if self.bias else None
        if calibrate := CALIBRATION.get():
            calibrate(self.weight, x)
        return nn.linear(x, self.weight.stored, bias, activation=activation)

    def _packings(self, precision: str | None) -> dict[Parameter, Packing]:
        is_wide = min(self.weight.shape) >= NARROWEST_PACKED
        return {self.weight: Packing(precision)} if is_wide else {}


class Activation(Module):
    """y = function(x). One of ACTIVATIONS, given by its name, can be saved."""

    def __init__(
        self, function: str | Callable[[Matrix], Matrix], *, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__(dtype=dtype)
        if not callable(function):
            check_choice("a layer that is not a Module or a function", function, ACTIVATIONS)
        self.function = function

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        function = self.function if callable(self.function) else ACTIVATIONS[self.function]
        return function(asmatrix(x, self.dtype))


class FeedForward(Module):
    """y = activation(x W1 + b1) W2 + b2 at each position, through `d_ff` hidden units.

    The activation is "relu", "relu2", "gelu", "gelu_tanh", "silu" or "tanh". With "swiglu",
    "geglu", "geglu_tanh" or "reglu", W1 is twice as wide, and SiLU, GELU or ReLU of its first half
    gates the second.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        *,
        activation: str = "relu",
        bias: bool = True,
        dtype: DTypeLike = "float32",
        seed: Seed = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model, d_ff=d_ff)
        check_choice("activation", activation, ACTIVATIONS)
        seed, width = Generator(seed), 2 * d_ff if activation in GATED else d_ff
        self.activation = activation
        self.linear1 = Linear(d_model, width, bias=bias, dtype=dtype, seed=seed)
        self.linear2 = Linear(d_ff, d_model, bias=bias, dtype=dtype, seed=seed)

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        first, activation = self.linear1, self.activation
        if activation in FUSED and isinstance(first, Linear) and first._can_bypass_forward():
            return self.linear2.forward(first.forward(x, activation=activation))
        return self.linear2.forward(ACTIVATIONS[activation](first.forward(x)))

    def _fused(self) -> dict[str, list[int]]:
        is_gated = self.activation in GATED
        return {"linear1": [self.linear1.weight.shape[1] // 2] * 2} if is_gated else {}


def fused_widths(model: Module) -> dict[str, list[int]]:
    """Each of a model's Linears by name, with the widths of the maps that it holds side by side."""
    modules = Contents(model).modules
    widths = {n: [m.weight.shape[1]] for n, m in modules.items() if isinstance(m, Linear)}
    for name, module in modules.items():
        widths |= {f"{name}.{own}".lstrip("."): parts for own, parts in module._fused().items()}
    return widths
