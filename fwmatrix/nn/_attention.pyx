"""Scaled dot-product attention over several heads."""

cimport cython

from fwmatrix._kernels.attention cimport Sequences, attend, attend_backward
from fwmatrix._matrix.indices cimport Indices, read_indices
from fwmatrix._matrix.matrix cimport (
    Matrix, as_matrix, as_table, cols, new_matrix, rows, section, sheets, with_rows
)
from fwmatrix.nn.checks cimport wrong_gradient
from fwmatrix.nn.sequences cimport sequence_starts


@cython.final
@cython.internal
cdef class Call:
    """Checked operands, in one dtype and with contiguous rows."""

    cdef Matrix q, k, v
    cdef Indices query_starts, key_starts, key_stops
    cdef Sequences sequences


cdef Call prepare(
    Matrix q, Matrix k, Matrix v, Py_ssize_t heads, Indices starts, key_lengths, key_starts,
    bint causal, bint is_f64,
):
    if heads < 1 or cols(q) == 0 or cols(v) == 0 or cols(q) % heads or cols(v) % heads:
        raise ValueError(
            f"queries of shape {q.shape} and values of shape {v.shape} cannot be split evenly "
            f"into {heads} heads"
        )
    if q.ndim != k.ndim or cols(q) != cols(k):
        raise ValueError(f"queries of shape {q.shape} do not fit keys of shape {k.shape}")
    if k.ndim != v.ndim or sheets(k) != sheets(v) or rows(k) != rows(v):
        raise ValueError(f"keys of shape {k.shape} do not fit values of shape {v.shape}")
    cdef Call call = Call.__new__(Call)
    call.query_starts = starts
    if key_starts is not None:
        read_spans(call, k, key_starts, key_lengths)
    elif key_lengths is None and sheets(q) == sheets(k) and rows(q) == rows(k):
        call.key_starts = call.query_starts
    else:
        call.key_starts = sequence_starts(k, key_lengths, "key_lengths")
    cdef Py_ssize_t count = call.key_starts.count - (call.key_stops is None)
    if starts.count - 1 != count:
        raise ValueError(
            f"queries of shape {q.shape} hold {starts.count - 1} sequences, but keys of shape "
            f"{k.shape} hold {count}; flat keys need key_lengths"
        )
    call.sequences = Sequences(
        count, heads, starts.data, call.key_starts.data, call.key_starts.data + 1, causal
    )
    if call.key_stops is not None:
        call.sequences.key_stops = call.key_stops.data
    is_f64 = is_f64 or q.is_f64 or k.is_f64 or v.is_f64
    call.q, call.k, call.v = table(q, is_f64), table(k, is_f64), table(v, is_f64)
    return call


cdef int read_spans(Call call, Matrix k, key_starts, key_lengths) except -1:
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
    call.key_starts, call.key_stops = starts, stops
    return 0


cdef inline Matrix table(Matrix x, bint is_f64):
    return as_table(with_rows(x, is_f64))


cdef inline Matrix shaped_like(Matrix x, Py_ssize_t width, bint is_f64):
    return new_matrix(x.ndim, sheets(x), rows(x), width, is_f64)


cdef Matrix forward(Call c, Matrix q):
    cdef Matrix out = shaped_like(q, cols(c.v), c.q.is_f64), flat = as_table(out)
    if out.is_f64:
        attend(c.sequences, c.q.f64, c.k.f64, c.v.f64, flat.f64)
    else:
        attend(c.sequences, c.q.f32, c.k.f32, c.v.f32, flat.f32)
    return out


cdef int backward(Call c, Matrix d, Matrix d_q, Matrix d_k, Matrix d_v) except -1:
    if (
        d.ndim != d_q.ndim or sheets(d) != sheets(d_q) or rows(d) != rows(d_q)
        or cols(d) != cols(d_v)
    ):
        wrong_gradient(d, (*d_q.shape[:d_q.ndim - 1], cols(d_v)))
    d, d_q, d_k, d_v = table(d, d_q.is_f64), as_table(d_q), as_table(d_k), as_table(d_v)
    if d.is_f64:
        return attend_backward(
            c.sequences, d.f64, c.q.f64, c.k.f64, c.v.f64, d_q.f64, d_k.f64, d_v.f64
        )
    return attend_backward(c.sequences, d.f32, c.q.f32, c.k.f32, c.v.f32, d_q.f32, d_k.f32, d_v.f32)


cdef Matrix third(Matrix qkv, int which):
    if cols(qkv) % 3:
        raise ValueError(f"shape {qkv.shape} cannot be split into queries, keys and values")
    return section(qkv, 2, which * (cols(qkv) // 3), cols(qkv) // 3)


def attention(
    q, k, v, Py_ssize_t n_heads=1, *, lengths=None, key_lengths=None, key_starts=None,
    bint causal=False,
):
    """softmax(q k' / sqrt(head size)) v, for each sequence and each head's share of the columns.

    The operands are (seq, d), (batch, seq, d), or flat (tokens, d) with `lengths`, and with
    `key_lengths` where the keys' differ. With `causal`, the last query sees every key and each
    earlier one sees one fewer. A query that sees no key gives zeros. A hidden key has
    the weight 0, so a NaN or infinity among its values can still reach that sequence's output.

    For a cache, `key_starts` gives the row of flat keys at which each sequence's begin. They may
    then leave gaps or be shared, and there is no backward.
    """
    cdef Matrix queries = as_matrix(q), keys = as_matrix(k), values = as_matrix(v)
    cdef Indices starts = sequence_starts(queries, lengths, "lengths")
    cdef Call call = prepare(
        queries, keys, values, n_heads, starts, key_lengths, key_starts, causal, False
    )
    return forward(call, queries)


def attention_backward(
    d_out, q, k, v, Py_ssize_t n_heads=1, *, lengths=None, key_lengths=None, bint causal=False
):
    """(d_q, d_k, d_v)."""
    cdef Matrix d = as_matrix(d_out), queries = as_matrix(q), keys = as_matrix(k)
    cdef Matrix values = as_matrix(v)
    cdef Indices starts = sequence_starts(queries, lengths, "lengths")
    cdef Call call = prepare(
        queries, keys, values, n_heads, starts, key_lengths, None, causal, d.is_f64
    )
    cdef bint is_f64 = call.q.is_f64
    cdef Matrix d_q = shaped_like(queries, cols(queries), is_f64)
    cdef Matrix d_k = shaped_like(keys, cols(keys), is_f64)
    cdef Matrix d_v = shaped_like(values, cols(values), is_f64)
    backward(call, d, d_q, d_k, d_v)
    return d_q, d_k, d_v


def self_attention(qkv, Py_ssize_t n_heads=1, *, lengths=None, bint causal=False):
    """`attention`, with the queries, keys and values side by side in one (..., 3 d) Matrix."""
    cdef Matrix x = as_matrix(qkv)
    cdef Indices starts = sequence_starts(x, lengths, "lengths")
    cdef Call call = prepare(
        third(x, 0), third(x, 1), third(x, 2), n_heads, starts, None, None, causal, False
    )
    return forward(call, x)


def self_attention_backward(d_out, qkv, Py_ssize_t n_heads=1, *, lengths=None, bint causal=False):
    """d_qkv."""
    cdef Matrix x = as_matrix(qkv), d = as_matrix(d_out)
    cdef Indices starts = sequence_starts(x, lengths, "lengths")
    cdef Call call = prepare(
        third(x, 0), third(x, 1), third(x, 2), n_heads, starts, None, None, causal, d.is_f64
    )
    cdef Matrix d_x = shaped_like(x, cols(x), call.q.is_f64)
    backward(call, d, third(d_x, 0), third(d_x, 1), third(d_x, 2))
    return d_x
