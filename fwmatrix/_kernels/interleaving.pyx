"""Between a narrow weight's panels and the (height, n) values that files hold.

A line of a panel has four bytes of each column, which come from four rows of the values, or in
bfloat16 from two. The panels have 128 added to each int8.
"""

from libc.stdint cimport uint8_t, uint16_t, uint32_t

from fwmatrix._kernels.blocking cimport BFLOAT16, INT8
from fwmatrix._kernels.grid cimport ceil_div
from fwmatrix._runtime.core cimport run

cdef enum:
    LINES_AT_ONCE = 8  # few enough rows to be read as streams, and runs long enough to be written


cdef struct Job:
    const fw_table* ops
    const Weights* w
    char* values
    Py_ssize_t height
    bint to_panels


cdef int exchange(
    const fw_table* ops, const Weights* w, char* values, Py_ssize_t height, bint to_panels
) except -1:
    cdef Job job = Job(ops, w, values, height, to_panels)
    return run(task, &job, ceil_div(w.n, ops.tile_cols), 2.0 * w.lines * w.n)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t group, panel, line, lines = job.w.lines
    for group in range(ceil_div(lines, LINES_AT_ONCE)):
        for panel in range(first, stop):
            for line in range(group * LINES_AT_ONCE, min((group + 1) * LINES_AT_ONCE, lines)):
                exchange_line(job, panel, line)
    return 0


cdef inline void exchange_line(const Job* job, Py_ssize_t panel, Py_ssize_t line) noexcept nogil:
    cdef Py_ssize_t i, j, n = job.w.n, width = job.ops.tile_cols
    cdef Py_ssize_t size = 2 if job.w.packing == BFLOAT16 else 1, top = line * 4 // size
    cdef Py_ssize_t cols = min(width, n - panel * width), rows = min(4 // size, job.height - top)
    cdef uint32_t* words = <uint32_t*>job.w.panels + (panel * job.w.lines + line) * width
    cdef uint8_t* row = <uint8_t*>job.values + (top * n + panel * width) * size
    cdef uint32_t flip = 0x80808080U if job.w.packing == INT8 else 0U
    if job.to_panels and rows == 4:  # the usual case, in one pass
        for j in range(cols):
            words[j] = flip ^ (
                row[j] | row[n + j] << 8 | row[2 * n + j] << 16 | <uint32_t>row[3 * n + j] << 24
            )
        return
    for j in range(cols if job.to_panels else 0):
        words[j] = flip
    for i in range(rows):
        if job.to_panels and size == 2:
            for j in range(cols):
                words[j] ^= <uint32_t>(<uint16_t*>row)[j] << 16 * i
        elif job.to_panels:
            for j in range(cols):
                words[j] ^= <uint32_t>row[j] << 8 * i
        elif size == 2:
            for j in range(cols):
                (<uint16_t*>row)[j] = <uint16_t>(words[j] >> 16 * i)
        else:
            for j in range(cols):
                row[j] = <uint8_t>((words[j] ^ flip) >> 8 * i)
        row += n * size
