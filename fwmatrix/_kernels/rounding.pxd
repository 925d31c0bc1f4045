from fwmatrix._kernels.grid cimport Grid
from fwmatrix._kernels.integers cimport Weights
from fwmatrix._runtime.core cimport fw_table


cdef int add_moments(Grid slab, const float* origin, double* sums, double* squares) except -1
cdef int round_slab(
    const fw_table* ops, Grid slab, const Weights* w, Py_ssize_t first, const float* inverses,
    const float* feedback,
) except -1
