"""The long short-term memory."""

from typing import cast

from fwmatrix import Generator, Matrix, asmatrix, nn
from fwmatrix.typing import DTypeLike, MatrixLike
from transformer.core import Lengths, Module, Parameter, Seed, check_sizes

from .linear import glorot

State = tuple[Matrix, Matrix]


class LSTM(Module):
    """[i f g o] = x weight + h recurrent_weight + bias; c = sigmoid(f) c + sigmoid(i) tanh(g);
    and each step's output is h = sigmoid(o) tanh(c).

    x is (seq, d_in), (batch, seq, d_in), or flat (tokens, d_in) with `lengths`. A state is a pair
    (h, c), each (sequences, d_hidden), or (d_hidden,) for a single (seq, d_in). The weights have
    Keras's layout and start as its do: Glorot's, orthogonal, and a forget bias of one.
    """

    def __init__(
        self, d_in: int, d_hidden: int, *, dtype: DTypeLike = "float32", seed: Seed = None
    ) -> None:
        super().__init__(dtype=dtype)
        check_sizes(d_in=d_in, d_hidden=d_hidden)
        seed = Generator(seed)
        self.weight = glorot(d_in, 4 * d_hidden, dtype, seed)
        self.recurrent_weight = Parameter._drawn(
            _orthonormal_rows, d_hidden, 4 * d_hidden, dtype=dtype, seed=seed
        )
        self.bias = Parameter(Matrix.zeros(4 * d_hidden))
        self.bias.value[d_hidden : 2 * d_hidden] = 1

    def forward(
        self, x: MatrixLike, state: State | None = None, *, lengths: Lengths = None
    ) -> tuple[Matrix, State]:
        """Every step's output, and each sequence's last state. The first is zeros by default."""
        weights = self.weight.stored, self.recurrent_weight.stored, self.bias.stored
        if isinstance(state, tuple | list):  # the kernel names any mistake
            state = cast(State, tuple(s if s is None else asmatrix(s, self.dtype) for s in state))
        return nn.lstm(asmatrix(x, self.dtype), *weights, state, lengths=lengths)[:2]


def _orthonormal_rows(rows: int, cols: int, dtype: DTypeLike, seed: Seed) -> Matrix:
    """The polar factor of a normal matrix, which is uniform among such matrices.

    Newton-Schulz steps use only our own product, so unlike LAPACK's QR they give the same bits at
    any number of threads.
    """
    x = Matrix.normal(rows, cols, seed=seed)
    x /= (abs(x * x.T).sum(axis=1).max()) ** 0.5  # no singular value is now above 1
    identity = Matrix.identity(rows)
    while abs(error := identity - x * x.T).max() > 1e-12:
        x += 0.5 * error * x
    return x.astype(dtype)
