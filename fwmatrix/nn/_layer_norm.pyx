"""Layer normalisation, along the last axis."""

from fwmatrix._kernels cimport layer_norm as kernels
from fwmatrix._kernels.grid cimport ceil_div
from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, cols, count, like, new_matrix, rows, sheets, summed_rows, with_rows
)
from fwmatrix.nn.checks cimport feature_vector, gradient_for


cdef int check_eps(double eps) except -1:
    if not eps >= 0:
        raise ValueError(f"eps must be 0 or more, not {eps}")
    return 0


def layer_norm(x, gamma, beta, double eps=1e-5):
    """(x - mean) / sqrt(var + eps) gamma + beta for each row; gamma and beta are (d,)."""
    cdef Matrix inputs = as_matrix(x)
    cdef Matrix gain = feature_vector(gamma, "gamma", inputs, "an input")
    cdef Matrix shift = feature_vector(beta, "beta", inputs, "an input")
    cdef bint is_f64 = inputs.is_f64 or gain.is_f64 or shift.is_f64
    check_eps(eps)
    inputs = with_rows(inputs, is_f64)
    gain, shift = with_rows(gain, is_f64), with_rows(shift, is_f64)
    cdef Matrix out = like(inputs)
    if count(out) == 0:
        return out
    if is_f64:
        kernels.layer_norm(inputs.f64, gain.f64, shift.f64, eps, out.f64)
    else:
        kernels.layer_norm(inputs.f32, gain.f32, shift.f32, eps, out.f32)
    return out


def layer_norm_backward(d_out, x, gamma, beta, double eps=1e-5):
    """(d_x, d_gamma, d_beta)."""
    cdef Matrix inputs = as_matrix(x), d = gradient_for(d_out, inputs)
    cdef Matrix gain = feature_vector(gamma, "gamma", inputs, "an input")
    cdef Matrix shift = feature_vector(beta, "beta", inputs, "an input")
    cdef bint is_f64 = inputs.is_f64 or gain.is_f64 or shift.is_f64 or d.is_f64
    check_eps(eps)
    inputs, gain, d = with_rows(inputs, is_f64), with_rows(gain, is_f64), with_rows(d, is_f64)
    cdef Py_ssize_t blocks = ceil_div(sheets(d) * rows(d), kernels.NORM_BLOCK) if cols(d) else 0
    cdef Matrix d_x = like(inputs)
    cdef Matrix d_gammas = new_matrix(2, 1, blocks, cols(d), is_f64), d_betas = like(d_gammas)
    if is_f64:
        kernels.layer_norm_backward(
            d.f64, inputs.f64, gain.f64, eps, d_x.f64, d_gammas.f64, d_betas.f64
        )
    else:
        kernels.layer_norm_backward(
            d.f32, inputs.f32, gain.f32, eps, d_x.f32, d_gammas.f32, d_betas.f32
        )
    return d_x, summed_rows(d_gammas, gain.ndim), summed_rows(d_betas, shift.ndim)
