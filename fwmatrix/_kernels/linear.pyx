"""The gradients of y = x w + b, for tables that are not empty. The results are contiguous."""

from fwmatrix._kernels.blocking cimport Product, plain_product, plane_in, transposed
from fwmatrix._kernels.grid cimport ceil_div
from fwmatrix._kernels.product cimport multiply_in_parts, multiply_shared
from fwmatrix._runtime.core cimport (
    FW_COMBINE_WIDTH, SHARE_CYCLES, allocate, fw_table, release, run, table_for
)

cdef enum:
    LEAST_TERMS = 32 * SHARE_CYCLES  # in a part; AVX-512 does 32 in a cycle


cdef struct Parts:
    const fw_table* ops
    const char* data
    Py_ssize_t count, stride, width
    char* total


cdef int input_gradient(
    floating[:, :, :] d_out, floating[:, :, :] w, fw_map gradient, floating[:, :, :] operand,
    floating[:, :, :] d_x,
) except -1:
    """d_x = d_out w', or gradient(d_out w', operand), whose rows are then contiguous.

    The operand is x. Even with no gradient it is prefetched, as `weight_gradient` needs it next.
    """
    cdef Product p = plain_product(
        d_x.shape[1], d_x.shape[2], w.shape[2], plane_in(d_out), transposed(plane_in(w)),
        plane_in(d_x),
    )
    p.activation, p.operand = gradient, plane_in(operand)
    return multiply_shared(table_for(sizeof(floating)), &p)


cdef int weight_gradient(
    floating[:, :, :] d_out, floating[:, :, :] x, floating[:, :, :] d_w, char* d_b
) except -1:
    """d_w = x' d_out, and unless it is NULL, d_b = the sum of d_out's rows."""
    cdef const fw_table* ops = table_for(sizeof(floating))
    cdef Product p = plain_product(
        d_w.shape[1], d_w.shape[2], x.shape[1], transposed(plane_in(x)), plane_in(d_out),
        plane_in(d_w),
    )
    cdef Py_ssize_t count = part_count(&p), row_bytes = p.n * ops.itemsize
    p.b_sums = d_b
    if count == 1:
        return multiply_shared(ops, &p)

    cdef Py_ssize_t weight_bytes = p.m * row_bytes, stride = weight_bytes + row_bytes
    cdef char* parts = allocate(count * stride)
    if parts == NULL:
        raise MemoryError("no memory for the parts of a gradient")
    p.c.data, p.b_sums = parts, parts + weight_bytes if d_b else NULL
    try:
        multiply_in_parts(ops, &p, count, stride)
        add_up(Parts(ops, parts, count, stride, p.m * p.n, d_w._data))
        if d_b:
            add_up(Parts(ops, p.b_sums, count, stride, p.n, d_b))
    finally:
        release(parts, count * stride)
    return 0


cdef Py_ssize_t part_count(const Product* p) noexcept:
    """Cut by tokens, a thread reads the rows that are in its own cache, and packs no other's.

    That pays while the parts are well smaller than the operands. As it changes the order of the
    sum, it goes by the shape alone.
    """
    cdef double weights = <double>p.m * p.n, operands = <double>p.k * (p.m + p.n)
    cdef Py_ssize_t count = 1
    while 2 * count * count * weights <= operands and 2 * count * LEAST_TERMS <= weights * p.k:
        count *= 2
    return count


cdef int add_up(Parts parts) except -1:
    cdef double cycles = <double>parts.count * parts.width * parts.ops.itemsize / 8
    return run(add_task, &parts, ceil_div(parts.width, FW_COMBINE_WIDTH), cycles)


cdef int add_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Parts* parts = <const Parts*>context
    cdef Py_ssize_t item, at
    for item in range(first, stop):
        at = item * FW_COMBINE_WIDTH * parts.ops.itemsize
        parts.ops.combine(
            min(FW_COMBINE_WIDTH, parts.width - item * FW_COMBINE_WIDTH), parts.count,
            parts.data + at, parts.stride, NULL, NULL, parts.total + at,
        )
    return 0
