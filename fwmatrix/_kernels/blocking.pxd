from fwmatrix._runtime.core cimport fw_map, fw_table

cdef enum:
    BLOCK_ROW_BYTES = 1024  # a block of b is 256 KB: half of a small L2


# One matrix of a product. Strides are in bytes.
cdef struct Plane:
    char* data
    Py_ssize_t row, col


# c = activation(a b + addend), where a is m x k and b is k x n.
# The rows of c and addend are contiguous.
cdef struct Product:
    Py_ssize_t m, n, k
    Plane a, b, c
    Plane addend  # its data is NULL where there is none
    bint b_is_packed  # by pack_whole
    fw_map activation  # or NULL


cdef inline void activate(
    fw_map activation, char* c, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t stride, Py_ssize_t size
) noexcept nogil:
    if stride == cols * size:
        rows, cols = 1, rows * cols
    for _ in range(rows):
        activation(cols, c, False, c, False, c)
        c += stride


cdef inline Plane moved(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    if plane.data != NULL:
        plane.data += rows * plane.row + cols * plane.col
    return plane


cdef inline bint is_one_row(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t size = ops.itemsize
    return (
        p.m == 1 and p.a.col == size and (p.b.row == size or p.b.col == size)
        and not p.b_is_packed and p.addend.data != p.c.data
    )


# Each returns 1 if it ran out of memory.
cdef int multiply_here(const fw_table* ops, const Product* product) noexcept nogil
cdef int multiply_tiles(const fw_table* ops, const Product* product) noexcept nogil

cdef void multiply_row(const fw_table* ops, const Product* product) noexcept nogil
