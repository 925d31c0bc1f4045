"""Dropout."""

from fwmatrix import Generator, Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Seed


class Dropout(Module):
    """In training, zeroes each element with probability `rate` and divides the rest by 1 - rate."""

    def __init__(self, rate: float, *, dtype: DTypeLike = "float32", seed: Seed = None) -> None:
        super().__init__(dtype=dtype)
        if not 0 <= rate < 1:
            raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")
        self.rate = rate
        self.generator = Generator(seed)

    def forward(self, x: MatrixLike, *, lengths: Lengths = None) -> Matrix:
        inputs = asmatrix(x, self.dtype)
        if not (self.rate and self.training):
            return inputs
        return nn.dropout(inputs, self.rate, seed=self.generator)[0]
