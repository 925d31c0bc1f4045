"""Element-wise activations."""

from fwmatrix._kernels.gate cimport gate, gate_backward
from fwmatrix._matrix.matrix cimport (
    Matrix, Step, any_tape, as_matrix, cols, count, like, mapped, record, with_rows,
    with_width
)
from fwmatrix._runtime.core cimport (
    FW_GELU, FW_GELU_GRAD, FW_GELU_TANH, FW_GELU_TANH_GRAD, FW_RELU, FW_RELU2, FW_RELU_GRAD,
    FW_SIGMOID, FW_SIGMOID_GRAD, FW_SILU, FW_SILU_GRAD, fw_map_op
)

cdef dict GATES = {
    "silu": (FW_SILU, FW_SILU_GRAD), "gelu": (FW_GELU, FW_GELU_GRAD),
    "gelu_tanh": (FW_GELU_TANH, FW_GELU_TANH_GRAD), "relu": (FW_RELU, FW_RELU_GRAD),
    "sigmoid": (FW_SIGMOID, FW_SIGMOID_GRAD),
}


cdef Matrix forward(fw_map_op op, x):
    cdef Matrix inputs = as_matrix(x)
    return mapped(op, inputs, inputs)


def relu(x):
    """max(0, x)."""
    return forward(FW_RELU, x)


def relu2(x):
    """max(0, x) squared."""
    return forward(FW_RELU2, x)


def gelu(x, *, bint approximate=False):
    """x (1 + erf(x / sqrt 2)) / 2, or its approximation by tanh."""
    return forward(FW_GELU_TANH if approximate else FW_GELU, x)


def sigmoid(x):
    """1 / (1 + exp(-x))."""
    return forward(FW_SIGMOID, x)


def silu(x):
    """x sigmoid(x)."""
    return forward(FW_SILU, x)


def gated(x, activation="silu"):
    """activation(a) b, where a and b are the halves of each row: (..., 2 d) becomes (..., d).

    "silu" makes it SwiGLU, and "gelu" or "gelu_tanh" GEGLU; "relu" and "sigmoid" work too.
    """
    cdef Matrix inputs = as_matrix(x)
    cdef tuple maps = gate_maps(activation)
    inputs = with_rows(inputs, inputs.is_f64)
    cdef Matrix out = gated_values(inputs, maps[0])
    cdef Step step = record(gated_rule, out, (inputs,)) if any_tape else None
    if step is not None:
        step.settings, step.remake = maps, gated_again
        step.save((inputs,))
    return out


cdef Matrix gated_again(Step step):
    return gated_values(step.value(0), step.settings[0])


cdef Matrix gated_values(Matrix x, fw_map_op op):
    cdef Matrix out = half_of(x)
    if count(out) and out.is_f64:
        gate(op, x.f64, out.f64)
    elif count(out):
        gate(op, x.f32, out.f32)
    return out


cdef tuple gated_rule(Step step, Matrix d):
    """d b activation'(a) for a, and d activation(a) for b."""
    cdef Matrix x = step.value(0), d_x = like(x)
    cdef fw_map_op op = step.settings[0], gradient = step.settings[1]
    if step.is_nested(d):
        a, b = x[..., :cols(d)], x[..., cols(d):]
        d_x[..., :cols(d)] = mapped(gradient, d.hadamard(b), a)
        d_x[..., cols(d):] = d.hadamard(mapped(op, a, a))
        return (d_x,)
    d = with_rows(d, x.is_f64)
    if count(x) and x.is_f64:
        gate_backward(op, gradient, d.f64, x.f64, d_x.f64)
    elif count(x):
        gate_backward(op, gradient, d.f32, x.f32, d_x.f32)
    return (d_x,)


cdef tuple gate_maps(activation):
    if activation not in GATES:
        raise ValueError(f"activation must be one of {list(GATES)}, not {activation!r:.60}")
    return GATES[activation]


cdef Matrix half_of(Matrix x):
    if cols(x) % 2:
        raise ValueError(f"the rows of shape {x.shape} cannot be split into two halves")
    return with_width(x, cols(x) // 2, x.is_f64)
