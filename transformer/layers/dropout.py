"""Dropout."""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, nn

from .module import Module, Seed


class Dropout(Module):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate."""

    def __init__(self, rate: float, *, dtype: Any = "float32", seed: Seed = None) -> None:
        super().__init__(dtype=dtype)
        if not 0 <= rate < 1:
            raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")
        self.rate = rate
        self.generator = Generator(seed)

    def forward(self, x: Any, *, lengths: Any = None) -> Matrix:
        out, mask = asmatrix(x, self.dtype), None
        if self.rate and self.training:
            out, mask = nn.dropout(out, self.rate, seed=self.generator)
        self._keep(mask)
        return out

    def backward(self, d_out: Any) -> Matrix:
        (mask,) = self._take()
        d_x = asmatrix(d_out, self.dtype)
        return d_x if mask is None else nn.dropout_backward(d_x, mask)
