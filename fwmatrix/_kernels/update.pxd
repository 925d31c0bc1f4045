from cython cimport floating

from fwmatrix._runtime.core cimport fw_update


cdef enum Rule:
    PLAIN, MOMENTUM, ADAM  # each is also how many moments it keeps


cdef int update(
    Rule rule, fw_update settings, const Py_ssize_t* rows, floating[:, :, :] w,
    floating[:, :, :] dw, floating[:, :, :] m, floating[:, :, :] v,
) except -1
