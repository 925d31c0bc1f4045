from cython cimport floating

from fwmatrix._kernels.grid cimport Grid
from fwmatrix._runtime.core cimport fw_map_op

ctypedef fused source_type:
    float
    double

cdef int apply(
    fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] out
) except -1
cdef bint apply_at_once(fw_map_op op, const Grid* a, const Grid* b, const Grid* out) noexcept nogil
cdef int test(fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, const Grid* mask) except -1
cdef int fill(const Grid* out, double value) except -1
cdef void count_up(const Grid* out, double start, double step) noexcept nogil
cdef int copy(source_type[:, :, :] source, floating[:, :, :] out) except -1
cdef bint all_close(
    floating[:, :, :] a, floating[:, :, :] b, double rtol, double atol, bint equal_nan
) noexcept nogil
