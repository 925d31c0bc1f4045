cimport cython

from fwmatrix._matrix.indices cimport Indices
from fwmatrix._matrix.matrix cimport Matrix, SparseGradient


@cython.final
cdef class RowGradient(SparseGradient):
    cdef Indices ids  # ascending, and below total
    cdef Matrix values  # a contiguous row for each id
    cdef Py_ssize_t total
