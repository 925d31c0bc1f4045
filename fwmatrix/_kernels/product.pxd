from cython cimport floating

from fwmatrix._kernels.blocking cimport Packing, Plane, Product
from fwmatrix._kernels.grid cimport Grid
from fwmatrix._runtime.core cimport fw_map, fw_table


cdef enum:  # which operands of `multiply` are given as their transposes
    TURN_A = 1
    TURN_B = 2
    TURN_OUT = 4

cdef int multiply(
    floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] addend, bint add,
    floating[:, :, :] out, int turns,
) except -1
cdef bint multiply_at_once(
    const Grid* a, const Grid* b, bint add, const Grid* out, int turns
) noexcept nogil
cdef int project(
    const fw_table* ops, floating[:, :, :] x, Plane w, Packing packing, char* bias,
    fw_map activation, floating[:, :, :] out,
) except -1
cdef int multiply_shared(const fw_table* ops, const Product* product) except -1
cdef int multiply_within(const fw_table* ops, const Product* product) noexcept nogil
cdef int multiply_in_parts(
    const fw_table* ops, const Product* product, Py_ssize_t parts, Py_ssize_t stride
) except -1
cdef Plane pack_whole(
    const fw_table* ops, Py_ssize_t k, Py_ssize_t n, Plane b, char* packed
) except *
