cimport cython

from fwmatrix._kernels.systems cimport Refinement
from fwmatrix._matrix.matrix cimport Matrix
from fwmatrix._runtime.core cimport fw_verdict


@cython.final
cdef class Screened:
    cdef readonly Matrix x
    cdef readonly double worst, spread
    cdef Matrix table
    cdef fw_verdict* verdicts


cdef Screened solved(Matrix a, Matrix b, Refinement refinement, double eps)
cdef Screened judged(Matrix a, double eps)
cdef Matrix identity_for(Matrix a)
