cimport cython

from fwmatrix._kernels.blocking cimport Plane
from fwmatrix._kernels.integers cimport Weights
from fwmatrix._matrix.indices cimport Indices
from fwmatrix._matrix.matrix cimport Matrix
from fwmatrix._runtime.core cimport fw_table


@cython.final
cdef class PackedWeight:
    cdef const fw_table* ops  # whose tile the panels are for
    cdef Matrix memory
    cdef Plane panels
    cdef Weights weights
    cdef tuple vectors  # what `weights` points to
    cdef readonly bint transposed
    cdef Matrix stand_in  # for a Parameter's weights, what tapes follow: a shape with no elements

    cdef Matrix columns(self, Indices ids, Matrix out)
    cdef Matrix slab(self, Py_ssize_t first, Py_ssize_t stop)
    cdef PackedWeight twin(self)


cdef Matrix as_weights(w)
