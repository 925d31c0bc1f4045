from fwmatrix._kernels.grid cimport Grid, ceil_div, round_up
from fwmatrix._runtime.core cimport FW_DOT_COLS, fw_map, fw_strip, fw_table

cdef enum:
    BLOCK_DEPTH = 256  # six such rows of a take at most 12 KB of L1
    BLOCK_ROW_BYTES = 1024  # a block of b is 256 KB: half of a small L2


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
    bint b_is_packed  # by pack_whole
    fw_map activation
    Plane operand  # for an activation that takes two, as a gradient does; always prefetched
    char* b_sums  # gets the sum of b's rows, while they are in the cache
    char* a_sums  # the same for a's columns, where `choose_sparse` has swapped a and b


cdef inline Product plain_product(
    Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c
) noexcept nogil:
    return Product(m, n, k, a, b, c, Plane(NULL, 0, 0), False, NULL, Plane(NULL, 0, 0), NULL, NULL)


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


cdef inline Plane plane_of(const Grid* grid) noexcept nogil:
    cdef Py_ssize_t col = grid.itemsize if grid.shape[2] == 1 else grid.strides[2]
    return Plane(grid.data, grid.strides[1], col)


cdef inline Plane moved(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    if plane.data != NULL:
        plane.data += rows * plane.row + cols * plane.col
    return plane


cdef inline Plane transposed(Plane plane) noexcept nogil:
    return Plane(plane.data, plane.col, plane.row)


cdef inline bint suits_dots(const fw_table* ops, Py_ssize_t rows, Py_ssize_t k) noexcept nogil:
    """More rows repay packing for the tile; shorter ones do not repay the sums across lanes."""
    return rows == 1 or (rows <= FW_DOT_COLS and k >= rows * max(2 * ops.lanes, 24))


cdef inline bint goes_by_rows(const fw_table* ops, const Product* p) noexcept nogil:
    """Whether a has too few rows for tiles, in a layout that `multiply_rows` takes."""
    cdef Py_ssize_t size = ops.itemsize
    return (
        (suits_dots(ops, p.m, p.k) if p.b.row == size else p.m == 1 and p.b.col == size)
        and p.a.col == size and not p.b_is_packed and p.addend.data != p.c.data and p.b_sums == NULL
    )


# Each returns 1 if it ran out of memory.
cdef int multiply_here(const fw_table* ops, const Product* product) noexcept nogil
cdef int multiply_tiles(const fw_table* ops, const Product* product) noexcept nogil

cdef void multiply_rows(const fw_table* ops, const Product* product) noexcept nogil
cdef void add_rows(const fw_table* ops, fw_strip strip, char* sums, bint adds) noexcept nogil
