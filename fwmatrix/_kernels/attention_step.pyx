"""Attention's path for one query in each sequence, as in decoding, which waits on memory.

An item is a span of one sequence's keys, for all the heads, so the cache is read once and in
order. The heads that share a key head are the rows of one product. Each span has its own softmax,
and the spans' outputs are then weighed by their shares of the whole.
"""

from libc.math cimport INFINITY, exp
from libc.string cimport memset

from fwmatrix._kernels.blocking cimport Plane, Product, moved, plain_product, transposed
from fwmatrix._kernels.grid cimport ceil_div, round_up, write
from fwmatrix._kernels.paths cimport multiply_here
from fwmatrix._runtime.core cimport (
    OWN_WORK, allocate, fw_band, fw_table, release, run, scratch, table_for
)


cdef extern from *:
    void __builtin_prefetch(const void* address, int writes, int locality) nogil


cdef enum:
    SPAN_BYTES = 98304  # of keys and values, which then stay in L2
    FEWEST_KEYS = 16  # in a span; a whole vector of scores at any level
    STREAMS = 4  # see streams.h
    CACHE_LINE = 64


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
        table_for(size), s, q, k, v, out, span, ceil_div(longest, span), NULL, plane(&out, 0)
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


cdef int do_span(const Job* job, Py_ssize_t item, Py_ssize_t start, Py_ssize_t keys) noexcept nogil:
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t size = job.ops.itemsize, group = s.heads // s.kv_heads, head, kv_head, first
    cdef Py_ssize_t key_size = job.q.shape[2] // s.heads, value_size = job.out.shape[2] // s.heads
    cdef Plane k = plane(&job.k, start), v = plane(&job.v, start)
    cdef Plane q = Plane(plane(&job.q, item // job.spans).data, key_size * size, size)
    cdef Plane out = Plane(moved(job.parts, item, 0).data, value_size * size, size)
    cdef Plane probs = Plane(scratch(OWN_WORK, group * job.span * size), job.span * size, size)
    if probs.data == NULL:
        return 1
    prefetch(job, k, v, keys)
    cdef Product scores = plain_product(group, keys, key_size, q, transposed(k), probs)
    cdef Product outputs = plain_product(group, value_size, keys, probs, v, out)
    for kv_head in range(s.kv_heads):
        first = item * s.heads + kv_head * group
        if multiply_here(job.ops, &scores):
            return 1
        for head in range(group):
            normalize(job, moved(probs, head, 0).data, keys, first + head)
        if multiply_here(job.ops, &outputs):
            return 1
        scores.a, scores.b = moved(scores.a, group, 0), moved(scores.b, key_size, 0)
        outputs.c, outputs.b = moved(outputs.c, group, 0), moved(outputs.b, 0, value_size)
    return 0


cdef void prefetch(const Job* job, Plane k, Plane v, Py_ssize_t keys) noexcept nogil:
    cdef Py_ssize_t key, apart = ceil_div(keys, STREAMS)
    for key in range(apart):
        prefetch_rows(moved(k, key, 0), apart, job.k.shape[2])
        prefetch_rows(moved(v, key, 0), apart, job.v.shape[2])


cdef inline void prefetch_rows(Plane rows, Py_ssize_t apart, Py_ssize_t cols) noexcept nogil:
    cdef Py_ssize_t line, stream
    for line in range(ceil_div(cols * rows.col, CACHE_LINE)):
        for stream in range(STREAMS):
            __builtin_prefetch(rows.data + stream * apart * rows.row + line * CACHE_LINE, 0, 2)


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
        moved(plane(&job.out, sequence), 0, head * width),
    )
    return multiply_here(job.ops, &sum)


cdef inline Plane plane(const Grid* x, Py_ssize_t row) noexcept nogil:
    return Plane(x.data + row * x.strides[1], x.strides[1], x.itemsize)
