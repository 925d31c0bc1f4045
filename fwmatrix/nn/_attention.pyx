"""Scaled dot-product attention over several heads."""

cimport cython
from libc.math cimport INFINITY, sqrt

from fwmatrix._kernels.attention cimport attend
from fwmatrix._kernels.attention_backward cimport attend_backward
from fwmatrix._kernels.grid cimport Grid, grid_of
from fwmatrix._kernels.pages cimport Page
from fwmatrix._kernels.scores cimport Sequences, first_seen, key_count, lead_of, query_count
from fwmatrix._matrix.generator cimport draw_key
from fwmatrix._matrix.indices cimport Indices, new_indices, read_indices
from fwmatrix._matrix.matrix cimport (
    COLUMNS, Matrix, Rule, Step, any_tape, as_matrix, as_table, cols, new_matrix, record, rows,
    section, sheets, with_rows
)
from fwmatrix._runtime.core cimport FW_SPAN, allocate, release
from fwmatrix.nn._key_values cimport (
    History, KeyValues, SharedPage, check_fits, read_caches, read_window, record_cached
)
from fwmatrix.nn.sequences cimport check_sequences, sequence_starts

import numpy as np


@cython.final
@cython.internal
@cython.no_gc
cdef class Layout:
    """All but the operands' values, checked against their shapes."""

    cdef Indices query_starts, key_starts, key_stops
    cdef Sequences sequences
    cdef Py_ssize_t most_queries, most_keys  # in a sequence
    cdef bint is_f64
    cdef Indices page_starts  # these two are for caches
    cdef Py_ssize_t page_count

    def __dealloc__(self):
        if self.sequences.pages != NULL:
            release(<void*>self.sequences.pages, self.page_count * sizeof(Page))


cdef Layout read_layout(
    Matrix q, Matrix k, Matrix v, Py_ssize_t heads, Py_ssize_t kv_heads, lengths, key_lengths,
    key_starts, bint causal, scale, window,
):
    cdef Layout layout = Layout.__new__(Layout)
    cdef Indices starts = sequence_starts(q, lengths, "lengths")
    if cols(q) == 0 or cols(v) == 0 or cols(q) % heads or cols(v) % kv_heads:
        raise ValueError(
            f"queries of shape {q.shape} and values of shape {v.shape} cannot be split evenly "
            f"into {heads} heads" + f" and {kv_heads} key heads" * (kv_heads != heads)
        )
    if q.ndim != k.ndim or cols(q) // heads * kv_heads != cols(k):
        raise ValueError(f"queries of shape {q.shape} do not fit keys of shape {k.shape}")
    if k.ndim != v.ndim or sheets(k) != sheets(v) or rows(k) != rows(v):
        raise ValueError(f"keys of shape {k.shape} do not fit values of shape {v.shape}")
    layout.query_starts = starts
    if key_starts is not None:
        read_spans(layout, k, key_starts, key_lengths)
    elif key_lengths is None and sheets(q) == sheets(k) and rows(q) == rows(k):
        layout.key_starts = layout.query_starts
    else:
        layout.key_starts = sequence_starts(k, key_lengths, "key_lengths")
    cdef Py_ssize_t count = layout.key_starts.count - (layout.key_stops is None)
    if starts.count - 1 != count:
        raise ValueError(
            f"queries of shape {q.shape} hold {starts.count - 1} sequences, but keys of shape "
            f"{k.shape} hold {count}; flat keys need key_lengths"
        )
    cdef Sequences* s = &layout.sequences
    s.key_starts = layout.key_starts.data
    s.key_stops = layout.key_starts.data + 1 if layout.key_stops is None else layout.key_stops.data
    read_options(layout, q, heads, kv_heads, causal, scale, window)
    layout.is_f64 = q.is_f64 or k.is_f64 or v.is_f64
    return layout


cdef int read_options(
    Layout layout, Matrix q, Py_ssize_t heads, Py_ssize_t kv_heads, bint causal, scale, window
) except -1:
    """For a layout that knows where its sequences' queries and keys are."""
    cdef Sequences* s = &layout.sequences
    s.count, s.query_starts = layout.query_starts.count - 1, layout.query_starts.data
    s.heads, s.kv_heads, s.causal, s.window = heads, kv_heads, causal, read_window(window)
    s.scale = 1 / sqrt(cols(q) // heads) if scale is None else scale
    if not 1e-30 <= s.scale < INFINITY:
        raise ValueError(f"scale must be above 0 and finite, not {scale}")
    cdef Py_ssize_t i
    for i in range(s.count):
        layout.most_queries = max(layout.most_queries, query_count(s, i))
        layout.most_keys = max(layout.most_keys, key_count(s, i))
    return 0


cdef Py_ssize_t key_heads(Py_ssize_t n_heads, kv_heads) except -1:
    cdef Py_ssize_t shared = n_heads if kv_heads is None else kv_heads
    if n_heads < 1:
        raise ValueError(f"the columns cannot be split evenly into {n_heads} heads")
    if shared < 1 or n_heads % shared:
        raise ValueError(f"kv_heads ({shared}) must divide n_heads ({n_heads})")
    return shared


cdef int read_spans(Layout layout, Matrix k, key_starts, key_lengths) except -1:
    if k.ndim != 2 or key_lengths is None:
        raise ValueError("key_starts go with key_lengths and with flat (tokens, d) keys")
    cdef Indices starts = read_indices(key_starts, "start")
    cdef Indices stops = read_indices(key_lengths, "length")
    cdef Py_ssize_t i
    if starts.count != stops.count:
        raise ValueError(f"there are {starts.count} key_starts, but {stops.count} key_lengths")
    for i in range(starts.count):
        if starts.data[i] < 0 or not 0 <= stops.data[i] <= rows(k) - starts.data[i]:
            raise ValueError(
                f"{stops.data[i]} keys from row {starts.data[i]} do not fit in shape {k.shape}"
            )
        stops.data[i] += starts.data[i]
    layout.key_starts, layout.key_stops = starts, stops
    return 0


cdef int read_dropout(Layout layout, double rate, seed) except -1:
    if not 0 <= rate < 1:
        raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")
    layout.sequences.dropout = rate
    layout.sequences.dropout_key = draw_key(seed) if rate else 0
    return 0


cdef Matrix read_mask(Layout layout, mask):
    """What is added to the scores: in the layout's dtype, with a contiguous row of every key."""
    if mask is None:
        return None
    if type(mask) is not Matrix:
        given = np.asarray(mask)
        if given.dtype.kind in "iu" and np.isin(given, (0, 1)).all() and given.any():
            raise TypeError(
                "a mask of ones and zeros is ambiguous: give booleans, True where a query may "
                "attend, or floats to add to the scores"
            )
        mask = np.where(given, 0.0, -np.inf) if given.dtype == bool else given
    cdef Matrix added = as_matrix(mask)
    cdef const Sequences* s = &layout.sequences
    cdef Py_ssize_t i
    shape = s.count, layout.most_queries, layout.most_keys
    fits = all([added.grid.shape[i] in (1, shape[i]) for i in range(3 if s.count else 0)])
    if added.ndim > 3 or not fits:
        raise ValueError(
            f"a mask of shape {added.shape} does not broadcast to (sequences, queries, keys), "
            f"which is {shape}"
        )
    if cols(added) == 1:
        added = added + Matrix.zeros(layout.most_keys, dtype=added.dtype)
    return with_rows(added, layout.is_f64)


cdef Matrix read_relative(Layout layout, relative_bias):
    if relative_bias is None:
        return None
    cdef Matrix bias = as_matrix(relative_bias)
    cdef Py_ssize_t fewest = 2 * max(layout.most_queries, layout.most_keys, 1) - 1
    if (
        bias.ndim != 2 or rows(bias) != layout.sequences.heads or cols(bias) < fewest
        or cols(bias) % 2 == 0
    ):
        raise ValueError(
            f"relative_bias needs a row for each of {layout.sequences.heads} heads, and an odd "
            f"number of columns, at least {fewest}; its shape is {bias.shape}"
        )
    return with_rows(bias, layout.is_f64)


cdef inline Matrix table(Matrix x, bint is_f64):
    return as_table(with_rows(x, is_f64))


cdef inline Matrix shaped_like(Matrix x, Py_ssize_t width, bint is_f64):
    return new_matrix(x.ndim, sheets(x), rows(x), width, is_f64)


cdef inline Py_ssize_t output_width(Layout layout, Matrix v) noexcept:
    return cols(v) // layout.sequences.kv_heads * layout.sequences.heads


cdef inline Grid broadcasting(Matrix m) noexcept:
    return grid_of(m.f64) if m.is_f64 else grid_of(m.f32)


cdef Matrix forward(Layout layout, Matrix q, Matrix k, Matrix v, Matrix mask, Matrix relative):
    """Where the layout has pages, k and v are None."""
    cdef Sequences sequences = layout.sequences
    cdef bint is_f64 = layout.is_f64
    cdef Matrix out = shaped_like(q, cols(q) if v is None else output_width(layout, v), is_f64)
    q = table(q, is_f64)
    k, v = (q, q) if v is None else (table(k, is_f64), table(v, is_f64))
    if mask is not None:
        sequences.mask = broadcasting(mask)
    if relative is not None:
        sequences.relative = relative.grid
    attend(&sequences, q.grid, k.grid, v.grid, as_table(out).grid)
    return out


cdef tuple backward(
    Layout layout, Matrix d, tuple qkv, tuple d_qkv, Matrix mask, Matrix relative, bint of_mask
):
    """Fills in `d_qkv`. It returns the gradients of each sequence's mask, if `of_mask`, and of the
    relative bias."""
    cdef Sequences s = layout.sequences
    cdef Matrix q, k, v, d_q, d_k, d_v, d_mask = None, d_relative = None
    q, k, v = [table(x, layout.is_f64) for x in qkv]
    d_q, d_k, d_v = [as_table(x) for x in d_qkv]
    d = table(d, layout.is_f64)
    if mask is not None:
        mask = with_rows(mask, layout.is_f64)
        s.mask = broadcasting(mask)
    scores = layout.most_queries, layout.most_keys
    if of_mask:
        d_mask = Matrix.zeros(s.count * s.heads, *scores, dtype=d.dtype)
        s.d_mask = d_mask.grid
    if relative is not None:
        relative = with_rows(relative, layout.is_f64)
        d_relative = Matrix.zeros(s.count * s.heads, cols(relative), dtype=d.dtype)
        s.relative, s.d_relative = relative.grid, d_relative.grid
    if d.is_f64:
        attend_backward(s, d.f64, q.f64, k.f64, v.f64, d_q.f64, d_k.f64, d_v.f64)
    else:
        attend_backward(s, d.f32, q.f32, k.f32, v.f32, d_q.f32, d_k.f32, d_v.f32)
    if of_mask:
        by_head = d_mask.reshape(s.count, s.heads, scores[0] * scores[1])
        d_mask = by_head.sum(axis=1).reshape(s.count, *scores) / s.scale
    if relative is not None:
        d_relative = d_relative.reshape(s.count, s.heads, cols(relative)).sum(axis=0) / s.scale
    return d_mask, d_relative


def attention(
    q, k, v, Py_ssize_t n_heads=1, *, lengths=None, key_lengths=None, key_starts=None,
    bint causal=False, kv_heads=None, scale=None, window=None, mask=None, relative_bias=None,
    double dropout=0.0, seed=None,
):
    """softmax(scale q k') v, for each sequence and each head's share of the columns.

    The operands are (seq, d), (batch, seq, d), or flat (tokens, d) with `lengths`, and with
    `key_lengths` where the keys' differ. With `kv_heads`, k and v have only that many heads, each
    shared by consecutive heads of q. `scale` is 1 / sqrt(head size) by default, and `dropout` is
    the rate at which weights are dropped.

    With `causal`, the last query sees every key and each earlier one sees one fewer. With
    `window`, a query sees only the keys at a distance below that, and the time follows the window.
    The last query is at the place of the last key.

    A `mask` broadcasts to (sequences, queries, keys), of the longest where they differ. It holds
    booleans, True where a query may attend, or floats to add to the scores. A query that sees no
    key gives zeros. A hidden key has the weight 0, so a NaN or infinity among its values can still
    reach that sequence's output.

    `relative_bias` is (heads, 2 longest - 1) or wider, and is added to the scores by distance: its
    middle column where the key is at the query's place, the next where the key is one later, and
    so on.

    `key_starts` gives the row of flat keys at which each sequence's begin. They may then leave gaps
    or be shared, and there is no gradient. For decoding, `cached_attention` is faster.
    """
    cdef Matrix queries = as_matrix(q), keys = as_matrix(k), values = as_matrix(v)
    cdef Layout layout = read_layout(
        queries, keys, values, n_heads, key_heads(n_heads, kv_heads), lengths, key_lengths,
        key_starts, causal, scale, window,
    )
    cdef Matrix added = read_mask(layout, mask), relative = read_relative(layout, relative_bias)
    read_dropout(layout, dropout, seed)
    cdef Matrix out = forward(layout, queries, keys, values, added, relative)
    if any_tape and key_starts is not None:
        record_cached(out, (queries, keys, values, added, relative))
    elif any_tape:
        record_attention(attention_rule, out, layout, (queries, keys, values, added, relative))
    return out


cdef int record_attention(Rule rule, Matrix out, Layout layout, tuple operands) except -1:
    cdef Step step = record(rule, out, operands)
    if step is not None:
        step.settings, step.fused = layout, "nn.attention"
        step.save(operands)
    return 0


cdef tuple attention_rule(Step step, Matrix d):
    cdef Layout layout = step.settings
    qkv = step.value(0), step.value(1), step.value(2)
    d_qkv = tuple([shaped_like(x, cols(x), layout.is_f64) for x in qkv])
    return d_qkv + backward(layout, d, qkv, d_qkv, step.value(3), step.value(4), step.wants(3))


def self_attention(
    qkv, Py_ssize_t n_heads=1, *, lengths=None, bint causal=False, kv_heads=None, scale=None,
    window=None, mask=None, relative_bias=None, double dropout=0.0, seed=None,
):
    """`attention`, with the queries, keys and values side by side in one Matrix."""
    cdef Matrix x = as_matrix(qkv), q, k, v
    cdef Py_ssize_t shared = key_heads(n_heads, kv_heads)
    check_sequences(x, lengths, "lengths")
    q, k, v = split(x, n_heads, shared)
    cdef Layout layout = read_layout(
        q, k, v, n_heads, shared, lengths, None, None, causal, scale, window
    )
    cdef Matrix added = read_mask(layout, mask), relative = read_relative(layout, relative_bias)
    read_dropout(layout, dropout, seed)
    cdef Matrix out = forward(layout, q, k, v, added, relative)
    if any_tape:
        record_attention(self_attention_rule, out, layout, (x, added, relative))
    return out


cdef tuple self_attention_rule(Step step, Matrix d):
    cdef Layout layout = step.settings
    cdef Py_ssize_t heads = layout.sequences.heads, kv_heads = layout.sequences.kv_heads
    cdef Matrix x = step.value(0), d_x = shaped_like(x, cols(x), layout.is_f64)
    qkv, d_qkv = split(x, heads, kv_heads), split(d_x, heads, kv_heads)
    return (d_x, *backward(layout, d, qkv, d_qkv, step.value(1), step.value(2), step.wants(1)))


cdef tuple split(Matrix qkv, Py_ssize_t heads, Py_ssize_t kv_heads):
    cdef Py_ssize_t group = heads // kv_heads
    if group > cols(qkv) + 1 or cols(qkv) % (group + 2):
        raise ValueError(f"shape {qkv.shape} cannot be split into queries, keys and values")
    cdef Py_ssize_t width = cols(qkv) // (group + 2), start = group * width
    return (
        section(qkv, COLUMNS, 0, start), section(qkv, COLUMNS, start, width),
        section(qkv, COLUMNS, start + width, width),
    )


def cached_attention(
    q, caches, Py_ssize_t n_heads, *, lengths, bint causal=False, kv_heads=None, scale=None,
    window=None, mask=None, relative_bias=None,
):
    """`attention` of flat queries, of which lengths[i] attend to all that caches[i] has seen.

    A query gets the same bits as from `attention`. A cache may be listed several times. There is no
    gradient.
    """
    cdef Matrix queries = as_matrix(q)
    cdef Py_ssize_t i, shared = key_heads(n_heads, kv_heads)
    if queries.ndim != 2 or cols(queries) == 0 or cols(queries) % n_heads:
        raise ValueError(f"queries of shape {queries.shape} are not (tokens, {n_heads} even heads)")
    cdef Layout layout = Layout.__new__(Layout)
    layout.query_starts = sequence_starts(queries, lengths, "lengths")
    layout.is_f64 = queries.is_f64
    cdef list histories = [
        (<KeyValues>cache).history for cache in read_caches(caches, layout.query_starts.count - 1)
    ]
    cdef Page form = Page(NULL, 0, shared, cols(queries) // n_heads, queries.grid.itemsize)
    read_pages(layout, histories, &form)
    read_options(layout, queries, n_heads, shared, causal, scale, window)
    for i in range(len(histories)):
        check_kept(&layout.sequences, i, histories[i])
    cdef Matrix added = read_mask(layout, mask), relative = read_relative(layout, relative_bias)
    cdef Matrix out = forward(layout, queries, None, None, added, relative)
    if any_tape:
        record_cached(out, (queries, added, relative, *[(<History>h).trace for h in histories]))
    return out


cdef int read_pages(Layout layout, list histories, const Page* form) except -1:
    """The histories keep the pages alive."""
    cdef Sequences* s = &layout.sequences
    cdef History history
    cdef Py_ssize_t i, done = 0, count = len(histories)
    for history in histories:
        check_fits(history, form)
        layout.page_count += len(history.pages)
    layout.key_starts, layout.key_stops = new_indices(count), new_indices(count)
    layout.page_starts = new_indices(count)
    cdef Page* pages = <Page*>allocate(layout.page_count * sizeof(Page))
    if pages == NULL:
        raise MemoryError(f"no memory to list {layout.page_count} pages of keys")
    s.pages, s.page_starts = pages, layout.page_starts.data
    s.key_starts, s.key_stops = layout.key_starts.data, layout.key_stops.data
    for i, history in enumerate(histories):
        layout.key_starts.data[i], layout.key_stops.data[i] = 0, history.length
        layout.page_starts.data[i] = done - history.dropped
        for shared in history.pages:
            pages[done] = (<SharedPage>shared).page
            done += 1
    return 0


cdef int check_kept(const Sequences* s, Py_ssize_t sequence, History history) except -1:
    cdef Py_ssize_t first = max(first_seen(s, lead_of(s, sequence)), 0)
    if query_count(s, sequence) and first < history.dropped * FW_SPAN:
        raise ValueError(
            f"the queries of sequence {sequence} see key {first}, but a window has made its cache "
            f"drop the first {history.dropped * FW_SPAN}"
        )
    return 0
