"""Attention's path for one query in each sequence, as in decoding, which waits on memory.

An item is a span of one sequence's keys, for all the heads, so the cache is read once and in
order. The heads that share a key head are the rows of one product. Each span has its own softmax,
and the spans' outputs are then weighed by their shares of the whole.
"""

from libc.math cimport INFINITY, exp
from libc.string cimport memset

from fwmatrix._kernels.blocking cimport Plane, Product, corner, moved, plain_product
from fwmatrix._kernels.grid cimport ceil_div, round_up, write
from fwmatrix._kernels.paths cimport multiply_here
from fwmatrix._runtime.core cimport (
    OWN_WORK, allocate, fw_band, fw_fetcher, fw_table, release, run, scratch, table_for
)

cdef enum:
    SPAN_BYTES = 98304  # of keys and values, which stay in L2 beside the next span
    FEWEST_KEYS = 16  # in a span; a whole vector of scores at any level


# A span's part of one head's softmax is total exp(top).
cdef struct Share:
    double top, total


cdef struct Job:
    const fw_table* ops
    const Sequences* sequences
    Grid q, k, v, out
    Py_ssize_t span, spans  # the keys in one, and how many the longest sequence has
    Share* shares  # (item, head)
    Plane parts  # (item, features): each span's output. With one span, it is `out`.


cdef bint is_one_step(const Sequences* s) noexcept:
    cdef Py_ssize_t i
    for i in range(s.count):
        if s.query_starts[i + 1] != i + 1 or s.key_stops[i] == s.key_starts[i]:
            return False
    return not (s.mask.data or s.relative.data or s.dropout)


cdef int attend_one_step(const Sequences* s, Grid q, Grid k, Grid v, Grid out) except -1:
    cdef Py_ssize_t i, size = q.itemsize, row = out.shape[2] * size, longest = 0
    cdef Py_ssize_t key_bytes = (k.shape[2] + v.shape[2]) * size
    cdef Py_ssize_t span = round_up(ceil_div(SPAN_BYTES, key_bytes), FEWEST_KEYS)
    cdef double keys = 0
    for i in range(s.count):
        longest = max(longest, s.key_stops[i] - s.key_starts[i])
        keys += s.key_stops[i] - s.key_starts[i]
    cdef Job job = Job(
        table_for(size), s, q, k, v, out, span, ceil_div(longest, span), NULL, corner(&out, 0, 0)
    )
    cdef double cycles = keys * (q.shape[2] + out.shape[2]) / 2 + 400.0 * s.count * s.heads
    if job.spans < 2:
        return run(span_task, &job, s.count, cycles)
    cdef Py_ssize_t items = s.count * job.spans, room = items * (s.heads * sizeof(Share) + row)
    job.shares = <Share*>allocate(room)
    if job.shares == NULL:
        raise MemoryError(f"no memory to attend to {longest} keys")
    job.parts = Plane(<char*>(job.shares + items * s.heads), row, size)
    try:
        run(span_task, &job, items, cycles)
        return run(join_task, &job, s.count, 100.0 * items * s.heads)
    finally:
        release(job.shares, room)


cdef int span_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, sequence, start, left
    for item in range(first, stop):
        sequence = item // job.spans
        start = job.sequences.key_starts[sequence] + item % job.spans * job.span
        left = job.sequences.key_stops[sequence] - start
        if left > 0 and do_span(job, item, start, min(left, job.span)):
            return 1
    return 0


cdef int do_span(
    const Job* job, Py_ssize_t item, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t size = job.ops.itemsize, group = s.heads // s.kv_heads, row = job.span * size
    cdef Py_ssize_t key_size = job.q.shape[2] // s.heads, value_size = job.out.shape[2] // s.heads
    cdef char* scores = scratch(OWN_WORK, group * row)
    if scores == NULL:
        return 1
    cdef Plane q = corner(&job.q, item // job.spans, 0), out = moved(job.parts, item, 0)
    cdef Plane k = corner(&job.k, start, 0), v = corner(&job.v, start, 0)
    cdef fw_band queries = fw_band(group, key_size, q.data, key_size * size, scores, row)
    cdef fw_band weights = fw_band(group, count, scores, row, out.data, value_size * size)
    cdef fw_band keys = fw_band(count, key_size, k.data, k.row, NULL, 0)
    cdef fw_band values = fw_band(count, value_size, v.data, v.row, NULL, 0)
    cdef Py_ssize_t i, head = item * s.heads
    # The next span. In a cache, each row's values follow its keys, so that is one run of memory.
    cdef fw_fetcher ahead = fw_fetcher(<size_t>k.data + count * k.row, count * k.row // 4, 0)
    for _ in range(s.kv_heads):
        job.ops.score_keys(&queries, &keys, &ahead)
        for i in range(group):
            normalize(job, scores + i * row, count, head + i)
        job.ops.mix_values(&weights, &values, &ahead)
        head += group
        queries.x += group * queries.x_row
        weights.out += group * weights.out_row
        keys.x += key_size * size
        values.x += value_size * size
    return 0


cdef void normalize(const Job* job, char* scores, Py_ssize_t keys, Py_ssize_t place) noexcept nogil:
    cdef fw_band band = fw_band(1, keys, scores, 0, scores, 0)
    cdef double scale = job.sequences.scale
    cdef double top = job.ops.largest(keys, scores) if job.shares else 0
    if top == -INFINITY:
        memset(scores, 0, keys * job.ops.itemsize)
        job.shares[place] = Share(top, 0)
        return
    job.ops.softmax(&band, keys, scale)
    if job.shares:  # the largest probability is exp(0) / total
        job.shares[place] = Share(scale * top, 1 / job.ops.largest(keys, scores))


cdef int join_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t sequence, head
    cdef char* weights = scratch(OWN_WORK, job.spans * job.ops.itemsize)
    if weights == NULL:
        return 1
    for sequence in range(first, stop):
        for head in range(job.sequences.heads):
            if join(job, sequence, head, weights):
                return 1
    return 0


cdef int join(const Job* job, Py_ssize_t sequence, Py_ssize_t head, char* weights) noexcept nogil:
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t i, size = job.ops.itemsize, width = job.out.shape[2] // s.heads
    cdef Py_ssize_t spans = ceil_div(s.key_stops[sequence] - s.key_starts[sequence], job.span)
    cdef Share* shares = job.shares + sequence * job.spans * s.heads + head
    cdef double top = -INFINITY, total = 0
    for i in range(spans):
        top = max(top, shares[i * s.heads].top)
    for i in range(spans):
        shares[i * s.heads].total *= exp(shares[i * s.heads].top - top)
        total += shares[i * s.heads].total
    for i in range(spans):
        write(weights + i * size, size, shares[i * s.heads].total / total)
    cdef Product sum = plain_product(
        1, width, spans, Plane(weights, 0, size),
        moved(job.parts, sequence * job.spans, head * width),
        corner(&job.out, sequence, head * width),
    )
    return multiply_here(job.ops, &sum)
