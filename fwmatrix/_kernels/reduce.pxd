from cython cimport floating

from fwmatrix._runtime.core cimport fw_table


cdef enum Reduction:
    SUM, PRODUCT, LENGTH, LARGEST, SMALLEST, WHERE_LARGEST, WHERE_SMALLEST


cdef int reduce(Reduction kind, floating[:, :, :] x, floating[:, :, :] out) except -1
cdef int locate(Reduction kind, floating[:, :, :] x, Py_ssize_t* places) except -1
cdef int accumulate(floating[:, :, :] x, floating[:, :, :] out) except -1
cdef double sum_of_squares(floating[:, :, :] x) except? -1
cdef double length_of(
    const fw_table* ops, Py_ssize_t n, const char* x, double squares
) noexcept nogil
