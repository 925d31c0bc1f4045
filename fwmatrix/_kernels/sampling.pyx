"""Choosing among the logits of contiguous rows, which are not empty.

A row without a distribution (it holds NaN or +inf, or only -inf) gets the id -1.
"""

from libc.math cimport isfinite

from fwmatrix._kernels.grid cimport Grid, element_count, grid_of, read, row_at, row_count
from fwmatrix._kernels.random cimport random_bits
from fwmatrix._kernels.ranking cimport Candidate, find_best
from fwmatrix._runtime.core cimport OWN_WORK, PACKING, fw_band, fw_table, run, scratch, table_for

cdef enum:
    FIRST_GUESS = 64  # candidates, which mostly hold top_p of the mass


cdef struct Job:
    const fw_table* ops
    Grid logits
    Filter filter
    uint64_t key
    Py_ssize_t* ids
    double* log_probs


cdef int rank(
    floating[:, :, :] logits, Py_ssize_t k, Py_ssize_t* ids, double[:, :, :] log_probs
) except -1:
    """The k likeliest ids of each row, from the best down."""
    cdef Job job = Job(
        table_for(sizeof(floating)), grid_of(logits), Filter(1, k, 1, 0), 0, ids,
        <double*>log_probs._data,
    )
    return run(rank_task, &job, row_count(&job.logits), 2.0 * element_count(&job.logits))


cdef int draw(floating[:, :, :] logits, Filter filter, uint64_t key, Py_ssize_t* ids) except -1:
    cdef Job job = Job(table_for(sizeof(floating)), grid_of(logits), filter, key, ids, NULL)
    return run(draw_task, &job, row_count(&job.logits), 3.0 * element_count(&job.logits))


cdef int rank_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, i, n = job.logits.shape[2], k = job.filter.top_k
    cdef Candidate* best = <Candidate*>scratch(OWN_WORK, k * sizeof(Candidate))
    cdef char* spare = scratch(PACKING, n * job.ops.itemsize)
    cdef const char* x
    cdef double surprise
    if best == NULL or spare == NULL:
        return 1
    for row in range(first, stop):
        x = row_at(&job.logits, row)
        find_best(job.ops, n, x, k, best)
        surprise = job.ops.loss_of_logits(n, x, best[0].id, 0, 1, spare)  # -log p of the best
        for i in range(k):
            job.ids[row * k + i] = best[i].id if isfinite(surprise) else -1
            job.log_probs[row * k + i] = best[i].value - best[0].value - surprise
    return 0


cdef int draw_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t row, n = job.logits.shape[2]
    cdef Candidate* best = <Candidate*>scratch(OWN_WORK, job.filter.top_k * sizeof(Candidate))
    cdef char* probs = scratch(PACKING, n * job.ops.itemsize)
    cdef const char* x
    cdef fw_band band
    cdef double unit
    if best == NULL or probs == NULL:
        return 1
    for row in range(first, stop):
        x = row_at(&job.logits, row)
        if job.filter.temperature == 0:
            find_best(job.ops, n, x, 1, best)
            job.ids[row] = best.id if isfinite(job.ops.largest(n, x)) else -1
            continue
        unit = (random_bits(job.key, row) >> 11) * 2.0 ** -53
        band = fw_band(1, n, x, 0, probs, 0)
        # Within these limits, the scale is a normal number in float32 too.
        job.ops.softmax(&band, n, min(max(1 / job.filter.temperature, 1e-30), 1e30))
        if not isfinite(read(probs, job.ops.itemsize)):
            job.ids[row] = -1
        elif job.filter.top_k == n and job.filter.top_p == 1 and job.filter.min_p == 0:
            job.ids[row] = place_of(unit, n, probs, job.ops.itemsize, NULL)
        else:
            job.ids[row] = place_of(
                unit, keep_best(job, x, probs, best), probs, job.ops.itemsize, best
            )
    return 0


cdef Py_ssize_t keep_best(
    const Job* job, const char* x, const char* probs, Candidate* best
) noexcept nogil:
    """Lists the fewest of the top_k that hold top_p of their mass, less those under min_p of the
    best, and returns their number."""
    cdef Py_ssize_t i, n = job.logits.shape[2], size = job.ops.itemsize, k = job.filter.top_k
    cdef double whole = 1, mass, prob
    if k == n:
        k = min(FIRST_GUESS, n)
    while True:
        find_best(job.ops, n, x, k, best)
        if job.filter.top_k < n:
            whole = total_of(k, probs, size, best)
        mass = 0
        for i in range(k):
            prob = read(probs + best[i].id * size, size)
            if prob < job.filter.min_p * read(probs + best[0].id * size, size):
                return i
            mass += prob
            if mass >= job.filter.top_p * whole:
                return i + 1
        if k == job.filter.top_k:
            return k
        k = min(8 * k, n)


cdef double total_of(
    Py_ssize_t count, const char* probs, Py_ssize_t size, const Candidate* among
) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(count):
        total += read(probs + (among[i].id if among else i) * size, size)
    return total


cdef Py_ssize_t place_of(
    double unit, Py_ssize_t count, const char* probs, Py_ssize_t size, const Candidate* among
) noexcept nogil:
    """The id at which the running mass passes `unit` of the total. NULL means every id."""
    cdef double goal = unit * total_of(count, probs, size, among), mass = 0
    cdef Py_ssize_t i, chosen = 0
    for i in range(count):
        chosen = among[i].id if among else i
        mass += read(probs + chosen * size, size)
        if mass > goal:
            break
    return chosen
