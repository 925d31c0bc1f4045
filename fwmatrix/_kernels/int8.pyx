"""The product with int8 weights. Each row of x is quantised on its own, a block at a time, so an
outlying value coarsens only its own block, and a row's result does not depend on the batch."""

from fwmatrix._kernels.blocking cimport Plane, activate
from fwmatrix._kernels.grid cimport Grid, ceil_div, grid_of, round_up
from fwmatrix._runtime.core cimport (
    FW_INT8_BLOCK, allocate, fw_int8_block, fw_int8_strip, release, run, threads_for
)

cdef enum:
    STRIP_ROWS = 12  # whole tiles, and few enough to be activated in the cache
    PART_ROWS = 192
    PART_BYTES = 131072  # of weights, which stay in the L2 cache while the rows pass
    STREAMED_BYTES = 1 << 21  # for few rows: the start of each part waits for memory


cdef struct Job:
    const fw_table* ops
    const Weights* w
    Grid x, out
    const float* bias
    fw_map activation
    fw_int8_block* blocks
    float* offsets
    Py_ssize_t part_cols, col_parts


cdef int project(
    const fw_table* ops, float[:, :, :] x, const Weights* w, const float* bias, fw_map activation,
    float[:, :, :] out,
) except -1:
    """out = activation(x w + bias), for tables with contiguous rows. Either may be NULL."""
    cdef Job job = Job(ops, w, grid_of(x), grid_of(out), bias, activation, NULL, NULL, 0, 0)
    cdef Py_ssize_t m = x.shape[1], row_blocks = ceil_div(w.k, FW_INT8_BLOCK)
    cdef Py_ssize_t part_bytes = PART_BYTES if m > STRIP_ROWS else STREAMED_BYTES
    cdef double cycles = <double>w.k * w.n * (m / (4.0 * ops.lanes) + 1 / 16.0)
    job.part_cols = max(min(part_bytes // w.k, w.n // threads_for(cycles)), 1)
    job.part_cols = round_up(job.part_cols, ops.tile_cols)
    job.col_parts = ceil_div(w.n, job.part_cols)
    cdef size_t size = m * (row_blocks * sizeof(fw_int8_block) + sizeof(float))
    job.blocks = <fw_int8_block*>allocate(size)
    if job.blocks == NULL:
        raise MemoryError("no memory to quantise the input")
    job.offsets = <float*>(job.blocks + m * row_blocks)
    try:
        run(quantize_task, &job, m, <double>m * w.k)
        run(product_task, &job, ceil_div(m, PART_ROWS) * job.col_parts, cycles)
    finally:
        release(job.blocks, size)
    return 0


cdef int quantize_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const float* x
    cdef Py_ssize_t row
    for row in range(first, stop):
        x = <const float*>(job.x.data + row * job.x.strides[1])
        job.ops.quantize(job.w.k, x, job.w.factors, job.blocks + row, job.x.shape[1])
        job.offsets[row] = <float>job.ops.dot(job.w.k, x, job.w.means)
    return 0


cdef int product_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef fw_int8_strip s
    cdef Py_ssize_t item, row, end, col
    s.depth, s.a_step, s.c_row = job.w.k, job.x.shape[1], job.out.strides[1]
    for item in range(first, stop):
        row, col = item // job.col_parts * PART_ROWS, item % job.col_parts * job.part_cols
        end = min(row + PART_ROWS, job.x.shape[1])
        s.cols, s.b = min(job.part_cols, job.w.n - col), job.w.panels + col * round_up(s.depth, 4)
        s.scales, s.bias = job.w.scales + col, job.bias + col if job.bias else NULL
        while row < end:
            s.rows = min(STRIP_ROWS, end - row)
            s.a, s.offsets = job.blocks + row, job.offsets + row
            s.c = job.out.data + row * s.c_row + col * sizeof(float)
            job.ops.int8_strip(&s)
            if job.activation:
                activate(
                    job.activation, Plane(s.c, s.c_row, sizeof(float)), Plane(NULL, 0, 0), s.rows,
                    s.cols,
                )
            row += s.rows
    return 0
