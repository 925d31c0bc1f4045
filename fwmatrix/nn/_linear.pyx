"""The affine map, with its bias and activation fused into the product."""

from fwmatrix._kernels cimport int8, linear as kernels, product
from fwmatrix._kernels.blocking cimport Plane
from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, as_table, cast, cols, contiguous, count, like, mapped, multiply_into,
    new_matrix, rows, sheets, summed_rows, transposed, with_rows
)
from fwmatrix._runtime.core cimport (
    FW_GELU, FW_GELU_TANH, FW_RELU, FW_RELU_GRAD, FW_SIGMOID, FW_SILU, FW_TANH, fw_map, fw_map_op,
    fw_table, table_for
)
from fwmatrix.nn._packed cimport PackedWeight
from fwmatrix.nn.checks cimport feature_vector, wrong_gradient

cdef dict ACTIVATIONS = {
    "relu": FW_RELU, "gelu": FW_GELU, "gelu_tanh": FW_GELU_TANH, "sigmoid": FW_SIGMOID,
    "silu": FW_SILU, "tanh": FW_TANH,
}


cdef int check(Matrix x, Matrix w) except -1:
    if w.ndim != 2 or cols(x) != rows(w):
        misfit(x, w.shape)
    return 0


cdef int misfit(Matrix x, tuple shape) except -1:
    raise ValueError(f"an input of shape {x.shape} does not fit weights of shape {shape}")


def linear(x, w, b=None, *, activation=None):
    """activation(x w + b), for x (..., d_in), w (d_in, d_out) or packed, and b (d_out,).

    The activation is None, "relu", "gelu", "gelu_tanh", "sigmoid", "silu" or "tanh".
    `linear_backward` does not include it.
    """
    cdef Matrix inputs = as_matrix(x), bias = None if b is None else as_matrix(b), weights
    cdef bint is_f64 = inputs.is_f64 or (bias is not None and bias.is_f64)
    cdef int op = -1 if activation is None else ACTIVATIONS.get(activation, -2)
    if op == -2:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r:.60}")
    cdef PackedWeight packed = w if type(w) is PackedWeight else None
    if packed is not None and not packed.transposed and is_f64 <= packed.memory.is_f64:
        return linear_packed(inputs, packed, bias, op)

    weights = as_matrix(w)
    check(inputs, weights)
    is_f64 = is_f64 or weights.is_f64
    if bias is not None:
        bias = contiguous(feature_vector(bias, "the bias", weights, "a weight matrix"), is_f64)
    cdef Matrix out = new_matrix(inputs.ndim, sheets(inputs), rows(inputs), cols(weights), is_f64)
    inputs, weights = as_table(cast(inputs, is_f64)), cast(weights, is_f64)
    if op < 0 or count(out) == 0 or count(weights) == 0:
        multiply_into(as_table(out), inputs, weights, bias)
        return out if op < 0 else mapped(<fw_map_op>op, out, out)
    cdef Plane plain = Plane(weights.grid.data, weights.grid.strides[1], weights.grid.strides[2])
    project(table_for(out.grid.itemsize), inputs, plain, False, bias, op, as_table(out))
    return out


cdef Matrix linear_packed(Matrix x, PackedWeight w, Matrix bias, int op):
    cdef bint is_f64 = w.memory.is_f64
    if cols(x) != w.weights.k:
        misfit(x, w.shape)
    cdef Matrix out = new_matrix(x.ndim, sheets(x), rows(x), w.weights.n, is_f64), table
    if bias is not None:
        bias = contiguous(feature_vector(bias, "the bias", out, "an output"), is_f64)
    if count(out) == 0:
        return out
    x, table = as_table(with_rows(x, is_f64)), as_table(out)
    if w.vectors is None:
        project(w.ops, x, w.panels, True, bias, op, table)
    else:
        int8.project(w.ops, x.f32, &w.weights, <float*>data_of(bias), map_of(w.ops, op), table.f32)
    return out


cdef int project(
    const fw_table* ops, Matrix x, Plane w, bint is_packed, Matrix bias, int op, Matrix out
) except -1:
    if out.is_f64:
        return product.project(ops, x.f64, w, is_packed, data_of(bias), map_of(ops, op), out.f64)
    return product.project(ops, x.f32, w, is_packed, data_of(bias), map_of(ops, op), out.f32)


cdef inline char* data_of(Matrix m) noexcept:
    if m is None:
        return NULL
    return m.grid.data


cdef inline fw_map map_of(const fw_table* ops, int op) noexcept:
    return NULL if op < 0 else ops.map[op]


def linear_backward(d_out, x, w, b=None, *, bint rectified=False):
    """(d_x, d_w), and d_b too if there is a bias.

    With `rectified`, x came from a ReLU, and d_x is the gradient of that ReLU's input.
    """
    cdef Matrix inputs = as_matrix(x), weights = as_matrix(w), d = as_matrix(d_out)
    cdef bint is_f64 = inputs.is_f64 or weights.is_f64 or d.is_f64
    cdef Matrix bias = None
    check(inputs, weights)
    if b is not None:
        bias = feature_vector(b, "the bias", weights, "a weight matrix")
        is_f64 = is_f64 or bias.is_f64
    if (
        d.ndim != inputs.ndim or sheets(d) != sheets(inputs) or rows(d) != rows(inputs)
        or cols(d) != cols(weights)
    ):
        wrong_gradient(d, (*inputs.shape[:inputs.ndim - 1], cols(weights)))
    inputs = with_rows(inputs, is_f64) if rectified else cast(inputs, is_f64)
    d, weights = as_table(cast(d, is_f64)), cast(weights, is_f64)
    cdef Matrix d_x = like(inputs), d_w = like(weights), d_b = None, d_table = as_table(d_x)
    cdef fw_map gradient = map_of(table_for(d.grid.itemsize), FW_RELU_GRAD if rectified else -1)
    inputs = as_table(inputs)
    if count(d) == 0 or count(d_w) == 0:
        multiply_into(d_table, d, transposed(weights), None)
        multiply_into(d_w, transposed(inputs), d, None)
        return (d_x, d_w) if b is None else (d_x, d_w, summed_rows(d, bias.ndim))
    if b is not None:
        d_b = new_matrix(bias.ndim, 1, 1, cols(d), is_f64)
    if is_f64:
        kernels.input_gradient(d.f64, weights.f64, gradient, inputs.f64, d_table.f64)
        kernels.weight_gradient(d.f64, inputs.f64, d_w.f64, data_of(d_b))
    else:
        kernels.input_gradient(d.f32, weights.f32, gradient, inputs.f32, d_table.f32)
        kernels.weight_gradient(d.f32, inputs.f32, d_w.f32, data_of(d_b))
    return (d_x, d_w) if b is None else (d_x, d_w, d_b)
