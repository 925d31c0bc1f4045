"""Softmax and cross-entropy along contiguous rows, which are not empty."""

from libc.string cimport memset

from fwmatrix._kernels.band cimport band_at
from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport fw_band, fw_table, run, table_for


cdef struct Rows:
    const fw_table* ops
    Grid x, d_out, out


cdef struct Loss:
    Rows rows
    bint from_logits
    const Py_ssize_t* targets
    double smoothing, weight
    const double* row_weights  # or NULL
    double* losses


cdef inline double cycles(const Grid* x) noexcept nogil:
    return element_count(x) * x.itemsize / 2.0 + 60.0 * row_count(x)


cdef int softmax(floating[:, :, :] x, floating[:, :, :] out) except -1:
    cdef Rows job
    job.ops, job.x, job.out = table_for(sizeof(floating)), grid_of(x), grid_of(out)
    return run(softmax_task, &job, row_count(&job.x), cycles(&job.x))


cdef int softmax_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Rows* job = <const Rows*>context
    cdef fw_band band
    while first < stop:
        band = band_at(&job.x, &job.out, first, stop)
        job.ops.softmax(&band, band.n, 1)
        first += band.rows
    return 0


cdef int softmax_backward(
    floating[:, :, :] d_out, floating[:, :, :] probs, floating[:, :, :] d_x
) except -1:
    cdef Rows job = Rows(table_for(sizeof(floating)), grid_of(probs), grid_of(d_out), grid_of(d_x))
    return run(backward_task, &job, row_count(&job.x), cycles(&job.x) / 2)


cdef int backward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Rows* job = <const Rows*>context
    cdef fw_band band
    while first < stop:
        band = band_at(&job.x, &job.out, first, stop)
        job.ops.softmax_grad(&band, row_at(&job.d_out, first), job.d_out.strides[1], 1)
        first += band.rows
    return 0


cdef int cross_entropy(
    floating[:, :, :] x, bint from_logits, const Py_ssize_t* targets, double smoothing,
    double weight, const double* row_weights, double[:, :, :] losses, floating[:, :, :] d_x,
) except -1:
    """Each row's weighted loss, and `weight` times its gradient. A negative target gives zeros."""
    cdef Loss job
    job.rows.ops, job.rows.x, job.rows.out = table_for(sizeof(floating)), grid_of(x), grid_of(d_x)
    job.from_logits, job.targets, job.losses = from_logits, targets, <double*>losses._data
    job.smoothing, job.weight, job.row_weights = smoothing, weight, row_weights
    return run(loss_task, &job, row_count(&job.rows.x), cycles(&job.rows.x))


cdef int loss_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Loss* job = <const Loss*>context
    cdef const Rows* rows = &job.rows
    cdef Py_ssize_t row, n = rows.x.shape[2]
    cdef char* d_x
    cdef double own
    loss_of = rows.ops.loss_of_logits if job.from_logits else rows.ops.loss_of_probs
    for row in range(first, stop):
        d_x = row_at(&rows.out, row)
        own = job.row_weights[row] if job.row_weights else 1
        if job.targets[row] < 0 or own == 0:
            job.losses[row] = 0
            memset(d_x, 0, n * rows.x.itemsize)
        else:
            job.losses[row] = own * loss_of(
                n, row_at(&rows.x, row), job.targets[row], job.smoothing, own * job.weight, d_x
            )
    return 0
