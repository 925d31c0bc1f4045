"""The sinusoidal position table, and rotary positions."""

from libc.math cimport cos, pow, sin
from libc.string cimport memcpy

from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport fw_table, run, table_for


cdef struct Rotation:
    const fw_table* ops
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
    cdef Rotation job = Rotation(
        table_for(sizeof(floating)), grid_of(x), grid_of(angles), grid_of(out), heads, direction
    )
    return run(rotate_task, &job, row_count(&job.x), element_count(&job.x) / 2.0)


cdef int rotate_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Rotation* job = <const Rotation*>context
    cdef Py_ssize_t row, size = job.angles.shape[2], turned = job.heads * size * job.x.itemsize
    cdef char* x
    cdef char* out
    for row in range(first, stop):
        x, out = row_at(&job.x, row), row_at(&job.out, row)
        job.ops.rotate(
            job.heads, size // 2, row_at(&job.angles, row % job.x.shape[1]), job.direction, x, out
        )
        memcpy(out + turned, x + turned, job.x.shape[2] * job.x.itemsize - turned)
    return 0
