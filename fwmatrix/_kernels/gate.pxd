from cython cimport floating

from fwmatrix._runtime.core cimport fw_map_op


cdef int gate(fw_map_op activation, floating[:, :, :] x, floating[:, :, :] out) except -1
cdef int gate_backward(
    fw_map_op activation, fw_map_op gradient, floating[:, :, :] d_out, floating[:, :, :] x,
    floating[:, :, :] d_x,
) except -1
