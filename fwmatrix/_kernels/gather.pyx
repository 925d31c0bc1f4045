"""Weighted sums of chosen rows: embedding, pooling, and the gradients of both."""

from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport Grid, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport FW_COMBINE_WIDTH, fw_table, run, table_for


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
