"""Layer normalisation."""

from typing import Any

from fwmatrix import Matrix, asmatrix, nn

from .module import Module, check_sizes
from .parameter import Parameter


class LayerNorm(Module):
    """y = (x - mean) / sqrt(var + eps) gamma + beta, over the last axis."""

    def __init__(self, d_model: int, *, eps: float = 1e-5, dtype: Any = "float32") -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_model=d_model)
        self.eps = eps
        self.gamma = Parameter(Matrix.ones(d_model))
        self.beta = Parameter(Matrix.zeros(d_model))

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        return LayerNorm._consume(self, self._private(x))

    def _consume(self, x: Any) -> Matrix:
        x = asmatrix(x, self.dtype)
        self._keep(x)
        return nn.layer_norm(x, self.gamma.stored, self.beta.stored, self.eps)

    def backward(self, d_out: Any) -> Matrix:
        (x,) = self._take()
        d_x, d_gamma, d_beta = nn.layer_norm_backward(
            asmatrix(d_out, self.dtype), x, self.gamma.stored, self.beta.stored, self.eps
        )
        self.gamma._accumulate(d_gamma)
        self.beta._accumulate(d_beta)
        return d_x
