"""The sinusoidal position table, and rotary positions."""

from libc.math cimport cos, pow, sin
from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport run


cdef struct Rotation:
    Grid x, angles, out
    Py_ssize_t heads
    int direction


cdef void sinusoids(double base, floating[:, :, :] out) noexcept nogil:
    """out[0, p, 2i] = sin(p / base^(2i / d)), and out[0, p, 2i + 1] is the cosine."""
    cdef Py_ssize_t position, col
    cdef double frequency
    for col in range(out.shape[2] if out.shape[1] else 0):
        frequency = pow(base, -<double>(col - col % 2) / out.shape[2])
        for position in range(out.shape[1]):
            out[0, position, col] = <floating>(cos if col % 2 else sin)(position * frequency)


cdef int rotate(
    floating[:, :, :] x, floating[:, :, :] angles, Py_ssize_t heads, int direction,
    floating[:, :, :] out,
) except -1:
    """Turns the first `heads` heads of each contiguous row, and copies the rest.

    `angles` has a row of `sinusoids` for each row of a sheet. A direction of -1 turns them back.
    """
    cdef Rotation job = Rotation(grid_of(x), grid_of(angles), grid_of(out), heads, direction)
    return run(rotate_task, &job, row_count(&job.x), element_count(&job.x))


cdef int rotate_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Rotation* job = <const Rotation*>context
    cdef Py_ssize_t row
    cdef char* x
    cdef char* angles
    for row in range(first, stop):
        x, angles = row_at(&job.x, row), row_at(&job.angles, row % job.x.shape[1])
        if job.x.itemsize == 4:
            rotate_row(job, <float*>x, <float*>angles, <float*>row_at(&job.out, row))
        else:
            rotate_row(job, <double*>x, <double*>angles, <double*>row_at(&job.out, row))
    return 0


cdef inline void rotate_row(
    const Rotation* job, floating* x, floating* angles, floating* out
) noexcept nogil:
    """In each head, element i and element i + half are a point in a plane."""
    cdef Py_ssize_t i, size = job.angles.shape[2], half = size // 2
    cdef floating sine, cosine, across, up, direction = job.direction
    for _ in range(job.heads):
        for i in range(half):
            sine, cosine = direction * angles[2 * i], angles[2 * i + 1]
            across, up = x[i], x[i + half]
            out[i], out[i + half] = across * cosine - up * sine, across * sine + up * cosine
        x += size
        out += size
    memcpy(out, x, (job.x.shape[2] - job.heads * size) * sizeof(floating))
