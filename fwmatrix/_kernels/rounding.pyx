"""Rounding float32 weights into panels. A slab has some of their columns as its contiguous rows."""

from libc.stdint cimport uint16_t, uint32_t
from libc.string cimport memset

from fwmatrix._kernels.blocking cimport BFLOAT16, INT4
from fwmatrix._kernels.grid cimport ceil_div, row_at
from fwmatrix._runtime.core cimport PACKING, fw_rounding, run, scratch

cdef enum:
    MOMENTS_AT_ONCE = 128


cdef struct Moments:
    Grid slab
    const float* origin
    double* sums
    double* squares


cdef struct Job:
    const fw_table* ops
    Grid slab
    const Weights* w
    Py_ssize_t first
    const float* inverses
    const float* feedback


cdef int add_moments(Grid slab, const float* origin, double* sums, double* squares) except -1:
    """Of each row of the weights, less its `origin`."""
    cdef Moments job = Moments(slab, origin, sums, squares)
    cdef Py_ssize_t k = slab.shape[2]
    return run(moments_task, &job, ceil_div(k, MOMENTS_AT_ONCE), <double>k * slab.shape[1])


cdef int moments_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Moments* job = <const Moments*>context
    cdef Py_ssize_t j, p, end = min(stop * MOMENTS_AT_ONCE, job.slab.shape[2])
    cdef const float* origin = job.origin
    cdef double* sums = job.sums
    cdef double* squares = job.squares
    cdef const float* column
    cdef double moved
    for j in range(job.slab.shape[1]):
        column = <const float*>row_at(&job.slab, j)
        for p in range(first * MOMENTS_AT_ONCE, end):
            moved = column[p] - origin[p]
            sums[p] += moved
            squares[p] += moved * moved
    return 0


cdef int round_slab(
    const fw_table* ops, Grid slab, const Weights* w, Py_ssize_t first, const float* inverses,
    const float* feedback,
) except -1:
    """Fills the panels, and any scales, of w's columns from `first` on, which starts a panel.

    Integers need w's means, and the `inverses` of its factors. `feedback` is fw_rounding's.
    """
    cdef Job job = Job(ops, slab, w, first, inverses, feedback)
    cdef double cycles = 2.0 * slab.shape[1] * w.k
    return run(rounding_task, &job, ceil_div(slab.shape[1], ops.lanes), cycles)


cdef int rounding_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """An item is as many columns as a vector has lanes."""
    cdef const Job* job = <const Job*>context
    cdef const Weights* w = job.w
    cdef Py_ssize_t item, i, j, lanes = job.ops.lanes, width = job.ops.tile_cols
    cdef float* columns = <float*>scratch(PACKING, 2 * lanes * w.k * sizeof(float))
    if columns == NULL:
        return 1
    cdef float* rows = columns + lanes * w.k
    cdef fw_rounding r
    r.depth, r.is_int4, r.columns, r.feedback = w.k, w.packing == INT4, columns, job.feedback
    for item in range(first, stop):
        j, r.cols = job.first + item * lanes, min(lanes, job.slab.shape[1] - item * lanes)
        r.panel = <char*>w.panels + ((j - j % width) * w.lines + j % width) * 4
        for i in range(r.cols):
            if w.packing == BFLOAT16:
                halve(w.k, <const uint32_t*>row_at(&job.slab, item * lanes + i), rows + i * w.k)
            else:
                standardize(job, <const float*>row_at(&job.slab, item * lanes + i), rows + i * w.k)
        if w.packing == BFLOAT16:
            job.ops.pack(w.lines, r.cols, width, <const char*>rows, 4, 4 * w.k, r.panel)
        else:
            job.ops.pack(w.k, r.cols, lanes, <const char*>rows, 4, 4 * w.k, columns)
            r.scales = <float*>w.scales + j
            job.ops.round_columns(&r)
    return 0


cdef void standardize(const Job* job, const float* column, float* out) noexcept nogil:
    cdef const float* means = job.w.means
    cdef const float* inverses = job.inverses
    cdef Py_ssize_t p
    for p in range(job.w.k):
        out[p] = (column[p] - means[p]) * inverses[p]
    job.ops.hadamard(job.w.rotated, out)


cdef void halve(Py_ssize_t k, const uint32_t* column, void* out) noexcept nogil:
    """To bfloat16: the upper halves, rounded to the nearest, and a tie to the even one."""
    cdef uint16_t* halves = <uint16_t*>out
    cdef uint32_t bits, rounded
    cdef Py_ssize_t p
    for p in range(k):
        bits = column[p]
        rounded = (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16
        halves[p] = 0x7FC0U if (bits & 0x7FFFFFFFU) > 0x7F800000U else rounded
    memset(halves + k, 0, k % 2 * sizeof(uint16_t))
