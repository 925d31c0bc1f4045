from cython cimport floating

from fwmatrix._kernels.grid cimport Grid
from fwmatrix._runtime.core cimport fw_table


cdef struct Candidate:
    double value
    Py_ssize_t id


cdef int top(floating[:, :, :] x, floating[:, :, :] values, const Grid* places) except -1
cdef void find_best(
    const fw_table* ops, Py_ssize_t n, const char* x, Py_ssize_t k, Candidate* best
) noexcept nogil
