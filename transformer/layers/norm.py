"""Layer and RMS normalisation, and vectors of length 1."""

from fwmatrix import Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Parameter, check_choice, check_sizes


class LayerNorm(Module):
    """y = (x - mean) / sqrt(var + eps) gamma + beta, over the last axis. beta is the `bias`."""

    def __init__(
        self, d_model: int, *, eps: float = 1e-5, bias: bool = True, dtype: DTypeLike = "float32"
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model)
        self.eps = eps
        self.gamma = Parameter(Matrix.ones(d_model))
        self.beta = Parameter(Matrix.zeros(d_model)) if bias else None

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        beta = self.beta.stored if self.beta else None
        return nn.layer_norm(asmatrix(x, self.dtype), self.gamma.stored, beta, self.eps)


class RMSNorm(Module):
    """y = x / sqrt(mean(x^2) + eps) gamma, over the last axis."""

    def __init__(self, d_model: int, *, eps: float = 1e-5, dtype: DTypeLike = "float32") -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model)
        self.eps = eps
        self.gamma = Parameter(Matrix.ones(d_model))

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        return nn.rms_norm(asmatrix(x, self.dtype), self.gamma.stored, self.eps)


class Normalize(Module):
    """y = x / |x|, over the last axis. Zeros stay zeros."""

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        return unit_rows(asmatrix(x, self.dtype))


def unit_rows(x: Matrix) -> Matrix:
    return x.divide(x.power(2).sum(axis=-1, keepdims=True).maximum(1e-24).sqrt())


def new_norm(kind: str, d_model: int, eps: float, bias: bool, dtype: DTypeLike) -> Module:
    check_choice("norm", kind, ("layer", "rms"))
    if kind == "rms":
        return RMSNorm(d_model, eps=eps, dtype=dtype)
    return LayerNorm(d_model, eps=eps, bias=bias, dtype=dtype)
