"""Layer and RMS normalisation along contiguous rows, which are not empty."""

from libc.string cimport memset

from fwmatrix._kernels.band cimport band_at
from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport fw_band, fw_table, run, table_for


cdef struct Forward:
    const fw_table* ops
    Grid x, out
    const char* gamma
    const char* beta  # or NULL
    double eps
    bint centred


cdef struct Backward:
    const fw_table* ops
    Grid d_out, x, d_x, d_gammas, d_betas
    const char* gamma
    double eps
    bint centred


cdef inline double cycles(const Grid* x) noexcept nogil:
    return element_count(x) * x.itemsize / 6.0 + 80.0 * row_count(x)


cdef int layer_norm(
    floating[:, :, :] x, floating[:, :, :] gamma, const char* beta, double eps, bint centred,
    floating[:, :, :] out,
) except -1:
    cdef Forward job = Forward(
        table_for(sizeof(floating)), grid_of(x), grid_of(out), gamma._data, beta, eps, centred
    )
    return run(forward_task, &job, row_count(&job.x), cycles(&job.x))


cdef int forward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Forward* job = <const Forward*>context
    cdef fw_band band
    while first < stop:
        band = band_at(&job.x, &job.out, first, stop)
        job.ops.layer_norm(&band, job.gamma, job.beta, job.eps, job.centred)
        first += band.rows
    return 0


cdef int layer_norm_backward(
    floating[:, :, :] d_out, floating[:, :, :] x, floating[:, :, :] gamma, double eps, bint centred,
    floating[:, :, :] d_x, floating[:, :, :] d_gammas, floating[:, :, :] d_betas,
) except -1:
    """d_gammas and d_betas get one row for each NORM_BLOCK rows of x, for the caller to sum."""
    cdef Backward job = Backward(
        table_for(sizeof(floating)), grid_of(d_out), grid_of(x), grid_of(d_x), grid_of(d_gammas),
        grid_of(d_betas), gamma._data, eps, centred,
    )
    return run(backward_task, &job, row_count(&job.d_gammas), 2 * cycles(&job.x))


cdef int backward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Backward* job = <const Backward*>context
    cdef Py_ssize_t block, row, end, n = job.x.shape[2]
    cdef fw_band band
    cdef char* d_gamma
    cdef char* d_beta
    for block in range(first, stop):
        d_gamma, d_beta = row_at(&job.d_gammas, block), row_at(&job.d_betas, block)
        memset(d_gamma, 0, n * job.x.itemsize)
        memset(d_beta, 0, n * job.x.itemsize)
        row, end = block * NORM_BLOCK, min((block + 1) * NORM_BLOCK, row_count(&job.x))
        while row < end:
            band = band_at(&job.x, &job.d_x, row, end)
            job.ops.layer_norm_grad(
                &band, row_at(&job.d_out, row), job.d_out.strides[1], job.gamma, job.eps,
                job.centred, d_gamma, d_beta,
            )
            row += band.rows
    return 0
