"""Random numbers for contiguous operands. An element's depends on the key and its index alone."""

from libc.math cimport M_PI, cos, log, nextafter, nextafterf, sin, sqrt
from libc.stdint cimport uint32_t

from fwmatrix._kernels.grid cimport Grid, ceil_div, element_count, grid_of, write
from fwmatrix._runtime.core cimport fw_table, run, table_for

cdef enum:
    DROPOUT_RUN = 4096  # elements that share a key


cdef struct Draw:
    uint64_t key
    double offset, scale
    double top  # the largest uniform number
    Grid out


cdef struct Dropout:
    const fw_table* ops
    uint64_t key
    double rate
    Grid x, out


cdef inline double unit(uint64_t key, uint64_t index) noexcept nogil:
    """In [0, 1)."""
    return <long long>(random_bits(key, index) >> 11) * 2.0 ** -53


cdef int uniform(uint64_t key, double low, double high, floating[:, :, :] out) except -1:
    cdef Draw job = Draw(key, low, high - low, 0, grid_of(out))
    # Rounding must not reach `high`.
    if floating is float:
        job.top = nextafterf(<float>high, <float>low)
    else:
        job.top = nextafter(high, low)
    return run(uniform_task, &job, element_count(&job.out), 5.0 * element_count(&job.out))


cdef int uniform_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Draw* job = <const Draw*>context
    cdef Py_ssize_t i, size = job.out.itemsize
    cdef double value
    for i in range(first, stop):
        value = job.offset + job.scale * unit(job.key, i)
        write(job.out.data + i * size, size, min(value, job.top))
    return 0


cdef int normal(uint64_t key, double mean, double std, floating[:, :, :] out) except -1:
    cdef Draw job = Draw(key, mean, std, 0, grid_of(out))
    cdef Py_ssize_t pairs = ceil_div(element_count(&job.out), 2)
    return run(normal_task, &job, pairs, 100.0 * pairs)


cdef int normal_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Box and Muller: a radius and an angle give two numbers."""
    cdef const Draw* job = <const Draw*>context
    cdef Py_ssize_t pair, size = job.out.itemsize, count = element_count(&job.out)
    cdef double radius, angle, across, up
    for pair in range(first, stop):
        radius = job.scale * sqrt(-2 * log(1 - unit(job.key, 2 * pair)))
        angle = 2 * M_PI * unit(job.key, 2 * pair + 1)
        across, up = cos(angle), sin(angle)
        write(job.out.data + 2 * pair * size, size, job.offset + radius * across)
        if 2 * pair + 1 < count:
            write(job.out.data + (2 * pair + 1) * size, size, job.offset + radius * up)
    return 0


cdef int dropout(uint64_t key, double rate, floating[:, :, :] x, floating[:, :, :] out) except -1:
    """For 0 <= rate < 1."""
    cdef Dropout job = Dropout(table_for(sizeof(floating)), key, rate, grid_of(x), grid_of(out))
    cdef Py_ssize_t count = element_count(&job.x)
    return run(dropout_task, &job, ceil_div(count, DROPOUT_RUN), count)


cdef int dropout_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Dropout* job = <const Dropout*>context
    cdef Py_ssize_t item, offset
    for item in range(first, stop):
        offset = item * DROPOUT_RUN * job.x.itemsize
        job.ops.dropout(
            min(DROPOUT_RUN, element_count(&job.x) - item * DROPOUT_RUN), job.x.data + offset,
            random_bits(job.key, item), <uint32_t>(job.rate * 2.0 ** 32), 1 / (1 - job.rate),
            job.out.data + offset,
        )
    return 0
