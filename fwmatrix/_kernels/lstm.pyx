"""An LSTM's recurrence: for each step, one product with the recurrent weights u, which are packed
once for all of them, and one pass over the gates. All operands are contiguous."""

from fwmatrix._kernels.blocking cimport FLOATS, UNPACKED, Plane, Product, plain_product
from fwmatrix._kernels.grid cimport round_up
from fwmatrix._kernels.product cimport multiply_shared, pack_whole
from fwmatrix._runtime.core cimport allocate, fw_table, release, run, table_for


# The rows of one step.
cdef struct Cells:
    const fw_table* ops
    Py_ssize_t width
    char* gates
    char* c_before
    char* c
    char* h  # d_h, in the backward pass
    char* d_c
    char* d_gates


cdef int recur(
    Steps steps, floating[:, :, :] u, floating[:, :, :] gates, floating[:, :, :] h,
    floating[:, :, :] c,
) except -1:
    """Adds h u to the gates and activates them, and fills in h and c after their first states."""
    cdef Cells cells
    cdef Py_ssize_t t, before, now, size = sizeof(floating), row = h.shape[2] * size
    cells.ops, cells.width = table_for(size), h.shape[2]
    cdef Product p = product_with(cells.width, 4 * cells.width, Plane(u._data, 4 * row, size))
    cdef Py_ssize_t packed_bytes = pack(cells.ops, &p, steps)
    try:
        for t in range(steps.count):
            before, now = steps.starts[t], steps.starts[t + 1]
            cells.gates = gates._data + (now - steps.starts[1]) * 4 * row
            cells.c_before, cells.c = c._data + before * row, c._data + now * row
            cells.h = h._data + now * row
            p.m, p.a = steps.starts[t + 2] - now, Plane(h._data + before * row, row, size)
            p.c = p.addend = Plane(cells.gates, 4 * row, size)
            multiply_shared(cells.ops, &p)
            run(forward_task, &cells, p.m, 3.0 * p.m * row)
    finally:
        if packed_bytes:
            release(p.b.data, packed_bytes)
    return 0


cdef int recur_backward(
    Steps steps, floating[:, :, :] u, floating[:, :, :] gates, floating[:, :, :] c,
    floating[:, :, :] d_h, floating[:, :, :] d_c, floating[:, :, :] d_gates,
) except -1:
    """Adds d_gates u' to d_h, and carries d_c from each sequence's last state to its first."""
    cdef Cells cells
    cdef Py_ssize_t t, before, now, size = sizeof(floating), row = c.shape[2] * size
    cells.ops, cells.width, cells.d_c = table_for(size), c.shape[2], d_c._data
    cdef Product p = product_with(4 * cells.width, cells.width, Plane(u._data, size, 4 * row))
    cdef Py_ssize_t packed_bytes = pack(cells.ops, &p, steps)
    try:
        for t in range(steps.count - 1, -1, -1):
            before, now = steps.starts[t], steps.starts[t + 1]
            cells.gates = gates._data + (now - steps.starts[1]) * 4 * row
            cells.d_gates = d_gates._data + (now - steps.starts[1]) * 4 * row
            cells.c_before, cells.c = c._data + before * row, c._data + now * row
            cells.h = d_h._data + now * row
            p.m, p.a = steps.starts[t + 2] - now, Plane(cells.d_gates, 4 * row, size)
            p.c = p.addend = Plane(d_h._data + before * row, row, size)
            run(backward_task, &cells, p.m, 1.5 * p.m * row)
            multiply_shared(cells.ops, &p)
    finally:
        if packed_bytes:
            release(p.b.data, packed_bytes)
    return 0


cdef inline Product product_with(Py_ssize_t k, Py_ssize_t n, Plane b) noexcept:
    """Each step fills in its own rows of a and c."""
    return plain_product(0, n, k, Plane(NULL, 0, 0), b, Plane(NULL, 0, 0))


cdef Py_ssize_t pack(const fw_table* ops, Product* p, Steps steps) except -1:
    """Replaces b by a packed copy if several steps will use it. Returns the bytes to release."""
    p.b_packing = FLOATS if steps.count > 1 else UNPACKED
    if p.b_packing == UNPACKED:
        return 0
    cdef Py_ssize_t size = p.k * round_up(p.n, ops.tile_cols) * ops.itemsize
    cdef char* packed = allocate(size)
    if packed == NULL:
        raise MemoryError("no memory to pack the recurrent weights")
    p.b = pack_whole(ops, p.k, p.n, p.b, packed)
    return size


cdef int forward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Cells* s = <const Cells*>context
    cdef Py_ssize_t i, at
    for i in range(first, stop):
        at = i * s.width * s.ops.itemsize
        s.ops.lstm_cell(s.width, s.gates + 4 * at, s.c_before + at, s.c + at, s.h + at)
    return 0


cdef int backward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Cells* s = <const Cells*>context
    cdef Py_ssize_t i, at
    for i in range(first, stop):
        at = i * s.width * s.ops.itemsize
        s.ops.lstm_cell_grad(
            s.width, s.gates + 4 * at, s.c_before + at, s.c + at, s.h + at, s.d_c + at,
            s.d_gates + 4 * at,
        )
    return 0
