"""Gated activations: out = f(a) b, where a and b are the halves of a row.

Rows are contiguous and not empty. Each goes through all its stages while it is in the cache.
"""

from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, row_at, row_count
from fwmatrix._runtime.core cimport FW_MULTIPLY, fw_map, fw_table, run, table_for


cdef struct Job:
    fw_map activation, gradient, multiply
    Grid x
    Grid out  # d_out, in the backward pass
    Grid d_x


cdef inline double cycles(const Grid* x) noexcept nogil:
    return 0.3 * element_count(x) * x.itemsize


cdef int gate(fw_map_op activation, floating[:, :, :] x, floating[:, :, :] out) except -1:
    cdef const fw_table* ops = table_for(sizeof(floating))
    cdef Job job
    job.activation, job.multiply = ops.map[<int>activation], ops.map[<int>FW_MULTIPLY]
    job.x, job.out = grid_of(x), grid_of(out)
    return run(forward_task, &job, row_count(&job.x), cycles(&job.x))


cdef int forward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, n = job.out.shape[2]
    cdef char* a
    cdef char* out
    for row in range(first, stop):
        a, out = row_at(&job.x, row), row_at(&job.out, row)
        job.activation(n, a, False, a, False, out)
        job.multiply(n, out, False, a + n * job.x.itemsize, False, out)
    return 0


cdef int gate_backward(
    fw_map_op activation, fw_map_op gradient, floating[:, :, :] d_out, floating[:, :, :] x,
    floating[:, :, :] d_x,
) except -1:
    """d_a = d_out b f'(a), and d_b = d_out f(a)."""
    cdef const fw_table* ops = table_for(sizeof(floating))
    cdef Job job = Job(
        ops.map[<int>activation], ops.map[<int>gradient], ops.map[<int>FW_MULTIPLY], grid_of(x),
        grid_of(d_out), grid_of(d_x),
    )
    return run(backward_task, &job, row_count(&job.x), 2 * cycles(&job.x))


cdef int backward_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, n = job.out.shape[2], half = n * job.x.itemsize
    cdef char* a
    cdef char* d_out
    cdef char* d_a
    for row in range(first, stop):
        a, d_out, d_a = row_at(&job.x, row), row_at(&job.out, row), row_at(&job.d_x, row)
        job.multiply(n, d_out, False, a + half, False, d_a)
        job.gradient(n, d_a, False, a, False, d_a)
        job.activation(n, a, False, a, False, d_a + half)
        job.multiply(n, d_a + half, False, d_out, False, d_a + half)
    return 0
