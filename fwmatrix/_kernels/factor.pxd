from fwmatrix._kernels.blocking cimport Plane
from fwmatrix._kernels.grid cimport round_up
from fwmatrix._runtime.core cimport FW_PANEL_BYTES, fw_table

cdef enum:
    SLAB_BYTES = 512  # of each row of the right sides, which a thread takes through a triangle


# Of n rows. A unit triangle has -1 on its diagonal, whatever is stored there.
cdef struct Triangle:
    Py_ssize_t n
    Plane plane
    bint is_lower, is_unit


cdef inline Py_ssize_t padded_row(Py_ssize_t cols, Py_ssize_t itemsize) noexcept nogil:
    """Whole panels, and never so round a number of bytes that a column shares few cache sets."""
    cdef Py_ssize_t size = round_up(cols * itemsize, FW_PANEL_BYTES)
    return size + FW_PANEL_BYTES * (size % 512 == 0)


# Within a task. Each returns 1 if it ran out of memory.
cdef int factor_lu(
    const fw_table* ops, Py_ssize_t m, Py_ssize_t n, Plane a, Py_ssize_t* order, Py_ssize_t* swaps
) noexcept nogil
cdef int factor_cholesky(const fw_table* ops, Py_ssize_t n, Plane a) noexcept nogil
cdef int substitute(const fw_table* ops, Triangle t, Plane x, Py_ssize_t cols) noexcept nogil


# Does one matrix of a stack, in `work`, which is its own meanwhile.
ctypedef int (*MatrixTask)(const void* job, Py_ssize_t sheet, char* work) noexcept nogil

cdef int run_stack(
    MatrixTask task, const void* job, Py_ssize_t sheets, Py_ssize_t work_bytes, double cycles
) except -1
