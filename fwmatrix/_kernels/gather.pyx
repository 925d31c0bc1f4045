"""Chosen elements, and weighted sums of chosen rows: embedding, pooling, and their gradients."""

from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport Grid, ceil_div, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport FW_COMBINE_WIDTH, fw_table, run, table_for

cdef enum:
    TAKEN_RUN = 4096  # elements in an item


cdef struct Job:
    const fw_table* ops
    Selection selection
    Grid source, out


cdef int gather(Selection selection, floating[:, :, :] source, floating[:, :, :] out) except -1:
    """out = selection source, where source is one matrix, and both have contiguous rows."""
    cdef Job job = Job(table_for(sizeof(floating)), selection, grid_of(source), grid_of(out))
    cdef Py_ssize_t rows = row_count(&job.out)
    cdef Py_ssize_t entries = selection.starts[rows] if selection.starts != NULL else rows
    cdef double per_row = 20 + out.shape[2] * sizeof(floating) / 8.0
    return run(task, &job, rows if out.shape[2] else 0, max(rows, entries) * per_row)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Selection s = job.selection
    cdef Py_ssize_t width = job.out.shape[2], size = job.out.itemsize
    cdef Py_ssize_t row, entry, count, col, stride = job.source.strides[1]
    cdef const char* source
    cdef char* out
    for row in range(first, stop):
        entry = s.starts[row] if s.starts != NULL else row
        count = s.starts[row + 1] - entry if s.starts != NULL else 1
        source = job.source.data + (0 if s.ids != NULL else entry * stride)
        out = row_at(&job.out, row)
        if count == 1 and s.weights == NULL and s.ids != NULL:
            memcpy(out, source + s.ids[entry] * stride, width * size)
            continue
        col = 0
        while col < width:
            job.ops.combine(
                min(FW_COMBINE_WIDTH, width - col), count, source + col * size, stride,
                s.ids + entry if s.ids != NULL else NULL,
                s.weights + entry * size if s.weights != NULL else NULL, out + col * size,
            )
            col += FW_COMBINE_WIDTH
    return 0


cdef struct Take:
    Grid x, out
    const Py_ssize_t* places
    int axis


cdef int take(
    floating[:, :, :] x, const Py_ssize_t* places, int axis, floating[:, :, :] out
) except -1:
    """A contiguous out gets x's elements at those places of an axis."""
    cdef Take job = Take(grid_of(x), grid_of(out), places, axis)
    cdef Py_ssize_t items = row_count(&job.out) * ceil_div(out.shape[2], TAKEN_RUN)
    return run(take_task, &job, items, element_count(&job.out) * (3.0 if axis == 2 else 0.6))


cdef int take_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Take* job = <const Take*>context
    cdef Py_ssize_t width = job.out.shape[2], size = job.out.itemsize, n, step = job.x.strides[2]
    cdef Py_ssize_t runs = ceil_div(width, TAKEN_RUN), col = first % runs * TAKEN_RUN
    cdef Py_ssize_t row = first // runs % job.out.shape[1]
    cdef Py_ssize_t sheet = first // runs // job.out.shape[1]
    cdef char* out = row_at(&job.out, first // runs) + col * size
    cdef const Py_ssize_t* places
    cdef char* x
    for _ in range(stop - first):
        n, places = min(TAKEN_RUN, width - col), job.places + col if job.axis == 2 else NULL
        x = (
            job.x.data + (job.places[sheet] if job.axis == 0 else sheet) * job.x.strides[0]
            + (job.places[row] if job.axis == 1 else row) * job.x.strides[1]
            + (0 if places else col * step)
        )
        if places == NULL and step == size:
            memcpy(out, x, n * size)
        elif size == 4:
            pick(n, x, step, places, <float*>out)
        else:
            pick(n, x, step, places, <double*>out)
        out, col = out + n * size, col + n
        if col == width:
            col, row = 0, row + 1
            if row == job.out.shape[1]:
                row, sheet = 0, sheet + 1
    return 0


cdef inline void pick(
    Py_ssize_t n, const char* x, Py_ssize_t step, const Py_ssize_t* places, floating* out
) noexcept nogil:
    cdef Py_ssize_t i
    if places:
        for i in range(n):
            out[i] = (<const floating*>(x + places[i] * step))[0]
    else:
        for i in range(n):
            out[i] = (<const floating*>(x + i * step))[0]
