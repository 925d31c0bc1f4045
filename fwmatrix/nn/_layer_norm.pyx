"""Layer and RMS normalisation, along the last axis."""

from fwmatrix._kernels cimport layer_norm as kernels
from fwmatrix._kernels.grid cimport ceil_div
from fwmatrix._matrix.matrix cimport (
    Matrix, Step, any_tape, as_matrix, cols, count, like, new_matrix, record, rows, sheets,
    summed_rows, with_rows
)
from fwmatrix.nn.checks cimport feature_vector


def layer_norm(x, gamma, beta, double eps=1e-5):
    """(x - mean) / sqrt(var + eps) gamma + beta for each row; gamma and beta are (d,).

    beta may be None.
    """
    return normalised(as_matrix(x), gamma, beta, eps, True)


def rms_norm(x, gamma, double eps=1e-5):
    """x / sqrt(mean(x^2) + eps) gamma for each row; gamma is (d,)."""
    return normalised(as_matrix(x), gamma, None, eps, False)


cdef Matrix normalised(Matrix x, gamma, beta, double eps, bint centred):
    cdef Matrix gain = feature_vector(gamma, "gamma", x, "an input")
    cdef Matrix shift = None if beta is None else feature_vector(beta, "beta", x, "an input")
    cdef bint is_f64 = x.is_f64 or gain.is_f64 or (shift is not None and shift.is_f64)
    if not eps >= 0:
        raise ValueError(f"eps must be 0 or more, not {eps}")
    x, gain = with_rows(x, is_f64), with_rows(gain, is_f64)
    shift = None if shift is None else with_rows(shift, is_f64)
    cdef Matrix out = norm_values(x, gain, shift, eps, centred)
    cdef Step step = record(norm_rule, out, (x, gain, shift)) if any_tape else None
    if step is not None:
        step.settings, step.remake = (eps, centred), norm_again
        step.save((x, gain, shift))
    return out


cdef Matrix norm_again(Step step):
    eps, centred = step.settings
    return norm_values(step.value(0), step.value(1), step.value(2), eps, centred)


cdef Matrix norm_values(Matrix x, Matrix gain, Matrix shift, double eps, bint centred):
    cdef const char* shifts = NULL if shift is None else shift.grid.data
    cdef Matrix out = like(x)
    if count(out) and out.is_f64:
        kernels.layer_norm(x.f64, gain.f64, shifts, eps, centred, out.f64)
    elif count(out):
        kernels.layer_norm(x.f32, gain.f32, shifts, eps, centred, out.f32)
    return out


cdef tuple norm_rule(Step step, Matrix d):
    cdef double eps = step.settings[0]
    cdef bint centred = step.settings[1]
    cdef Matrix x = step.value(0), gain = step.value(1)
    if step.is_nested(d):
        return recorded_norm_rule(d, x, gain, eps, centred)
    d = with_rows(d, d.is_f64)
    cdef Py_ssize_t blocks = ceil_div(sheets(d) * rows(d), kernels.NORM_BLOCK) if cols(d) else 0
    cdef Matrix d_x = like(x)
    cdef Matrix d_gammas = new_matrix(2, 1, blocks, cols(d), d.is_f64), d_betas = like(d_gammas)
    if d.is_f64:
        kernels.layer_norm_backward(
            d.f64, x.f64, gain.f64, eps, centred, d_x.f64, d_gammas.f64, d_betas.f64
        )
    else:
        kernels.layer_norm_backward(
            d.f32, x.f32, gain.f32, eps, centred, d_x.f32, d_gammas.f32, d_betas.f32
        )
    return d_x, summed_rows(d_gammas, 1), summed_rows(d_betas, 1)


cdef tuple recorded_norm_rule(d, x, gain, double eps, bint centred):
    """The same in Matrix operations. With y = x / size, and e = d gain, the gradient of x is
    (e - y mean(e y)) / size, where a layer norm first takes their means from x and e."""
    e = d.hadamard(gain)
    if centred:
        x, e = x - x.mean(-1, keepdims=True), e - e.mean(-1, keepdims=True)
    size = (x.power(2).mean(-1, keepdims=True) + eps).sqrt()
    y = x.divide(size)
    return (e - y.hadamard(e.hadamard(y).mean(-1, keepdims=True))).divide(size), d.hadamard(y), d
