"""Reductions along the last axis of a view."""

from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport (
    Grid, ceil_div, element_count, grid_of, round_up, row_at, row_count, write
)
from fwmatrix._runtime.core cimport (
    FW_COMBINE_WIDTH, FW_MAXIMUM, FW_MINIMUM, fw_map, fw_table, run, table_for, threads_for
)

cdef enum:
    LINE = 16  # elements; threads share no cache line
    SQUARES_PART = 8192  # the fewest elements in one part of a sum of squares
    MOST_PARTS = 32


cdef struct Job:
    const fw_table* ops
    Reduction kind
    Grid x
    char* out
    Py_ssize_t width  # of an item, when it is a range of columns or of elements


cdef int reduce(Reduction kind, floating[:, :, :] x, floating[:, :, :] out) except -1:
    """out[i, j] = kind(x[i, j, :]), where out is contiguous, and so is x along axis 1 or 2."""
    cdef Job job = Job(table_for(sizeof(floating)), kind, grid_of(x), out._data, 0)
    cdef double cycles = element_count(&job.x) * sizeof(floating) / 16.0
    if x.shape[2] < 2 or x.strides[2] == sizeof(floating):
        return run(rows_task, &job, row_count(&job.x), cycles + 16.0 * row_count(&job.x))
    if x.shape[1] == 0:
        return 0
    job.width = min(FW_COMBINE_WIDTH, round_up(ceil_div(x.shape[1], threads_for(cycles)), LINE))
    return run(columns_task, &job, x.shape[0] * ceil_div(x.shape[1], job.width), cycles)


cdef int locate(Reduction kind, floating[:, :, :] x, Py_ssize_t* places) except -1:
    """The first place of each contiguous row's extreme."""
    cdef Job job = Job(table_for(sizeof(floating)), kind, grid_of(x), <char*>places, 0)
    return run(rows_task, &job, row_count(&job.x), element_count(&job.x))


cdef double sum_of_squares(floating[:, :, :] x) except? -1:
    """Of a contiguous x."""
    cdef double[MOST_PARTS] sums
    cdef Job job = Job(table_for(sizeof(floating)), SUM, grid_of(x), <char*>sums, SQUARES_PART)
    cdef Py_ssize_t part, n = element_count(&job.x)
    cdef double total = 0
    job.width = max(job.width, ceil_div(n, MOST_PARTS))
    cdef Py_ssize_t parts = ceil_div(n, job.width)
    run(squares_task, &job, parts, n * sizeof(floating) / 4.0)
    for part in range(parts):
        total += sums[part]
    return total


cdef int squares_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t part, n
    cdef const char* x
    for part in range(first, stop):
        x = job.x.data + part * job.width * job.x.itemsize
        n = min(job.width, element_count(&job.x) - part * job.width)
        (<double*>job.out)[part] = job.ops.dot(n, x, x)
    return 0


cdef int rows_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, n = job.x.shape[2], size = job.x.itemsize
    cdef const char* x
    cdef double value
    for row in range(first, stop):
        x = row_at(&job.x, row)
        if job.kind == SUM:
            value = job.ops.sum(n, x)
        elif job.kind == LARGEST or job.kind == WHERE_LARGEST:
            value = job.ops.largest(n, x)
        else:
            value = job.ops.smallest(n, x)
        if job.kind == WHERE_LARGEST or job.kind == WHERE_SMALLEST:
            (<Py_ssize_t*>job.out)[row] = job.ops.find(n, x, value)
        else:
            write(job.out + row * size, size, value)
    return 0


cdef int columns_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """The reduced axis is strided, so whole runs of axis 1 are folded into one another."""
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t cols = job.x.shape[1], count = job.x.shape[2], stride = job.x.strides[2]
    cdef Py_ssize_t item, col, n, j, size = job.x.itemsize, parts = ceil_div(cols, job.width)
    cdef fw_map better = job.ops.map[<int>(FW_MAXIMUM if job.kind == LARGEST else FW_MINIMUM)]
    cdef const char* x
    cdef char* out
    for item in range(first, stop):
        col = item % parts * job.width
        n = min(job.width, cols - col)
        x = job.x.data + item // parts * job.x.strides[0] + col * size
        out = job.out + (item // parts * cols + col) * size
        if job.kind == SUM:
            job.ops.combine(n, count, x, stride, NULL, NULL, out)
            continue
        memcpy(out, x, n * size)
        for j in range(1, count):
            better(n, out, False, x + j * stride, False, out)
    return 0
