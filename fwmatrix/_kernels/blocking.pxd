from cython cimport floating

from fwmatrix._kernels.grid cimport Grid, ceil_div, round_up
from fwmatrix._runtime.core cimport fw_map, fw_strip, fw_table

cdef enum:
    BLOCK_DEPTH = 256  # six such rows of a take at most 12 KB of L1
    BLOCK_ROW_BYTES = 1024  # a block of b is 256 KB: half of a small L2


# What a weight's panels hold. The narrow ones are in the order of the table in nn/_quantize.py.
cdef enum Packing:
    UNPACKED, FLOATS, BFLOAT16, INT8, INT4


# One matrix of a product. Strides are in bytes.
cdef struct Plane:
    char* data
    Py_ssize_t row, col


# c = activation(a b + addend, operand), where a is m x k and b is k x n.
# The rows of c, addend and operand are contiguous. What is not wanted is NULL.
cdef struct Product:
    Py_ssize_t m, n, k
    Plane a, b, c
    Plane addend
    Packing b_packing  # by pack_whole
    fw_map activation
    Plane operand  # for an activation that takes two, as a gradient does; always prefetched
    char* b_sums  # gets the sum of b's rows, while they are in the cache
    char* a_sums  # the same for a's columns, where it is turned
    bint is_turned  # by `choose_path`, into c' = b' a'; the columns of c are then contiguous


cdef inline Product plain_product(
    Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c
) noexcept nogil:
    cdef Plane none = Plane(NULL, 0, 0)
    return Product(m, n, k, a, b, c, none, UNPACKED, NULL, none, NULL, NULL, False)


cdef inline Py_ssize_t depth_of_blocks(Py_ssize_t k) noexcept nogil:
    """Even blocks, rather than a short last one."""
    return k if k <= BLOCK_DEPTH else round_up(ceil_div(k, ceil_div(k, BLOCK_DEPTH)), 8)


cdef inline void activate(
    fw_map activation, Plane c, Plane operand, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    if operand.data == NULL:
        operand = c
    if c.row == operand.row == cols * c.col:
        rows, cols = 1, rows * cols
    for _ in range(rows):
        activation(cols, c.data, False, operand.data, False, c.data)
        c.data += c.row
        operand.data += operand.row


cdef inline Plane plane_of(const Grid* grid, Py_ssize_t sheet) noexcept nogil:
    cdef Py_ssize_t col = grid.itemsize if grid.shape[2] == 1 else grid.strides[2]
    return Plane(grid.data + sheet * grid.strides[0], grid.strides[1], col)


cdef inline Plane plane_in(floating[:, :, :] x) noexcept nogil:
    """Its first matrix. One row has a stride of 0, so that it broadcasts."""
    cdef Py_ssize_t col = <Py_ssize_t>sizeof(floating) if x.shape[2] == 1 else x.strides[2]
    return Plane(x._data, 0 if x.shape[1] == 1 else x.strides[1], col)


cdef inline Plane corner(const Grid* x, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    """A table with contiguous rows, from that element on."""
    return Plane(x.data + row * x.strides[1] + col * x.itemsize, x.strides[1], x.itemsize)


cdef inline Plane moved(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    if plane.data != NULL:
        plane.data += rows * plane.row + cols * plane.col
    return plane


cdef inline Plane transposed(Plane plane) noexcept nogil:
    return Plane(plane.data, plane.col, plane.row)


# On the calling thread. Returns 1 if it ran out of memory.
cdef int multiply_tiles(const fw_table* ops, const Product* product) noexcept nogil

cdef void add_rows(const fw_table* ops, fw_strip strip, char* sums, bint adds) noexcept nogil
