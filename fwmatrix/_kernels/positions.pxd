from cython cimport floating


cdef void sinusoids(floating[:, :, :] out) noexcept nogil
