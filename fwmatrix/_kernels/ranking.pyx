"""The largest few of each contiguous row. NaN is above all, and in a tie the first place wins."""

from fwmatrix._kernels.grid cimport element_count, grid_of, read, row_at, row_count, write
from fwmatrix._runtime.core cimport OWN_WORK, run, scratch, table_for

cdef enum:
    SPAN = 64  # elements that one vector pass can rule out


cdef struct Job:
    const fw_table* ops
    Grid x, values, places


cdef int top(floating[:, :, :] x, floating[:, :, :] values, const Grid* places) except -1:
    """As many as a row of `values` holds, which is at least one. The results have any strides."""
    cdef Job job = Job(table_for(sizeof(floating)), grid_of(x), grid_of(values), places[0])
    cdef double cycles = element_count(&job.x) + 200.0 * element_count(&job.values)
    return run(top_task, &job, row_count(&job.x), cycles)


cdef int top_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, i, k = job.values.shape[2]
    cdef Candidate* best = <Candidate*>scratch(OWN_WORK, k * sizeof(Candidate))
    if best == NULL:
        return 1
    for row in range(first, stop):
        find_best(job.ops, job.x.shape[2], row_at(&job.x, row), k, best)
        for i in range(k):
            write(
                row_at(&job.values, row) + i * job.values.strides[2], job.x.itemsize, best[i].value
            )
            (<Py_ssize_t*>(row_at(&job.places, row) + i * job.places.strides[2]))[0] = best[i].id
    return 0


cdef void find_best(
    const fw_table* ops, Py_ssize_t n, const char* x, Py_ssize_t k, Candidate* best
) noexcept nogil:
    """The k largest, in order. Meanwhile they are a heap, with the worst on top."""
    cdef Py_ssize_t i, start = k, stop, size = ops.itemsize
    for i in range(k):
        best[i] = Candidate(read(x + i * size, size), i)
    for i in range(k // 2 - 1, -1, -1):
        sink(best, k, i)
    while start < n:
        stop = min(start + SPAN, n)
        if is_below(best[0].value, ops.largest(stop - start, x + start * size)):
            for i in range(start, stop):
                if is_below(best[0].value, read(x + i * size, size)):
                    best[0] = Candidate(read(x + i * size, size), i)
                    sink(best, k, 0)
        start = stop
    for i in range(k - 1, 0, -1):
        best[0], best[i] = best[i], best[0]
        sink(best, i, 0)


cdef inline bint is_below(double a, double b) noexcept nogil:
    return not a >= b and a == a


cdef inline bint is_worse(Candidate a, Candidate b) noexcept nogil:
    return is_below(a.value, b.value) or (a.id > b.id and not is_below(b.value, a.value))


cdef void sink(Candidate* heap, Py_ssize_t count, Py_ssize_t place) noexcept nogil:
    cdef Py_ssize_t child = 2 * place + 1
    while child < count:
        child += child + 1 < count and is_worse(heap[child + 1], heap[child])
        if not is_worse(heap[child], heap[place]):
            return
        heap[place], heap[child] = heap[child], heap[place]
        place, child = child, 2 * child + 1
