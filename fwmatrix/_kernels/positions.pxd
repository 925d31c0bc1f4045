from cython cimport floating


cdef void sinusoids(double base, floating[:, :, :] out) noexcept nogil
cdef int rotate(
    floating[:, :, :] x, floating[:, :, :] angles, Py_ssize_t heads, int direction,
    floating[:, :, :] out,
) except -1
