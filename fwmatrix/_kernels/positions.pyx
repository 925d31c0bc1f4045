"""The sinusoidal position table."""

from libc.math cimport cos, pow, sin


cdef void sinusoids(floating[:, :, :] out) noexcept nogil:
    """out[0, p, 2i] = sin(p / 10000^(2i / d)), and out[0, p, 2i + 1] is the cosine."""
    cdef Py_ssize_t position, col
    cdef double frequency
    for col in range(out.shape[2] if out.shape[1] else 0):
        frequency = pow(10000, -<double>(col - col % 2) / out.shape[2])
        for position in range(out.shape[1]):
            out[0, position, col] = <floating>(cos if col % 2 else sin)(position * frequency)
