"""The product with integer weights. Each row of x is quantised on its own, a block at a time, so an
outlying value coarsens only its own block, and a row's result does not depend on the batch.

Each part quantises its own rows, just before it needs them, so that they stay in its cache.
"""

from fwmatrix._kernels.blocking cimport INT4, Plane, activate
from fwmatrix._kernels.grid cimport Grid, boundary, ceil_div, grid_of, round_up
from fwmatrix._runtime.core cimport (
    FW_INT8_BLOCK, FW_TILE_ROWS, PACKING, fw_int8_block, fw_integer_strip, run, scratch, threads_for
)

cdef enum:
    STRIP_ROWS = 12  # whole tiles, and few enough to be activated in the cache
    FEW_ROWS = 24  # these wait for memory, so each panel is fetched while the one before is used
    PART_ROWS = 48  # enough to repay reading the weights
    BLOCK_BYTES = 131072  # of weights, which stay in the L2 cache while a part's rows pass
    STREAMED_BYTES = 1 << 21  # for few rows: the start of each part waits for memory


cdef struct Job:
    const fw_table* ops
    const Weights* w
    Grid x, out
    const float* bias
    fw_map activation
    Py_ssize_t row_parts, col_parts


cdef int project(
    const fw_table* ops, float[:, :, :] x, const Weights* w, const float* bias, fw_map activation,
    float[:, :, :] out,
) except -1:
    """out = activation(x w + bias), for tables with contiguous rows. Either may be NULL."""
    cdef Job job = Job(ops, w, grid_of(x), grid_of(out), bias, activation, 1, 1)
    cdef Py_ssize_t m = x.shape[1]
    cdef double cycles = <double>w.k * w.n * (m / (4.0 * ops.lanes) + 1 / 16.0) + <double>m * w.k
    cdef Py_ssize_t threads = threads_for(cycles)
    job.row_parts = max(m // PART_ROWS, 1)
    if job.row_parts >= threads:
        job.row_parts -= job.row_parts % threads
    else:
        job.col_parts = round_up(
            ceil_div(4 * w.lines * w.n, STREAMED_BYTES), ceil_div(threads, job.row_parts)
        )
    return run(task, &job, job.row_parts * job.col_parts, cycles)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, i, j, m = job.x.shape[1], width = job.ops.tile_cols
    for item in range(first, stop):
        i, j = item // job.col_parts, item % job.col_parts
        if do_part(
            job, boundary(i, job.row_parts, m, FW_TILE_ROWS),
            boundary(i + 1, job.row_parts, m, FW_TILE_ROWS),
            boundary(j, job.col_parts, job.w.n, width),
            boundary(j + 1, job.col_parts, job.w.n, width),
        ):
            return 1
    return 0


cdef int do_part(
    const Job* job, Py_ssize_t top, Py_ssize_t bottom, Py_ssize_t left, Py_ssize_t right
) noexcept nogil:
    cdef const Weights* w = job.w
    cdef Py_ssize_t rows = bottom - top, count = rows * ceil_div(w.k, FW_INT8_BLOCK)
    cdef fw_int8_block* blocks = <fw_int8_block*>scratch(
        PACKING, count * sizeof(fw_int8_block) + rows * sizeof(float)
    )
    if blocks == NULL:
        return 1
    cdef float* offsets = <float*>(blocks + count)
    cdef Py_ssize_t col = left, row, r, depth = 4 * w.lines, x_row = job.x.strides[1]
    cdef Py_ssize_t block_cols = round_up(ceil_div(BLOCK_BYTES, depth), job.ops.tile_cols)
    if rows == 1:  # it reads each weight once
        block_cols = right - left
    elif rows <= FEW_ROWS:
        block_cols = job.ops.tile_cols
    cdef const char* x = job.x.data + top * x_row
    cdef const float* values
    cdef fw_integer_strip s
    s.depth, s.lines, s.a_step, s.c_row = w.k, w.lines, rows, job.out.strides[1]
    while col < right:
        s.cols, s.b = min(block_cols, right - col), w.panels + col * depth
        s.scales, s.bias = w.scales + col, job.bias + col if job.bias else NULL
        row = 0
        while row < rows:
            s.rows, s.a, s.offsets = min(STRIP_ROWS, rows - row), blocks + row, offsets + row
            s.c = job.out.data + (top + row) * s.c_row + col * sizeof(float)
            if col == left:
                for r in range(row, row + s.rows):
                    values = <const float*>(x + r * x_row)
                    job.ops.quantize(
                        w.k, w.rotated, values, w.factors, blocks + r, rows, w.packing == INT4
                    )
                    offsets[r] = <float>job.ops.dot(w.k, values, w.means)
            s.ahead, s.ahead_bytes = s.b + s.cols * depth, s.cols * depth  # the next weights
            if col > left:  # of which each strip fetches its share
                s.ahead += s.ahead_bytes * row // rows
                s.ahead_bytes = s.ahead_bytes * s.rows // rows
            elif row + s.rows < rows:  # but rows to quantise come first
                s.ahead, s.ahead_bytes = x + (row + s.rows) * x_row, s.rows * w.k * sizeof(float)
            (job.ops.int4_strip if w.packing == INT4 else job.ops.int8_strip)(&s)
            if job.activation:
                activate(
                    job.activation, Plane(s.c, s.c_row, sizeof(float)), Plane(NULL, 0, 0), s.rows,
                    s.cols,
                )
            row += s.rows
        col += s.cols
    return 0
