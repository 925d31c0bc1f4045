"""Fused attention over packed sequences: out = softmax(q k' / sqrt(head size)) v, head by head.

An item is one head of one sequence, read in place by stride. Scores exist for one block of queries
at a time, and the backward pass computes them again, so memory is linear in the length.
All operands are (tokens, features), with contiguous rows.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport sqrt
from libc.string cimport memset

from fwmatrix._kernels.grid cimport Grid, grid_of, round_up
from fwmatrix._kernels.product cimport Plane, Product, multiply_here
from fwmatrix._runtime.core cimport SCORES, fw_table, run, scratch, table_for

cdef enum:
    QUERY_BLOCK = 96  # whole tiles, and enough of them to repay packing the keys


cdef struct Job:
    const fw_table* ops
    Sequences sequences
    Grid q, k, v
    Grid out  # d_out, in the backward pass
    Grid d_q, d_k, d_v
    bint backward
    Py_ssize_t key_size, value_size  # of one head
    double scale


# Some queries of one head, and the keys that any of them may see.
cdef struct Block:
    Py_ssize_t head, first_query, queries, first_key, keys
    Py_ssize_t seen_by_first  # each later query sees one key more, up to `keys`
    Plane probs, d_scores  # (queries, keys)


cdef int attend(
    Sequences sequences, floating[:, :, :] q, floating[:, :, :] k, floating[:, :, :] v,
    floating[:, :, :] out,
) except -1:
    cdef Job job
    job.q, job.k, job.v, job.out = grid_of(q), grid_of(k), grid_of(v), grid_of(out)
    job.backward = False
    return start(&job, sequences)


cdef int attend_backward(
    Sequences sequences, floating[:, :, :] d_out, floating[:, :, :] q, floating[:, :, :] k,
    floating[:, :, :] v, floating[:, :, :] d_q, floating[:, :, :] d_k, floating[:, :, :] d_v,
) except -1:
    cdef Job job
    job.q, job.k, job.v, job.out = grid_of(q), grid_of(k), grid_of(v), grid_of(d_out)
    job.d_q, job.d_k, job.d_v = grid_of(d_q), grid_of(d_k), grid_of(d_v)
    job.backward = True
    return start(&job, sequences)


cdef int start(Job* job, Sequences sequences) except -1:
    if job.q.shape[1] == job.k.shape[1] == 0:
        return 0
    if job.k.shape[1] > PY_SSIZE_T_MAX // (32 * QUERY_BLOCK):  # the scores' size would overflow
        raise MemoryError(f"no memory for the scores of {job.k.shape[1]} keys")
    job.ops, job.sequences = table_for(job.q.itemsize), sequences
    job.key_size = job.k.shape[2] // sequences.heads
    job.value_size = job.v.shape[2] // sequences.heads
    job.scale = 1 / sqrt(job.key_size)
    cdef double scores = 0, keys = 0
    cdef Py_ssize_t s, seen
    for s in range(sequences.count):
        seen = sequences.key_stops[s] - sequences.key_starts[s]
        scores += <double>seen * (sequences.query_starts[s + 1] - sequences.query_starts[s])
        keys += seen
    cdef double cycles = (scores + 8 * keys) * job.q.shape[2] / job.ops.lanes + (
        (3 * scores + 100.0 * job.q.shape[1]) * sequences.heads
    )
    return run(task, job, sequences.count * sequences.heads, cycles * (1 + job.backward))


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item
    for item in range(first, stop):
        if do_head(job, item // job.sequences.heads, item % job.sequences.heads):
            return 1
    return 0


cdef int do_head(const Job* job, Py_ssize_t sequence, Py_ssize_t head) noexcept nogil:
    cdef Py_ssize_t size = job.ops.itemsize, end = job.sequences.query_starts[sequence + 1]
    cdef Block block
    block.head = head
    block.first_query = job.sequences.query_starts[sequence]
    block.first_key = job.sequences.key_starts[sequence]
    cdef Py_ssize_t keys = job.sequences.key_stops[sequence] - block.first_key

    # The last query lines up with the last key, so a causal surplus of queries sees nothing.
    cdef Py_ssize_t blind = end - block.first_query
    if keys:
        blind = max(blind - keys, 0) if job.sequences.causal else 0
    clear(job, &job.d_q if job.backward else &job.out, head, block.first_query, blind)
    block.first_query += blind
    if job.backward:
        clear(job, &job.d_k, head, block.first_key, keys)
        clear(job, &job.d_v, head, block.first_key, keys)

    cdef Py_ssize_t row = round_up(keys * size, 64)
    cdef Py_ssize_t sheet = row * min(QUERY_BLOCK, end - block.first_query)
    cdef char* scores = scratch(SCORES, sheet * (1 + job.backward))
    if scores == NULL:
        return 1
    block.probs, block.d_scores = Plane(scores, row, size), Plane(scores + sheet, row, size)
    while block.first_query < end:
        block.queries = min(QUERY_BLOCK, end - block.first_query)
        block.keys = block.seen_by_first = keys
        if job.sequences.causal:
            block.seen_by_first = keys - (end - block.first_query) + 1
            block.keys = block.seen_by_first + block.queries - 1
        if weigh(job, &block) or (backward if job.backward else forward)(job, &block):
            return 1
        block.first_query += block.queries
    return 0


cdef int weigh(const Job* job, const Block* block) noexcept nogil:
    """probs = softmax(scale q k'), and 0 for the keys that a query may not see."""
    cdef Py_ssize_t i, seen, size = job.ops.itemsize
    cdef char* row
    if product(
        job, block.queries, block.keys, job.key_size, queries_of(job, &job.q, block),
        transposed(keys_of(job, &job.k, block)), block.probs, False,
    ):
        return 1
    for i in range(block.queries):
        row = block.probs.data + i * block.probs.row
        seen = min(block.seen_by_first + i, block.keys)
        job.ops.softmax(seen, row, job.scale, row)
        if seen < block.keys:
            memset(row + seen * size, 0, (block.keys - seen) * size)
    return 0


cdef int forward(const Job* job, const Block* block) noexcept nogil:
    return product(
        job, block.queries, job.value_size, block.keys, block.probs,
        keys_of(job, &job.v, block), queries_of(job, &job.out, block), False,
    )


cdef int backward(const Job* job, const Block* block) noexcept nogil:
    """d_v += probs' d_out; d_probs = d_out v'; d_q = d_scores k; d_k += d_scores' q."""
    cdef Py_ssize_t queries = block.queries, keys = block.keys, i
    cdef Py_ssize_t key_size = job.key_size, value_size = job.value_size
    cdef Plane d_out = queries_of(job, &job.out, block), d_scores = block.d_scores
    cdef char* row
    if product(
        job, keys, value_size, queries, transposed(block.probs), d_out,
        keys_of(job, &job.d_v, block), True,
    ) or product(
        job, queries, keys, value_size, d_out, transposed(keys_of(job, &job.v, block)), d_scores,
        False,
    ):
        return 1
    for i in range(queries):
        row = d_scores.data + i * d_scores.row
        job.ops.softmax_grad(keys, row, block.probs.data + i * block.probs.row, job.scale, row)
    return product(
        job, queries, key_size, keys, d_scores, keys_of(job, &job.k, block),
        queries_of(job, &job.d_q, block), False,
    ) or product(
        job, keys, key_size, queries, transposed(d_scores), queries_of(job, &job.q, block),
        keys_of(job, &job.d_k, block), True,
    )


cdef inline int product(
    const Job* job, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c, bint add
) noexcept nogil:
    cdef Product p = Product(m, n, k, a, b, c, c if add else Plane(NULL, 0, 0), False, NULL)
    return multiply_here(job.ops, &p)


cdef inline Py_ssize_t head_size(const Job* job, const Grid* x) noexcept nogil:
    return job.key_size if x.shape[2] == job.k.shape[2] else job.value_size


cdef inline Plane head_of(
    const Job* job, const Grid* x, Py_ssize_t head, Py_ssize_t row
) noexcept nogil:
    cdef Py_ssize_t offset = row * x.strides[1] + head * head_size(job, x) * x.itemsize
    return Plane(x.data + offset, x.strides[1], x.itemsize)


cdef inline Plane queries_of(const Job* job, const Grid* x, const Block* block) noexcept nogil:
    return head_of(job, x, block.head, block.first_query)


cdef inline Plane keys_of(const Job* job, const Grid* x, const Block* block) noexcept nogil:
    return head_of(job, x, block.head, block.first_key)


cdef inline Plane transposed(Plane plane) noexcept nogil:
    return Plane(plane.data, plane.col, plane.row)


cdef void clear(
    const Job* job, const Grid* x, Py_ssize_t head, Py_ssize_t first, Py_ssize_t rows
) noexcept nogil:
    cdef Plane plane = head_of(job, x, head, first)
    cdef Py_ssize_t i, row_bytes = head_size(job, x) * x.itemsize
    for i in range(rows):
        memset(plane.data + i * plane.row, 0, row_bytes)
