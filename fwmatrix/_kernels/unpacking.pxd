from fwmatrix._kernels.grid cimport Grid
from fwmatrix._kernels.integers cimport Weights
from fwmatrix._runtime.core cimport fw_table


cdef int copy_columns(
    const fw_table* ops, const Weights* w, const Py_ssize_t* ids, Py_ssize_t count, Grid out
) except -1
cdef int copy_slab(const fw_table* ops, const Weights* w, Py_ssize_t first, Grid out) except -1
