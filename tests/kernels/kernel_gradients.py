"""The way to the gradient kernels, which only a tape calls."""

import numpy as np

from fwmatrix import Matrix, Tape, custom_gradient, nn
from transformer import Parameter


def backward(forward, d_out, *operands):
    """Each operand's gradient. Where `forward` gives a tuple, `d_out` is one too."""
    # Each is a Matrix of its own over the same memory, so it keeps its layout, and two views of
    # one Matrix do not get each other's gradients.
    sources = tuple(Matrix.from_numpy(np.asarray(x)) for x in operands)
    with Tape() as tape:
        out = forward(*map(tape.watch, sources))
        if isinstance(out, tuple):  # a tape has one target, so this one hands each its gradient
            out, d_out = custom_gradient(lambda *_, d=d_out: (0.0, lambda _: d))(*out), None
    return tape.gradient(out, sources, d_out)


def rectified_linear(x, *weights):
    """The tape undoes this ReLU within the product."""
    return nn.linear(nn.relu(x), *weights)


def row_gradient(d_out, table, ids, **options):
    """A sparse embedding's RowGradient, as an optimiser gets it."""
    parameter = Parameter(table)
    with Tape() as tape:
        out = nn.embedding(parameter.value, ids, sparse=True, **options)
    tape.backward(out, d_out)
    assert isinstance(parameter._grad, nn.RowGradient)  # `grad` would make it dense
    return parameter._grad
