"""The affine map, with its bias fused into the product."""

from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, as_table, cast, cols, contiguous, multiply_into, new_matrix, rows, sheets,
    summed_rows, transposed
)
from fwmatrix.nn.checks cimport feature_vector, wrong_gradient


cdef int check(Matrix x, Matrix w) except -1:
    if w.ndim != 2 or cols(x) != rows(w):
        raise ValueError(f"an input of shape {x.shape} does not fit weights of shape {w.shape}")
    return 0


def linear(x, w, b=None):
    """x w + b, for x (..., d_in), w (d_in, d_out) and b (d_out,)."""
    cdef Matrix inputs = as_matrix(x), weights = as_matrix(w), bias = None
    cdef bint wide = inputs.wide or weights.wide
    check(inputs, weights)
    if b is not None:
        bias = feature_vector(b, "the bias", weights, "a weight matrix")
        wide = wide or bias.wide
        bias = contiguous(bias, wide)
    cdef Matrix out = new_matrix(inputs.ndim, sheets(inputs), rows(inputs), cols(weights), wide)
    multiply_into(as_table(out), as_table(cast(inputs, wide)), cast(weights, wide), bias)
    return out


def linear_backward(d_out, x, w, b=None):
    """(d_x, d_w), and d_b too if there is a bias."""
    cdef Matrix inputs = as_matrix(x), weights = as_matrix(w), d = as_matrix(d_out)
    cdef bint wide = inputs.wide or weights.wide or d.wide
    cdef Matrix bias = None
    check(inputs, weights)
    if b is not None:
        bias = feature_vector(b, "the bias", weights, "a weight matrix")
        wide = wide or bias.wide
    if (
        d.ndim != inputs.ndim or sheets(d) != sheets(inputs) or rows(d) != rows(inputs)
        or cols(d) != cols(weights)
    ):
        wrong_gradient(d, (*inputs.shape[:inputs.ndim - 1], cols(weights)))
    d = as_table(cast(d, wide))
    cdef Matrix d_x = new_matrix(inputs.ndim, sheets(inputs), rows(inputs), cols(inputs), wide)
    cdef Matrix d_w = new_matrix(2, 1, rows(weights), cols(weights), wide)
    multiply_into(as_table(d_x), d, transposed(cast(weights, wide)), None)
    multiply_into(d_w, transposed(as_table(cast(inputs, wide))), d, None)
    if b is None:
        return d_x, d_w
    return d_x, d_w, summed_rows(d, bias.ndim)
