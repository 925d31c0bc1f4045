"""The affine map, with its bias and activation fused into the product."""

from fwmatrix._kernels cimport integers, linear as kernels, product
from fwmatrix._kernels.blocking cimport BFLOAT16, UNPACKED, Packing, Plane
from fwmatrix._kernels.grid cimport ceil_div, round_up
from fwmatrix._kernels.product cimport TURN_A, TURN_B
from fwmatrix._matrix.matrix cimport (
    COLUMNS, Matrix, ROWS, Step, alias, any_tape, as_matrix, as_table, cast, cols, contiguous,
    count, mapped, multiply_into, new_matrix, product_of, record, relu_rule, rows, section, send,
    summed_rows, transposed, with_rows, with_width
)
from fwmatrix._runtime.core cimport (
    FW_GELU, FW_GELU_TANH, FW_RELU, FW_RELU2, FW_RELU_GRAD, FW_SIGMOID, FW_SILU, FW_TANH, fw_map,
    fw_map_op, fw_table, note_weights, table_for
)
from fwmatrix.nn._packed cimport PackedWeight, as_weights
from fwmatrix.nn.checks cimport feature_vector

cdef enum:
    SLAB_ELEMENTS = 1 << 20  # of unpacked weights, which then stay in the last cache

cdef dict ACTIVATIONS = {
    "relu": FW_RELU, "relu2": FW_RELU2, "gelu": FW_GELU, "gelu_tanh": FW_GELU_TANH,
    "sigmoid": FW_SIGMOID, "silu": FW_SILU, "tanh": FW_TANH,
}


cdef int misfit(Matrix x, tuple shape) except -1:
    raise ValueError(f"an input of shape {x.shape} does not fit weights of shape {shape}")


def linear(x, w, b=None, *, activation=None):
    """activation(x w + b), for x (..., d_in), w (d_in, d_out) or packed, and b (d_out,).

    The activation is None, "relu", "relu2", "gelu", "gelu_tanh", "sigmoid", "silu" or "tanh".
    """
    cdef Matrix inputs = as_matrix(x), bias = None if b is None else as_matrix(b)
    cdef bint is_f64 = inputs.is_f64 or (bias is not None and bias.is_f64)
    cdef int op = -1 if activation is None else ACTIVATIONS.get(activation, -2)
    if op == -2:
        raise ValueError(f"activation must be one of {list(ACTIVATIONS)}, not {activation!r:.60}")
    cdef PackedWeight packed = w if type(w) is PackedWeight else None
    if packed is not None and (packed.transposed or is_f64 > packed.memory.is_f64):
        packed = None
    cdef Matrix weights = as_weights(w) if packed is None else packed.stand_in, out

    # A fused product never writes the activation's input, which every rule but ReLU's needs.
    cdef int fused = -1 if any_tape and op != FW_RELU else op
    if packed is None:
        out = linear_plain(inputs, weights, bias, fused, is_f64 or weights.is_f64)
    else:
        out = linear_packed(inputs, packed, bias, fused)
    if not any_tape:
        return out
    cdef Matrix affine = alias(out) if fused == FW_RELU else out
    cdef Step step = record(linear_rule, affine, (inputs, weights, bias))
    if step is not None:
        step.settings = packed
        needs_inputs = step.wants(1) or undone_relu(step) is not None
        step.save((
            inputs if needs_inputs and not step.can_remake(0) else None,
            weights if step.wants(0) and packed is None else None,
        ))
    if fused == FW_RELU and (step := record(relu_rule, out, (affine,))) is not None:
        step.save((out,))
    return out if op == fused else mapped(<fw_map_op>op, out, out)


cdef Matrix linear_plain(Matrix x, Matrix w, Matrix bias, int op, bint is_f64):
    if w.ndim != 2 or cols(x) != rows(w):
        misfit(x, w.shape)
    if bias is not None:
        bias = contiguous(feature_vector(bias, "the bias", w, "a weight matrix"), is_f64)
    cdef Matrix out = with_width(x, cols(w), is_f64)
    x, w = as_table(cast(x, is_f64)), cast(w, is_f64)
    if op < 0 or count(out) == 0 or count(w) == 0:
        multiply_into(as_table(out), x, w, bias)
        return out if op < 0 else mapped(<fw_map_op>op, out, out)
    cdef Plane plain = Plane(w.grid.data, w.grid.strides[1], w.grid.strides[2])
    project(table_for(out.grid.itemsize), x, plain, UNPACKED, bias, op, as_table(out))
    return out


cdef Matrix linear_packed(Matrix x, PackedWeight w, Matrix bias, int op):
    cdef bint is_f64 = w.memory.is_f64
    if cols(x) != w.weights.k:
        misfit(x, w.shape)
    cdef Matrix out = with_width(x, w.weights.n, is_f64), table
    if bias is not None:
        bias = contiguous(feature_vector(bias, "the bias", out, "an output"), is_f64)
    if count(out) == 0:
        return out
    x, table = as_table(with_rows(x, is_f64)), as_table(out)
    note_weights(w.memory.grid.data, count(w.memory) * w.memory.grid.itemsize)
    if w.weights.packing <= BFLOAT16:
        project(w.ops, x, w.panels, w.weights.packing, bias, op, table)
    else:
        integers.project(
            w.ops, x.f32, &w.weights, <float*>data_of(bias), map_of(w.ops, op), table.f32
        )
    return out


cdef int project(
    const fw_table* ops, Matrix x, Plane w, Packing packing, Matrix bias, int op, Matrix out
) except -1:
    if out.is_f64:
        return product.project(ops, x.f64, w, packing, data_of(bias), map_of(ops, op), out.f64)
    return product.project(ops, x.f32, w, packing, data_of(bias), map_of(ops, op), out.f32)


cdef inline char* data_of(Matrix m) noexcept:
    if m is None:
        return NULL
    return m.grid.data


cdef inline fw_map map_of(const fw_table* ops, int op) noexcept:
    return NULL if op < 0 else ops.map[op]


cdef inline Step undone_relu(Step step):
    """The ReLU that x came from, which a product with plain weights undoes within itself."""
    cdef Step relu = step.producer(0, relu_rule) if step.settings is None else None
    return None if relu is None or relu.settings == FW_RELU_GRAD else relu


cdef tuple linear_rule(Step step, Matrix d):
    cdef Matrix x = step.value(0), w = step.value(1), d_x = None, d_w = None, d_b = None
    cdef Step relu = undone_relu(step), weights = step.input(1) if step.wants(1) else None
    if weights is not None and x is None:
        x = step.remade(0)
    if step.is_nested(d):
        if step.wants(0):
            d_x = product_of(d, as_weights(step.settings) if w is None else w, 2, TURN_B)
        if weights is not None:
            d_w = product_of(as_table(x), as_table(d), 2, TURN_A)
        return d_x, d_w, d
    if step.wants(0) and w is None:
        d_x = through_packed(d, step.settings)
    elif step.wants(0):
        d_x = input_gradient(d, x, w, relu is not None)
    if weights is not None and weights.layout.strides[COLUMNS] > weights.layout.strides[ROWS]:
        d_w = transposed(weight_gradient(cast(x, d.is_f64), d, None))  # laid out as a tied table is
    elif weights is not None:
        d_b = new_matrix(1, 1, 1, cols(d), d.is_f64) if step.wants(2) else None
        d_w = weight_gradient(d, x, d_b)
    if d_b is None and step.wants(2):
        d_b = summed_rows(as_table(d), 1)
    if relu is None:
        return d_x, d_w, d_b
    send(relu.input(0), d_x)
    return None, d_w, d_b


cdef Matrix through_packed(Matrix d, PackedWeight w):
    """d w', for which w is unpacked a slab at a time, and so is never copied whole."""
    cdef Py_ssize_t k = w.weights.k, n = w.weights.n, first, stop
    cdef Py_ssize_t width = round_up(ceil_div(SLAB_ELEMENTS, k), w.ops.tile_cols)
    cdef Matrix d_x = with_width(d, k, d.is_f64), total = as_table(d_x)
    d = as_table(d)
    for first in range(0, n, width):
        stop = min(first + width, n)
        slab, part = cast(w.slab(first, stop), d.is_f64), section(d, COLUMNS, first, stop - first)
        multiply_into(total, part, slab, total if first else None)
    return d_x


cdef Matrix input_gradient(Matrix d, Matrix x, Matrix w, bint rectified):
    """d w', in d's dtype. x may be None unless it is `rectified`."""
    cdef Matrix d_x = with_width(d, rows(w), d.is_f64)
    cdef Matrix table = as_table(d_x)
    cdef fw_map gradient = map_of(table_for(d.grid.itemsize), FW_RELU_GRAD if rectified else -1)
    if x is not None:
        x = as_table(with_rows(x, d.is_f64) if rectified else cast(x, d.is_f64))
    d, w, x = as_table(d), cast(w, d.is_f64), table if x is None else x
    if count(d) == 0 or count(w) == 0:
        multiply_into(table, d, transposed(w), None)
    elif d.is_f64:
        kernels.input_gradient(d.f64, w.f64, gradient, x.f64, table.f64)
    else:
        kernels.input_gradient(d.f32, w.f32, gradient, x.f32, table.f32)
    return d_x


cdef Matrix weight_gradient(Matrix d, Matrix x, Matrix d_b):
    """x' d, in d's dtype. Unless `d_b` is None, it gets the sum of d's rows."""
    cdef Matrix d_w = new_matrix(2, 1, cols(x), cols(d), d.is_f64)
    d, x = as_table(d), as_table(cast(x, d.is_f64))
    if count(d) == 0 or count(d_w) == 0:
        multiply_into(d_w, transposed(x), d, None)
        if d_b is not None:
            d_b[...] = summed_rows(d, 1)
    elif d.is_f64:
        kernels.weight_gradient(d.f64, x.f64, d_w.f64, data_of(d_b))
    else:
        kernels.weight_gradient(d.f32, x.f32, d_w.f32, data_of(d_b))
    return d_w
