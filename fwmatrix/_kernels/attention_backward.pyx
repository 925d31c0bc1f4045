"""The gradients of fused attention.

An item is one key head of one sequence, with the query heads that share it, read in place by
stride. The scores are computed again, for one block of queries at a time, so memory is linear in
the length.
All operands are (tokens, features), with contiguous rows.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from fwmatrix._kernels.band cimport band_rows
from fwmatrix._kernels.blocking cimport Plane, Product, corner, moved, plain_product, transposed
from fwmatrix._kernels.grid cimport Grid, grid_of, round_up, write
from fwmatrix._kernels.paths cimport multiply_here
from fwmatrix._kernels.scores cimport (
    Row, add_to_scores, by_distance, by_key, check_key_count, drop_weights, first_seen,
    first_unseen, has_additions, key_count, lead_of, most_seen, query_count
)
from fwmatrix._runtime.core cimport FW_ADD, OWN_WORK, fw_band, fw_table, run, scratch, table_for

cdef enum:
    QUERY_BLOCK = 96  # whole tiles, and enough of them to repay packing the keys
    SHORT_BLOCK = 36  # where each query sees few keys, smaller blocks skip more of the hidden ones


cdef struct Job:
    const fw_table* ops
    Sequences sequences
    Grid q, k, v, d_out, d_q, d_k, d_v
    Py_ssize_t key_size, value_size  # of one head


# Some queries of one head, and the keys that any of them may see.
cdef struct Block:
    Py_ssize_t sequence, head
    Py_ssize_t first_query, queries, first_key, keys  # they count from the start of the sequence
    Py_ssize_t place  # of the first query, among the block's keys
    Plane q, k, v, d_out, d_q, d_k, d_v
    Plane probs, d_scores  # (queries, keys)
    bint adds  # to d_k and d_v, which have been written


cdef int attend_backward(
    Sequences sequences, floating[:, :, :] d_out, floating[:, :, :] q, floating[:, :, :] k,
    floating[:, :, :] v, floating[:, :, :] d_q, floating[:, :, :] d_k, floating[:, :, :] d_v,
) except -1:
    if q.shape[1] == k.shape[1] == 0:
        return 0
    check_key_count(k.shape[1])
    cdef Job job = Job(
        table_for(sizeof(floating)), sequences, grid_of(q), grid_of(k), grid_of(v), grid_of(d_out),
        grid_of(d_q), grid_of(d_k), grid_of(d_v), k.shape[2] // sequences.kv_heads,
        v.shape[2] // sequences.kv_heads,
    )
    cdef double scores = 0
    cdef Py_ssize_t s
    for s in range(sequences.count):
        scores += <double>most_seen(&sequences, s) * query_count(&sequences, s)
    cdef double cycles = (scores + 8.0 * k.shape[1]) * q.shape[2] / job.ops.lanes + (
        (3 * scores + 100.0 * q.shape[1]) * sequences.heads
    )
    return run(task, &job, sequences.count * sequences.kv_heads, 2 * cycles)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, heads = job.sequences.heads, group = heads // job.sequences.kv_heads
    for item in range(first * group, stop * group):
        if do_head(job, item // heads, item % heads):
            return 1
    return 0


cdef int do_head(const Job* job, Py_ssize_t sequence, Py_ssize_t head) noexcept nogil:
    cdef const Sequences* s = &job.sequences
    cdef Py_ssize_t size = job.ops.itemsize, group = s.heads // s.kv_heads
    cdef Py_ssize_t queries = query_count(s, sequence), keys = key_count(s, sequence)
    cdef Py_ssize_t lead = lead_of(s, sequence), seen = most_seen(s, sequence)
    cdef Block block
    block.sequence, block.head = sequence, head

    # The last query lines up with the last key, so a surplus of queries may see nothing. The blocks
    # go from the end. Unless a window hides some, the last one writes all of d_k and d_v.
    cdef Py_ssize_t blind = max(1 - first_unseen(s, lead), 0) if keys else queries
    locate(job, &block, 0, 0)
    clear(block.d_q, blind, job.key_size)
    block.adds = head % group > 0
    if not block.adds and (queries == 0 or s.window < keys):
        clear(block.d_k, keys, job.key_size)
        clear(block.d_v, keys, job.value_size)
        block.adds = True

    cdef bint is_short = (s.causal or seen < keys) and seen <= 2 * QUERY_BLOCK
    cdef Py_ssize_t height = min(SHORT_BLOCK if is_short else QUERY_BLOCK, queries)
    cdef Py_ssize_t row = round_up(min(seen + height, keys) * size, 64), left = queries
    cdef char* scores = scratch(OWN_WORK, 2 * height * row)
    if scores == NULL:
        return 1
    block.probs, block.d_scores = Plane(scores, row, size), Plane(scores + height * row, row, size)
    while left > blind:
        block.queries = min(height, left - blind)
        left -= block.queries
        locate(job, &block, left, max(first_seen(s, lead + left), 0))
        block.keys = min(first_unseen(s, lead + left + block.queries - 1), keys) - block.first_key
        if weigh(job, &block) or backward(job, &block):
            return 1
        block.adds = True
    return 0


cdef void locate(const Job* job, Block* b, Py_ssize_t query, Py_ssize_t key) noexcept nogil:
    """Makes the block start at that query and that key."""
    cdef const Sequences* s = &job.sequences
    cdef Py_ssize_t kv_head = b.head // (s.heads // s.kv_heads)
    b.first_query, b.first_key, b.place = query, key, query + lead_of(s, b.sequence) - key
    query += s.query_starts[b.sequence]
    key += s.key_starts[b.sequence]
    b.q = corner(&job.q, query, b.head * job.key_size)
    b.d_q = corner(&job.d_q, query, b.head * job.key_size)
    b.d_out = corner(&job.d_out, query, b.head * job.value_size)
    b.k = corner(&job.k, key, kv_head * job.key_size)
    b.d_k = corner(&job.d_k, key, kv_head * job.key_size)
    b.v = corner(&job.v, key, kv_head * job.value_size)
    b.d_v = corner(&job.d_v, key, kv_head * job.value_size)


cdef inline Row row_of(
    const Job* job, const Block* b, Py_ssize_t query, Plane scores
) noexcept nogil:
    """With the keys that this query sees."""
    cdef Py_ssize_t first = max(first_seen(&job.sequences, b.place + query), 0)
    cdef Py_ssize_t stop = min(first_unseen(&job.sequences, b.place + query), b.keys)
    return Row(
        b.sequence, b.head, b.first_query + query, b.first_key + first, stop - first,
        moved(scores, query, first).data,
    )


cdef int weigh(const Job* job, const Block* b) noexcept nogil:
    """probs = softmax(scale q k' + mask + relative), and 0 for the keys that a query cannot see."""
    cdef const Sequences* s = &job.sequences
    if product(job, b.queries, b.keys, job.key_size, b.q, transposed(b.k), b.probs, False):
        return 1
    cdef Py_ssize_t query, key, done = 0
    for query in range(max(s.window - b.place, 0), b.queries):  # the softmax hides the later keys
        for key in range(first_seen(s, b.place + query)):
            write(moved(b.probs, query, key).data, job.ops.itemsize, -INFINITY)
    cdef fw_band band
    cdef Row row
    while done < b.queries:
        band = band_of(b, done, b.probs)
        if not has_additions(s):
            job.ops.softmax(&band, first_unseen(s, b.place + done), s.scale)
        else:
            band.rows, row = 1, row_of(job, b, done, b.probs)
            if add_to_scores(job.ops, s, &row):
                job.ops.softmax(&band, first_unseen(s, b.place + done), 1)
            else:
                memset(band.out, 0, b.keys * job.ops.itemsize)
        done += band.rows
    return 0


cdef Plane dropped(const Job* job, const Block* b, Plane source, Plane out) noexcept nogil:
    """`source` after dropout; `out` is used only if need be."""
    if job.sequences.dropout == 0:
        return source
    cdef Py_ssize_t query
    cdef Row row = Row(b.sequence, b.head, 0, b.first_key, b.keys, NULL)
    for query in range(b.queries):
        row.query, row.scores = b.first_query + query, source.data + query * source.row
        drop_weights(job.ops, &job.sequences, &row, out.data + query * out.row)
    return out


cdef inline fw_band band_of(const Block* b, Py_ssize_t query, Plane out) noexcept nogil:
    """From some rows of probs to the same rows of out."""
    return fw_band(
        min(band_rows(b.probs.row), b.queries - query), b.keys, b.probs.data + query * b.probs.row,
        b.probs.row, out.data + query * out.row, out.row,
    )


cdef int backward(const Job* job, const Block* b) noexcept nogil:
    """d_v += probs' d_out; d_probs = d_out v'; d_q = d_scores k; d_k += d_scores' q."""
    cdef fw_band band
    cdef Py_ssize_t done = 0
    cdef Plane weights = transposed(dropped(job, b, b.probs, b.d_scores))
    if product(job, b.keys, job.value_size, b.queries, weights, b.d_out, b.d_v, b.adds):
        return 1
    if product(job, b.queries, b.keys, job.value_size, b.d_out, transposed(b.v), b.d_scores, False):
        return 1
    dropped(job, b, b.d_scores, b.d_scores)
    while done < b.queries:
        band = band_of(b, done, b.d_scores)
        job.ops.softmax_grad(&band, band.out, band.out_row, job.sequences.scale)
        done += band.rows
    if has_additions(&job.sequences):
        give_to_additions(job, b)
    return (
        product(job, b.queries, job.key_size, b.keys, b.d_scores, b.k, b.d_q, False)
        or product(job, b.keys, job.key_size, b.queries, transposed(b.d_scores), b.q, b.d_k, b.adds)
    )


cdef void give_to_additions(const Job* job, const Block* b) noexcept nogil:
    """The gradient of what was added to the scores is theirs."""
    cdef const Sequences* s = &job.sequences
    cdef Py_ssize_t query, item = b.sequence * s.heads + b.head
    cdef char* total
    cdef Row row
    for query in range(b.queries):
        row = row_of(job, b, query, b.d_scores)
        if s.d_mask.data:
            memcpy(by_key(&s.d_mask, item, &row), row.scores, row.keys * job.ops.itemsize)
        if s.d_relative.data:
            total = by_distance(s, &s.d_relative, item, &row)
            job.ops.map[<int>FW_ADD](row.keys, total, False, row.scores, False, total)


cdef inline int product(
    const Job* job, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c, bint add
) noexcept nogil:
    cdef Product p = plain_product(m, n, k, a, b, c)
    if add:
        p.addend = c
    return multiply_here(job.ops, &p)


cdef inline void clear(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        memset(plane.data + i * plane.row, 0, cols * plane.col)
