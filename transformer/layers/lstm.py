"""The long short-term memory."""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, nn

from .linear import glorot
from .module import Module, Seed, check_sizes
from .parameter import Parameter

State = tuple[Matrix, Matrix]


class LSTM(Module):
    """[i f g o] = x weight + h recurrent_weight + bias; c = sigmoid(f) c + sigmoid(i) tanh(g);
    and each step's output is h = sigmoid(o) tanh(c).

    x is (seq, d_in), (batch, seq, d_in), or packed (tokens, d_in) with `lengths`. A state is a pair
    (h, c), each (sequences, d_hidden), or (d_hidden,) for a single (seq, d_in). The weights have
    Keras's layout and start as its do: Glorot's, orthogonal, and a forget bias of one.
    """

    def __init__(
        self, d_in: int, d_hidden: int, *, dtype: Any = "float32", seed: Seed = None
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

    def forward(self, x: Any, state: Any = None, *, lengths: Any = None) -> tuple[Matrix, State]:
        """Every step's output, and each sequence's last state. The first is zeros by default."""
        outputs, last, trace = nn.lstm(
            asmatrix(x, self.dtype), self.weight.stored, self.recurrent_weight.stored,
            self.bias.stored, self._cast(state), lengths=lengths,
        )  # fmt: skip
        self._keep(trace, state is not None)
        return outputs, last

    def backward(self, d_outputs: Any, d_state: Any = None) -> Any:
        """d_x; or (d_x, (d_h, d_c)), if `forward` was given a state."""
        trace, had_state = self._take()
        d_x, d_weight, d_recurrent, d_bias, d_first = nn.lstm_backward(d_outputs, trace, d_state)
        self.weight._accumulate(d_weight)
        self.recurrent_weight._accumulate(d_recurrent)
        self.bias._accumulate(d_bias)
        return (d_x, d_first) if had_state else d_x

    def _cast(self, state: Any) -> Any:
        if not isinstance(state, tuple | list):
            return state  # None, or a mistake that the kernel names
        return [part if part is None else asmatrix(part, self.dtype) for part in state]


def _orthonormal_rows(rows: int, cols: int, dtype: Any, seed: Seed) -> Matrix:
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
