"""Reading a packed weight's columns, each into a contiguous row."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

from fwmatrix._kernels.blocking cimport BFLOAT16, FLOATS, INT8
from fwmatrix._kernels.grid cimport ceil_div, read, row_at, write
from fwmatrix._runtime.core cimport FW_INT4_LINES, FW_INT4_RUN, run


cdef struct Job:
    const fw_table* ops
    const Weights* w
    const Py_ssize_t* ids  # or NULL, for the columns from `first` on
    Py_ssize_t first
    Grid out


cdef int copy_columns(
    const fw_table* ops, const Weights* w, const Py_ssize_t* ids, Py_ssize_t count, Grid out
) except -1:
    cdef Job job = Job(ops, w, ids, 0, out)
    return run(column_task, &job, count, 3.0 * count * w.k)


cdef int copy_slab(const fw_table* ops, const Weights* w, Py_ssize_t first, Grid out) except -1:
    """The columns from `first` on, which starts a panel."""
    cdef Job job = Job(ops, w, NULL, first, out)
    cdef Py_ssize_t count = out.shape[1]
    if w.packing == FLOATS:
        return run(panel_task, &job, ceil_div(count, ops.tile_cols), 0.5 * count * w.k)
    return run(column_task, &job, count, 3.0 * count * w.k)


cdef int panel_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t panel, row, size = job.ops.itemsize, lines = job.w.lines
    for panel in range(first, stop):
        row = panel * job.ops.tile_cols
        job.ops.pack(
            min(job.ops.tile_cols, job.out.shape[1] - row), lines, lines,
            job.w.panels + (job.first + row) * lines * size, size, job.ops.tile_cols * size,
            row_at(&job.out, row),
        )
    return 0


cdef int column_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t i
    for i in range(first, stop):
        copy_column(job, job.ids[i] if job.ids else job.first + i, row_at(&job.out, i))
    return 0


cdef void copy_column(const Job* job, Py_ssize_t j, char* out) noexcept nogil:
    cdef const Weights* w = job.w
    cdef Py_ssize_t p, lane = j % job.ops.tile_cols, size = job.ops.itemsize
    cdef Py_ssize_t line = job.ops.tile_cols * size
    cdef const char* column = w.panels + ((j - lane) * w.lines + lane) * size
    cdef float* floats = <float*>out
    cdef uint32_t bits
    cdef int value
    for p in range(w.k):
        if w.packing == FLOATS:
            write(out + p * size, size, read(column + p * line, size))
        elif w.packing == BFLOAT16:
            bits = <uint32_t>(<const uint16_t*>(column + p // 2 * line))[p % 2] << 16
            memcpy(out + p * size, &bits, 4)
        else:
            if w.packing == INT8:
                value = <uint8_t>column[p // 4 * line + p % 4] - 128
            else:
                value = int4_at(<const uint8_t*>column, line, p)
            floats[p] = value
    if w.packing > BFLOAT16:
        job.ops.hadamard(w.rotated, floats)  # whole numbers below 2 ** 24, so it is exact
        for p in range(w.k):
            floats[p] = w.means[p] + w.factors[p] * (floats[p] * w.scales[j])


cdef inline int int4_at(const uint8_t* column, Py_ssize_t line, size_t p) noexcept nogil:
    cdef const uint8_t* pair = column + p // (2 * FW_INT4_RUN) * FW_INT4_LINES * line
    cdef const uint8_t* grid = pair + (FW_INT4_LINES - 1) * line + p // FW_INT4_RUN % 2 * 2
    cdef int nibble = pair[p // 8 % 8 * line + p % 4] >> (p & 4) & 15
    return (grid[0] & 127) * (16 * nibble - grid[1])
