"""Reductions along the last axis of a view."""

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport (
    Grid, ceil_div, element_count, grid_of, read, round_up, row_at, row_count, write
)
from fwmatrix._runtime.core cimport (
    FW_COMBINE_WIDTH, FW_MAXIMUM, FW_MINIMUM, FW_MULTIPLY, run, table_for, threads_for
)

cdef enum:
    LINE = 16  # elements; threads share no cache line
    SQUARES_PART = 8192  # the fewest elements in one part of a sum of squares
    MOST_PARTS = 32
    SEARCH_BLOCK = 2048
    RUNNING_SUMS = 256  # side by side, along a strided axis


cdef struct Job:
    const fw_table* ops
    Reduction kind
    Grid x
    char* out
    Py_ssize_t width  # of an item, when it is a range of columns or of elements


cdef int reduce(Reduction kind, floating[:, :, :] x, floating[:, :, :] out) except -1:
    """out[i, j] = kind(x[i, j, :]), where out is contiguous, and so is x along axis 1 or 2.

    A LENGTH needs contiguous rows.
    """
    cdef Job job = Job(table_for(sizeof(floating)), kind, grid_of(x), out._data, 0)
    cdef double cycles = element_count(&job.x) * sizeof(floating) / 16.0
    if kind == PRODUCT:
        cycles = 4.0 * element_count(&job.x) if x.strides[2] == sizeof(floating) else cycles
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
    if n <= SQUARES_PART:
        return job.ops.squares(n, job.x.data)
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
        (<double*>job.out)[part] = job.ops.squares(n, x)
    return 0


cdef int rows_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, n = job.x.shape[2], size = job.x.itemsize
    cdef const char* x
    cdef double value
    for row in range(first, stop):
        x = row_at(&job.x, row)
        if job.kind == WHERE_LARGEST or job.kind == WHERE_SMALLEST:
            (<Py_ssize_t*>job.out)[row] = place_of_extreme(job.ops, n, x, job.kind == WHERE_LARGEST)
            continue
        if job.kind == SUM:
            value = job.ops.sum(n, x)
        elif job.kind == PRODUCT:
            value = product_of(n, <const float*>x) if size == 4 else product_of(n, <const double*>x)
        elif job.kind == LENGTH:
            value = length_of(job.ops, n, x, job.ops.squares(n, x))
        elif job.kind == LARGEST:
            value = job.ops.largest(n, x)
        else:
            value = job.ops.smallest(n, x)
        write(job.out + row * size, size, value)
    return 0


cdef inline Py_ssize_t place_of_extreme(
    const fw_table* ops, Py_ssize_t n, const char* x, bint is_largest
) noexcept nogil:
    """Block by block, so that only one block is read twice."""
    cdef Py_ssize_t start = 0, found = 0
    cdef double best = 0, value
    while start < n and best == best:
        value = (ops.largest if is_largest else ops.smallest)(
            min(SEARCH_BLOCK, n - start), x + start * ops.itemsize
        )
        if start == 0 or not (value <= best if is_largest else value >= best):
            best, found = value, start
        start += SEARCH_BLOCK
    return found + ops.find(min(SEARCH_BLOCK, n - found), x + found * ops.itemsize, best)


cdef inline double product_of(Py_ssize_t n, const floating* x) noexcept nogil:
    """In order, as NumPy's: another order could overflow where this one does not."""
    cdef floating total = 1
    cdef Py_ssize_t i
    for i in range(n):
        total *= x[i]
    return total


cdef double length_of(
    const fw_table* ops, Py_ssize_t n, const char* x, double squares
) noexcept nogil:
    """The root of that sum of x's squares; or by scaling, if they overflowed or underflowed."""
    if 1e-280 < squares < INFINITY or n == 0:
        return sqrt(squares)
    cdef double unit = max(ops.largest(n, x), -ops.smallest(n, x)), total = 0
    cdef Py_ssize_t i
    if not 0 < unit < INFINITY:
        return fabs(unit)
    for i in range(n):
        total += (read(x + i * ops.itemsize, ops.itemsize) / unit) ** 2
    return unit * sqrt(total)


cdef int columns_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """The reduced axis is strided, so whole runs of axis 1 are folded into one another."""
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t cols = job.x.shape[1], count = job.x.shape[2], stride = job.x.strides[2]
    cdef Py_ssize_t item, col, n, j, size = job.x.itemsize, parts = ceil_div(cols, job.width)
    cdef int op = (
        FW_MAXIMUM if job.kind == LARGEST else FW_MINIMUM if job.kind == SMALLEST else FW_MULTIPLY
    )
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
            job.ops.map[op](n, out, False, x + j * stride, False, out)
    return 0


cdef struct Running:
    Grid x, out
    Py_ssize_t width  # the sums in an item


cdef int accumulate(floating[:, :, :] x, floating[:, :, :] out) except -1:
    """Running sums, which are kept in float64. Both have the same strides, and are not empty."""
    cdef Running job = Running(grid_of(x), grid_of(out), 1)
    if x.shape[1] > 1 and x.strides[1] == sizeof(floating):
        job.width = RUNNING_SUMS
    cdef Py_ssize_t items = x.shape[0] * ceil_div(x.shape[1], job.width)
    return run(running_task, &job, items, element_count(&job.x) * (4.0 if job.width == 1 else 1.0))


cdef int running_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Running* job = <const Running*>context
    cdef const Grid* x = &job.x
    cdef Py_ssize_t item, row, at, width, parts = ceil_div(x.shape[1], job.width)
    for item in range(first, stop):
        row = item % parts * job.width
        at = item // parts * x.strides[0] + row * x.strides[1]
        width = min(job.width, x.shape[1] - row)
        if x.itemsize == 4:
            run_along(x, width, <float*>(x.data + at), <float*>(job.out.data + at))
        else:
            run_along(x, width, <double*>(x.data + at), <double*>(job.out.data + at))
    return 0


cdef inline void run_along(
    const Grid* grid, Py_ssize_t width, floating* x, floating* out
) noexcept nogil:
    cdef double[RUNNING_SUMS] totals
    cdef double total = -0.0
    cdef Py_ssize_t i, j, step = grid.strides[2] // <Py_ssize_t>sizeof(floating)
    if width == 1:
        for j in range(grid.shape[2]):
            total += x[j * step]
            out[j * step] = <floating>total
        return
    for i in range(width):
        totals[i] = total
    for j in range(grid.shape[2]):
        for i in range(width):
            totals[i] += x[j * step + i]
            out[j * step + i] = <floating>totals[i]
