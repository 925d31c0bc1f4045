from fwmatrix._kernels.integers cimport Weights
from fwmatrix._runtime.core cimport fw_table


cdef int exchange(
    const fw_table* ops, const Weights* w, char* values, Py_ssize_t height, bint to_panels
) except -1
