from cython cimport floating

from fwmatrix._kernels.grid cimport Grid


cdef int choose(
    Grid mask, floating[:, :, :] yes, floating[:, :, :] no, floating[:, :, :] out
) except -1
cdef Py_ssize_t count_true(const char* mask, Py_ssize_t n) noexcept nogil
cdef void compress(const char* mask, floating[:, :, :] x, floating[:, :, :] out) noexcept nogil
cdef void keep_triangle(floating[:, :, :] x, Py_ssize_t offset, bint lower) noexcept nogil
