from cython cimport floating

from fwmatrix._runtime.core cimport fw_map_op

ctypedef fused source_type:
    float
    double

cdef int apply(
    fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] out
) except -1
cdef int copy(source_type[:, :, :] source, floating[:, :, :] out) except -1
cdef bint all_close(
    floating[:, :, :] a, floating[:, :, :] b, double rtol, double atol, bint equal_nan
) noexcept nogil
