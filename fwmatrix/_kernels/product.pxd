from cython cimport floating

from fwmatrix._runtime.core cimport fw_map, fw_table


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


cdef int multiply(
    floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] addend, bint add,
    floating[:, :, :] out,
) except -1
cdef int project(
    const fw_table* ops, floating[:, :, :] x, Plane w, bint is_packed, char* bias,
    fw_map activation, floating[:, :, :] out,
) except -1
cdef int multiply_shared(const fw_table* ops, const Product* product) except -1
cdef int multiply_here(const fw_table* ops, const Product* product) noexcept nogil
cdef Plane pack_whole(
    const fw_table* ops, Py_ssize_t k, Py_ssize_t n, Plane b, char* packed
) except *
