"""Element-wise activations. Each backward takes the forward's input, x."""

from fwmatrix._matrix.matrix cimport Matrix, as_matrix, mapped
from fwmatrix._runtime.core cimport (
    FW_GELU, FW_GELU_GRAD, FW_GELU_TANH, FW_GELU_TANH_GRAD, FW_RELU, FW_RELU_GRAD, FW_SIGMOID,
    FW_SIGMOID_GRAD, FW_SILU, FW_SILU_GRAD, fw_map_op
)
from fwmatrix.nn.checks cimport gradient_for


cdef Matrix forward(fw_map_op op, x):
    cdef Matrix inputs = as_matrix(x)
    return mapped(op, inputs, inputs)


cdef Matrix backward(fw_map_op op, d_out, x):
    cdef Matrix inputs = as_matrix(x)
    return mapped(op, gradient_for(d_out, inputs), inputs)


def relu(x):
    """max(0, x)."""
    return forward(FW_RELU, x)


def relu_backward(d_out, x):
    """d_out, and 0 where x <= 0. The forward's output serves as x too."""
    return backward(FW_RELU_GRAD, d_out, x)


def gelu(x, *, bint approximate=False):
    """x (1 + erf(x / sqrt 2)) / 2, or its approximation by tanh."""
    return forward(FW_GELU_TANH if approximate else FW_GELU, x)


def gelu_backward(d_out, x, *, bint approximate=False):
    """d_x."""
    return backward(FW_GELU_TANH_GRAD if approximate else FW_GELU_GRAD, d_out, x)


def sigmoid(x):
    """1 / (1 + exp(-x))."""
    return forward(FW_SIGMOID, x)


def sigmoid_backward(d_out, x):
    """d_x."""
    return backward(FW_SIGMOID_GRAD, d_out, x)


def silu(x):
    """x sigmoid(x)."""
    return forward(FW_SILU, x)


def silu_backward(d_out, x):
    """d_x."""
    return backward(FW_SILU_GRAD, d_out, x)
