"""Fused attention: out = softmax(scale q k') v, for each sequence and head.

An item is one key head of one sequence, with the query heads that share it, read in place by
stride. Scores exist for one block of queries at a time, and the backward pass computes them again,
so memory is linear in the length.
All operands are (tokens, features), with contiguous rows.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from fwmatrix._kernels.attention_step cimport attend_one_step, is_one_step
from fwmatrix._kernels.band cimport band_rows
from fwmatrix._kernels.blocking cimport Plane, Product, corner, plain_product, transposed
from fwmatrix._kernels.grid cimport grid_of, round_up, write
from fwmatrix._kernels.random cimport random_bits
from fwmatrix._kernels.paths cimport multiply_here
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_MULTIPLY, OWN_WORK, fw_band, fw_table, run, scratch, table_for
)

cdef enum:
    QUERY_BLOCK = 96  # whole tiles, and enough of them to repay packing the keys
    CAUSAL_BLOCK = 36  # in a short causal sequence, smaller blocks skip more of the hidden keys


cdef struct Job:
    const fw_table* ops
    Sequences sequences
    Grid q, k, v
    Grid out  # d_out, in the backward pass
    Grid d_q, d_k, d_v
    bint backward
    Py_ssize_t key_size, value_size  # of one head


# Some queries of one head, and the keys that any of them may see.
cdef struct Block:
    Py_ssize_t sequence, head, first_query  # the last counts from the start of the sequence
    Py_ssize_t queries, keys
    Py_ssize_t lead  # query i is at the position of key i + lead
    Py_ssize_t seen_by_first  # each later query sees one key more, up to `keys`
    Plane q, k, v, out, d_q, d_k, d_v
    Plane probs, d_scores  # (queries, keys)
    bint adds  # to d_k and d_v, which another block has written


cdef int attend(
    Sequences sequences, floating[:, :, :] q, floating[:, :, :] k, floating[:, :, :] v,
    floating[:, :, :] out,
) except -1:
    cdef Job job
    job.q, job.k, job.v, job.out = grid_of(q), grid_of(k), grid_of(v), grid_of(out)
    job.backward = False
    if is_one_step(&sequences):
        return attend_one_step(&sequences, job.q, job.k, job.v, job.out)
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
    job.key_size = job.k.shape[2] // sequences.kv_heads
    job.value_size = job.v.shape[2] // sequences.kv_heads
    cdef double scores = 0, keys = 0
    cdef Py_ssize_t s, seen
    for s in range(sequences.count):
        seen = sequences.key_stops[s] - sequences.key_starts[s]
        scores += <double>seen * (sequences.query_starts[s + 1] - sequences.query_starts[s])
        keys += seen
    cdef double cycles = (scores + 8 * keys) * job.q.shape[2] / job.ops.lanes + (
        (3 * scores + 100.0 * job.q.shape[1]) * sequences.heads
    )
    return run(task, job, sequences.count * sequences.kv_heads, cycles * (1 + job.backward))


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, heads = job.sequences.heads, group = heads // job.sequences.kv_heads
    for item in range(first * group, stop * group):
        if do_head(job, item // heads, item % heads):
            return 1
    return 0


cdef int do_head(const Job* job, Py_ssize_t sequence, Py_ssize_t head) noexcept nogil:
    cdef Py_ssize_t size = job.ops.itemsize, first = job.sequences.query_starts[sequence]
    cdef Py_ssize_t queries = job.sequences.query_starts[sequence + 1] - first
    cdef Py_ssize_t first_key = job.sequences.key_starts[sequence]
    cdef Py_ssize_t keys = job.sequences.key_stops[sequence] - first_key
    cdef Py_ssize_t key_column = head * job.key_size, value_column = head * job.value_size
    cdef Py_ssize_t group = job.sequences.heads // job.sequences.kv_heads, kv_head = head // group
    cdef Block block
    block.sequence, block.head, block.lead = sequence, head, keys - queries
    block.k = corner(&job.k, first_key, kv_head * job.key_size)
    block.v = corner(&job.v, first_key, kv_head * job.value_size)
    if job.backward:
        block.d_k = corner(&job.d_k, first_key, kv_head * job.key_size)
        block.d_v = corner(&job.d_v, first_key, kv_head * job.value_size)

    # The last query lines up with the last key, so a causal surplus of queries sees nothing.
    cdef Py_ssize_t blind = queries
    if keys:
        blind = max(blind - keys, 0) if job.sequences.causal else 0
    if not job.backward:
        clear(corner(&job.out, first, value_column), blind, job.value_size)
    else:
        clear(corner(&job.d_q, first, key_column), blind, job.key_size)
        clear(block.d_k, 0 if queries else keys, job.key_size)
        clear(block.d_v, 0 if queries else keys, job.value_size)
    first, queries = first + blind, queries - blind

    cdef Py_ssize_t row = round_up(keys * size, 64), sheet = row * min(QUERY_BLOCK, queries)
    cdef char* scores = scratch(OWN_WORK, sheet * (1 + job.backward))
    if scores == NULL:
        return 1
    block.probs, block.d_scores = Plane(scores, row, size), Plane(scores + sheet, row, size)
    # From the end, since the last block sees every key, and so writes all of d_k and d_v.
    cdef Py_ssize_t left = queries
    cdef bint is_short = job.sequences.causal and keys <= 2 * QUERY_BLOCK
    while left:
        block.adds = left < queries or head % group > 0
        block.keys = keys - (queries - left) * job.sequences.causal
        block.queries = min(CAUSAL_BLOCK if is_short else QUERY_BLOCK, left)
        block.seen_by_first = block.keys - (block.queries - 1) * job.sequences.causal
        left -= block.queries
        block.first_query = blind + left
        block.q = corner(&job.q, first + left, key_column)
        block.out = corner(&job.out, first + left, value_column)
        if job.backward:
            block.d_q = corner(&job.d_q, first + left, key_column)
        if weigh(job, &block) or (backward if job.backward else forward)(job, &block):
            return 1
    return 0


cdef int weigh(const Job* job, const Block* b) noexcept nogil:
    """probs = softmax(scale q k' + mask + relative), and 0 for the keys that a query cannot see."""
    if product(job, b.queries, b.keys, job.key_size, b.q, transposed(b.k), b.probs, False):
        return 1
    cdef fw_band band
    cdef Py_ssize_t done = 0
    if job.sequences.mask.data or job.sequences.relative.data:
        for done in range(b.queries):
            weigh_with_additions(job, b, done)
        return 0
    while done < b.queries:
        band = band_of(b, done, b.probs)
        job.ops.softmax(&band, b.seen_by_first + done, job.sequences.scale)
        done += band.rows
    return 0


cdef void weigh_with_additions(const Job* job, const Block* b, Py_ssize_t query) noexcept nogil:
    cdef const Sequences* s = &job.sequences
    cdef char* scores = b.probs.data + query * b.probs.row
    cdef char* added
    cdef fw_band band = fw_band(1, b.keys, scores, 0, scores, 0)
    cdef Py_ssize_t seen = min(b.seen_by_first + query, b.keys)
    cdef double scale  # room for a number of either dtype
    write(<char*>&scale, job.ops.itemsize, s.scale)
    job.ops.map[<int>FW_MULTIPLY](b.keys, scores, False, &scale, True, scores)
    if s.relative.data:
        added = by_distance(&s.relative, b.head, b, query)
        job.ops.map[<int>FW_ADD](b.keys, scores, False, added, False, scores)
    if s.mask.data:
        added = row_of(&s.mask, b.sequence, b.first_query + query)
        if job.ops.largest(seen, added) == -INFINITY:  # it hides every key
            memset(scores, 0, b.keys * job.ops.itemsize)
            return
        job.ops.map[<int>FW_ADD](b.keys, scores, False, added, False, scores)
    job.ops.softmax(&band, seen, 1)


cdef Plane dropped(const Job* job, const Block* b, Plane source, Plane out) noexcept nogil:
    """`source` after dropout, which is the same for each call; `out` is used only if need be."""
    cdef double rate = job.sequences.dropout
    if rate == 0:
        return source
    cdef Py_ssize_t query, first = job.sequences.query_starts[b.sequence] + b.first_query
    for query in range(b.queries):
        job.ops.dropout(
            b.keys, source.data + query * source.row,
            random_bits(job.sequences.dropout_key, (first + query) * job.sequences.heads + b.head),
            <uint32_t>(rate * 2.0 ** 32), 1 / (1 - rate), out.data + query * out.row,
        )
    return out


cdef inline fw_band band_of(const Block* b, Py_ssize_t query, Plane out) noexcept nogil:
    """From some rows of probs to the same rows of out."""
    return fw_band(
        min(band_rows(b.probs.row), b.queries - query), b.keys, b.probs.data + query * b.probs.row,
        b.probs.row, out.data + query * out.row, out.row,
    )


cdef int forward(const Job* job, const Block* b) noexcept nogil:
    cdef Plane weights = dropped(job, b, b.probs, b.probs)
    return product(job, b.queries, job.value_size, b.keys, weights, b.v, b.out, False)


cdef int backward(const Job* job, const Block* b) noexcept nogil:
    """d_v += probs' d_out; d_probs = d_out v'; d_q = d_scores k; d_k += d_scores' q."""
    cdef fw_band band
    cdef Py_ssize_t done = 0
    cdef Plane weights = dropped(job, b, b.probs, b.d_scores)
    if product(job, b.keys, job.value_size, b.queries, transposed(weights), b.out, b.d_v, b.adds):
        return 1
    if product(job, b.queries, b.keys, job.value_size, b.out, transposed(b.v), b.d_scores, False):
        return 1
    dropped(job, b, b.d_scores, b.d_scores)
    while done < b.queries:
        band = band_of(b, done, b.d_scores)
        job.ops.softmax_grad(&band, band.out, band.out_row, job.sequences.scale)
        done += band.rows
    give_to_additions(job, b)
    return (
        product(job, b.queries, job.key_size, b.keys, b.d_scores, b.k, b.d_q, False)
        or product(job, b.keys, job.key_size, b.queries, transposed(b.d_scores), b.q, b.d_k, b.adds)
    )


cdef void give_to_additions(const Job* job, const Block* b) noexcept nogil:
    """The gradient of what was added to the scores is theirs."""
    cdef const Sequences* s = &job.sequences
    cdef Py_ssize_t query, item = b.sequence * s.heads + b.head
    cdef char* d_scores
    cdef char* total
    for query in range(b.queries):
        d_scores = b.d_scores.data + query * b.d_scores.row
        if s.d_mask.data:
            total = row_of(&s.d_mask, item, b.first_query + query)
            memcpy(total, d_scores, b.keys * job.ops.itemsize)
        if s.d_relative.data:
            total = by_distance(&s.d_relative, item, b, query)
            job.ops.map[<int>FW_ADD](b.keys, total, False, d_scores, False, total)


cdef inline char* by_distance(
    const Grid* table, Py_ssize_t row, const Block* b, Py_ssize_t query
) noexcept nogil:
    """Where the row has that query's first key."""
    cdef Py_ssize_t position = b.first_query + query + b.lead
    return row_of(table, 0, row) + (table.shape[2] // 2 - position) * table.itemsize


cdef inline int product(
    const Job* job, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c, bint add
) noexcept nogil:
    cdef Product p = plain_product(m, n, k, a, b, c)
    if add:
        p.addend = c
    return multiply_here(job.ops, &p)


cdef inline char* row_of(const Grid* x, Py_ssize_t sheet, Py_ssize_t row) noexcept nogil:
    return x.data + sheet * x.strides[0] + row * x.strides[1]


cdef inline void clear(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        memset(plane.data + i * plane.row, 0, cols * plane.col)
