from cython cimport floating

from fwmatrix._runtime.core cimport fw_map


cdef int input_gradient(
    floating[:, :, :] d_out, floating[:, :, :] w, fw_map gradient, floating[:, :, :] operand,
    floating[:, :, :] d_x,
) except -1
cdef int weight_gradient(
    floating[:, :, :] d_out, floating[:, :, :] x, floating[:, :, :] d_w, char* d_b
) except -1
