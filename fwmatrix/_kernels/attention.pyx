"""Fused attention: out = softmax(scale q k') v, for each sequence and head.

A sequence's keys are cut into spans of FW_SPAN, counted from its first key. A query takes the
softmax's mean of the values in each span that it sees, and joins those means in order. That fixes
its bits, so the work can be cut in any way.

A key head's rows are its queries, each with every head that shares it. An item is a block of those
rows with all their spans or, where they are few, all of them with one span.
All operands are (tokens, features), with contiguous rows.
"""

from libc.math cimport INFINITY, NAN, ceil
from libc.stdint cimport uintptr_t

from fwmatrix._kernels.blocking cimport Plane, corner
from fwmatrix._kernels.grid cimport boundary, ceil_div, distance, round_up, write
from fwmatrix._kernels.pages cimport ROOM_UNIT, Page, keys_in, value_row, values_in
from fwmatrix._kernels.scores cimport (
    Row, add_to_scores, check_key_count, drop_weights, first_seen, first_unseen, has_additions,
    key_count, lead_of, most_seen, query_count
)
from fwmatrix._runtime.core cimport (
    FW_PANEL_BYTES, FW_SPAN, FW_SPAN_QUERIES, OWN_WORK, PACKING, allocate, fw_query, fw_region,
    fw_share, fw_span, fw_table, release, run, scratch, table_for, threads_for
)

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) nogil

cdef enum:
    MOST_ROWS = 576  # in a block: they stay in L2 beside a span, and repay packing it
    FEW_ROWS = 48  # fewer are not cut into blocks, since each block reads all the keys
    ITEMS_PER_THREAD = 6  # so that the last one to end keeps the others waiting little
    TICKS = 1 << 20  # into which the whole job's time is cut
    SELDOM_ROWS = 24  # these read the values too few times to repay packing them
    IN_PLACE_BYTES = 32768  # nor do values that span no more than L1 gain from it


# How one sequence's work is cut.
cdef struct Plan:
    Py_ssize_t parts  # the items of each key head
    Py_ssize_t first_tick, ticks  # where its items start in the job's time, and how long each is
    Py_ssize_t first_mean  # if each part is a span, where its rows' means are kept; otherwise -1


cdef struct Job:
    const fw_table* ops
    const Sequences* sequences
    Grid q, k, v, out
    Py_ssize_t group, key_size, value_size  # the heads that share a key head, and their widths
    double scale  # that is left for the softmax to apply
    Plan* plans
    char* means  # for each, an fw_share and then a head's output
    Py_ssize_t mean_count, mean_bytes


cdef struct Item:
    Py_ssize_t sequence, kv_head, first_row, stop_row
    Py_ssize_t first_key, stop_key
    char* means  # or NULL, to write the output itself
    fw_share* shares  # of its rows, in that case


cdef int attend(const Sequences* sequences, Grid q, Grid k, Grid v, Grid out) except -1:
    """k and v are not read if the sequences have pages."""
    if q.shape[1] == 0:
        return 0
    cdef Job job
    job.ops, job.sequences = table_for(q.itemsize), sequences
    job.q, job.k, job.v, job.out = q, k, v, out
    job.group = sequences.heads // sequences.kv_heads
    job.key_size, job.value_size = q.shape[2] // sequences.heads, out.shape[2] // sequences.heads
    job.scale = 1 if has_additions(sequences) else sequences.scale
    job.means, job.mean_count = NULL, 0
    job.mean_bytes = sizeof(fw_share) + round_up(job.value_size * q.itemsize, sizeof(fw_share))
    cdef Py_ssize_t sequence, ticks
    cdef double cycles = 0
    for sequence in range(sequences.count):
        check_key_count(key_count(sequences, sequence))
        cycles += cycles_of_head(&job, sequence) * sequences.kv_heads
    job.plans = <Plan*>allocate(sequences.count * sizeof(Plan))
    if job.plans == NULL:
        raise MemoryError(f"no memory to attend within {sequences.count} sequences")
    try:
        ticks = plan(&job, cycles)
        if job.mean_count == 0:
            return run(task, &job, ticks, cycles)
        job.means = allocate(job.mean_count * job.mean_bytes)
        if job.means == NULL:
            raise MemoryError("no memory for attention's partial results")
        run(task, &job, ticks, cycles)
        return run(join_task, &job, sequences.count * sequences.kv_heads, 100.0 * job.mean_count)
    finally:
        release(job.plans, sequences.count * sizeof(Plan))
        if job.means:
            release(job.means, job.mean_count * job.mean_bytes)


cdef double cycles_of_head(const Job* job, Py_ssize_t sequence) noexcept nogil:
    """The arithmetic, and the wait for the keys and values."""
    cdef const Sequences* s = job.sequences
    cdef double queries = query_count(s, sequence), seen = most_seen(s, sequence)
    cdef double width = job.key_size + job.value_size
    if queries == 0:
        return 0
    if s.causal:
        seen = min(seen, key_count(s, sequence) - min(queries, seen) / 2)
    return (
        queries * job.group * (seen * (width / 2 + 8) / job.ops.lanes + 60)
        + seen * width * job.ops.itemsize / 8 + 200
    )


cdef Py_ssize_t plan(Job* job, double cycles) noexcept nogil:
    """Cuts each sequence as finely as the threads need. Returns the ticks of all the items."""
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t sequence, rows, wanted, spans, tick = 0, threads = threads_for(cycles)
    cdef double portion
    cdef Plan* p
    for sequence in range(s.count):
        p, rows = &job.plans[sequence], query_count(s, sequence) * job.group
        portion = cycles_of_head(job, sequence) / cycles
        wanted = <Py_ssize_t>ceil(portion * threads * ITEMS_PER_THREAD) if threads > 1 else 1
        spans = ceil_div(key_count(s, sequence), FW_SPAN) - first_key_of(s, sequence) // FW_SPAN
        if wanted > 1 and spans > 1 and rows <= FEW_ROWS:
            p.parts, p.first_mean = spans, job.mean_count
            job.mean_count += s.kv_heads * spans * rows
        else:
            p.parts = max(ceil_div(rows, MOST_ROWS), min(wanted, ceil_div(rows, FEW_ROWS)))
            p.first_mean = -1
        p.first_tick, p.ticks = tick, 1 + <Py_ssize_t>(portion * TICKS / max(p.parts, 1))
        tick += s.kv_heads * p.parts * p.ticks
    return tick


cdef inline Py_ssize_t first_key_of(const Sequences* s, Py_ssize_t sequence) noexcept nogil:
    """The first that any of its queries sees."""
    return max(first_seen(s, lead_of(s, sequence)), 0)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    """Does the items whose middles lie within those ticks."""
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t sequence, number, middle
    cdef const Plan* p
    cdef Item item
    for sequence in range(job.sequences.count):
        p = &job.plans[sequence]
        if p.first_tick >= stop:
            break
        middle = p.first_tick + p.ticks // 2
        for number in range(
            ceil_div(max(first - middle, 0), p.ticks),
            min(ceil_div(max(stop - middle, 0), p.ticks), job.sequences.kv_heads * p.parts),
        ):
            item = item_of(job, sequence, number // p.parts, number % p.parts)
            if do_item(job, &item):
                return 1
    return 0


cdef Item item_of(
    const Job* job, Py_ssize_t sequence, Py_ssize_t kv_head, Py_ssize_t part
) noexcept nogil:
    cdef const Sequences* s = job.sequences
    cdef const Plan* p = &job.plans[sequence]
    cdef Py_ssize_t start, rows = query_count(s, sequence) * job.group, lead = lead_of(s, sequence)
    cdef Item item = Item(
        sequence, kv_head, 0, rows, first_key_of(s, sequence), key_count(s, sequence), NULL, NULL
    )
    if p.first_mean >= 0:
        start = (item.first_key // FW_SPAN + part) * FW_SPAN
        item.first_key = max(item.first_key, start)
        item.stop_key = min(item.stop_key, start + FW_SPAN)
        item.means = job.means + (p.first_mean + (kv_head * p.parts + part) * rows) * job.mean_bytes
    elif p.parts > 1:
        item.first_row = boundary(part, p.parts, rows, FW_SPAN_QUERIES)
        item.stop_row = boundary(part + 1, p.parts, rows, FW_SPAN_QUERIES)
        item.first_key = max(item.first_key, first_seen(s, lead + item.first_row // job.group))
        item.stop_key = min(item.stop_key, first_unseen(s, lead + (item.stop_row - 1) // job.group))
    return item


cdef int do_item(const Job* job, Item* item) noexcept nogil:
    cdef Py_ssize_t i, size = job.ops.itemsize, rows = item.stop_row - item.first_row
    cdef Py_ssize_t scores = FW_SPAN_QUERIES * FW_SPAN * size
    cdef Py_ssize_t sums = FW_SPAN_QUERIES * round_up(job.value_size * size, FW_PANEL_BYTES)
    cdef fw_span span
    span.key_size, span.value_size, span.scale = job.key_size, job.value_size, job.scale
    span.scores = scratch(OWN_WORK, scores + sums + rows * sizeof(fw_share))
    if span.scores == NULL:
        return 1
    span.sums = span.scores + scores
    item.shares = <fw_share*>(span.sums + sums)
    for i in range(rows):
        share_of(job, item, i)[0] = fw_share(-INFINITY, 0)
    cdef Py_ssize_t first = item.first_key, stop
    while first < item.stop_key:
        stop = min(round_up(first + 1, FW_SPAN), item.stop_key)
        if job.sequences.pages:
            find_in_page(job, item, first, stop, &span)
        elif pack_span(job, item, first, stop, &span):
            return 1
        sweep(job, item, first, stop, &span)
        first = stop
    for i in range(0 if item.means else rows):
        if item.shares[i].total == 0:
            fill_unweighted(job, output_of(job, item, item.first_row + i), &item.shares[i])
    return 0


cdef inline fw_share* share_of(const Job* job, const Item* item, Py_ssize_t i) noexcept nogil:
    return <fw_share*>(item.means + i * job.mean_bytes) if item.means else item.shares + i


cdef inline char* output_of(const Job* job, const Item* item, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t query = job.sequences.query_starts[item.sequence] + row // job.group
    cdef Py_ssize_t head = item.kv_head * job.group + row % job.group
    return corner(&job.out, query, head * job.value_size).data


cdef void fill_unweighted(const Job* job, char* out, const fw_share* share) noexcept nogil:
    """A query that sees no key gives zeros. One whose scores are all -infinity has no softmax."""
    cdef Py_ssize_t i, size = job.ops.itemsize
    for i in range(job.value_size):
        write(out + i * size, size, 0 if share.top == -INFINITY else NAN)


cdef void find_in_page(
    const Job* job, const Item* item, Py_ssize_t first, Py_ssize_t stop, fw_span* span
) noexcept nogil:
    """A cache comes from memory. Its values are prefetched while the keys are read, and the keys
    that come next while the values are."""
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t sequence = item.sequence, head = item.kv_head
    cdef const Page* page = &s.pages[s.page_starts[sequence] + first // FW_SPAN]
    span.keys = keys_in(page, head)
    span.value_row, span.value_line = value_row(page), FW_PANEL_BYTES
    span.values = values_in(page, head) + first % FW_SPAN * span.value_row
    span.while_scoring = fw_region(<uintptr_t>span.values, (stop - first) * span.value_row)
    span.while_mixing = fw_region(0, 0)
    if stop == key_count(s, sequence):
        head += 1
        if head == s.kv_heads:
            sequence, head = sequence + 1, 0
        if sequence == s.count or query_count(s, sequence) == 0:
            return
        stop = first_key_of(s, sequence) // ROOM_UNIT * ROOM_UNIT
    cdef Py_ssize_t count = min(round_up(stop + 1, FW_SPAN), key_count(s, sequence)) - stop
    cdef Py_ssize_t key_bytes = job.key_size * job.ops.itemsize
    if count > 0:
        page = &s.pages[s.page_starts[sequence] + stop // FW_SPAN]
        span.while_mixing.start = <uintptr_t>(keys_in(page, head) + stop % FW_SPAN * key_bytes)
        span.while_mixing.bytes = round_up(count, ROOM_UNIT) * key_bytes


cdef int pack_span(
    const Job* job, const Item* item, Py_ssize_t first, Py_ssize_t stop, fw_span* span
) noexcept nogil:
    """Keys that are rows of k go into panels, and so do the values unless they are as good in
    place."""
    cdef Py_ssize_t size = job.ops.itemsize, width = FW_PANEL_BYTES // size, count = stop - first
    cdef Py_ssize_t row = job.sequences.key_starts[item.sequence] + first, early = first % width
    cdef Plane k = corner(&job.k, row - early, item.kv_head * job.key_size)
    cdef Plane v = corner(&job.v, row, item.kv_head * job.value_size)
    cdef bint packs_values = job.value_size % job.ops.lanes or (
        item.stop_row - item.first_row > SELDOM_ROWS and count * distance(v.row) > IN_PLACE_BYTES
    )
    cdef Py_ssize_t keys = round_up(first % FW_SPAN + count, width) * job.key_size * size
    cdef char* packed = scratch(
        PACKING, keys + packs_values * count * round_up(job.value_size, width) * size
    )
    if packed == NULL:
        return 1
    job.ops.pack(
        job.key_size, early + count, width, k.data, size, k.row,
        packed + (first % FW_SPAN - early) * job.key_size * size,
    )
    span.keys, span.values, span.value_row, span.value_line = packed, v.data, v.row, FW_PANEL_BYTES
    if packs_values:
        job.ops.pack(count, job.value_size, width, v.data, v.row, size, packed + keys)
        span.values, span.value_row = packed + keys, FW_PANEL_BYTES
        span.value_line = count * FW_PANEL_BYTES
    span.while_scoring = span.while_mixing = fw_region(0, 0)
    return 0


cdef void sweep(
    const Job* job, const Item* item, Py_ssize_t first, Py_ssize_t stop, fw_span* span
) noexcept nogil:
    """All the item's rows, a few at a time, against the keys from `first` to `stop`."""
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t start = first - first % FW_SPAN, lead = lead_of(s, item.sequence) - start
    cdef Py_ssize_t top = s.query_starts[item.sequence], first_head = item.kv_head * job.group
    cdef Py_ssize_t i, query = item.first_row // job.group, head = item.first_row % job.group
    cdef Py_ssize_t done = 0, rows = item.stop_row - item.first_row
    cdef Py_ssize_t ahead = ceil_div(FW_SPAN_QUERIES, job.group) * job.q.strides[1]
    cdef const char* values = span.values
    cdef fw_query* one
    first, stop = first - start, stop - start
    while done < rows:
        span.rows = min(FW_SPAN_QUERIES, rows - done)
        for i in range(span.rows):
            one = &span.queries[i]
            one.first = min(max(first_seen(s, lead + query), first), stop)
            one.stop = min(max(first_unseen(s, lead + query), first), stop)
            one.q = corner(&job.q, top + query, (first_head + head) * job.key_size).data
            one.out = corner(&job.out, top + query, (first_head + head) * job.value_size).data
            one.share = share_of(job, item, done + i)
            if item.means:
                one.out = <char*>(one.share + 1)
            if rows > FW_SPAN_QUERIES:  # rows lie too far apart for the processor to guess
                fetch(one.out, job.value_size * job.ops.itemsize)
                fetch(one.q + ahead, job.key_size * job.ops.itemsize)
            head += 1
            if head == job.group:
                query, head = query + 1, 0
        span.first, span.stop = span.queries[0].first, span.queries[span.rows - 1].stop
        if span.first < span.stop:
            span.values = values + (span.first - first) * span.value_row
            attend_to_span(job, item, item.first_row + done, start, span)
            span.while_scoring.bytes = span.while_mixing.bytes = 0
        done += span.rows


cdef inline void fetch(const char* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(ceil_div(size, FW_PANEL_BYTES)):
        prefetch(start + line * FW_PANEL_BYTES)


cdef inline void attend_to_span(
    const Job* job, const Item* item, Py_ssize_t first_row, Py_ssize_t start, fw_span* span
) noexcept nogil:
    cdef const Sequences* s = job.sequences
    cdef Py_ssize_t i
    cdef Row row
    job.ops.score_span(span)
    for i in range(span.rows if has_additions(s) else 0):
        row = row_of(job, item, first_row, start, span, i)
        if row.keys and not add_to_scores(job.ops, s, &row):
            span.queries[i].stop = span.queries[i].first
    job.ops.weigh_span(span)
    for i in range(span.rows if s.dropout else 0):
        row = row_of(job, item, first_row, start, span, i)
        drop_weights(job.ops, s, &row, row.scores)
    job.ops.mix_span(span)


cdef inline Row row_of(
    const Job* job, const Item* item, Py_ssize_t first_row, Py_ssize_t start, const fw_span* span,
    Py_ssize_t i,
) noexcept nogil:
    cdef const fw_query* one = &span.queries[i]
    return Row(
        item.sequence, item.kv_head * job.group + (first_row + i) % job.group,
        (first_row + i) // job.group, start + one.first, one.stop - one.first,
        span.scores + (i * FW_SPAN + one.first) * job.ops.itemsize,
    )


cdef int join_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t number, sequence, kv_heads = job.sequences.kv_heads
    cdef Item item
    for number in range(first, stop):
        sequence = number // kv_heads
        if job.plans[sequence].first_mean >= 0:
            item = item_of(job, sequence, number % kv_heads, 0)
            join(job, &item, job.plans[sequence].parts)
    return 0


cdef void join(const Job* job, const Item* item, Py_ssize_t spans) noexcept nogil:
    """The means of the item's span and of those after it become the output."""
    cdef Py_ssize_t row, i
    cdef fw_share whole
    cdef const fw_share* part
    cdef char* out
    for row in range(item.stop_row):
        whole, out = fw_share(-INFINITY, 0), output_of(job, item, row)
        for i in range(spans):
            part = share_of(job, item, i * item.stop_row + row)
            job.ops.join_span(job.value_size, part + 1, part, job.scale, out, &whole)
        if whole.total == 0:
            fill_unweighted(job, out, &whole)
