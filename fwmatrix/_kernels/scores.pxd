"""Which keys a query sees and what is done to its scores, in attention's two passes alike."""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdint cimport uint32_t, uint64_t

from fwmatrix._kernels.grid cimport Grid, write
from fwmatrix._kernels.pages cimport Page
from fwmatrix._kernels.random cimport random_bits
from fwmatrix._runtime.core cimport FW_ADD, FW_MULTIPLY, fw_table


# Sequence s has rows query_starts[s] to query_starts[s + 1] - 1 of q, and rows key_starts[s] to
# key_stops[s] - 1 of k and v. For the backward pass, each key belongs to exactly one sequence.
cdef struct Sequences:
    Py_ssize_t count
    Py_ssize_t heads, kv_heads  # consecutive heads of q share one of k and v
    const Py_ssize_t* query_starts
    const Py_ssize_t* key_starts
    const Py_ssize_t* key_stops
    # In place of k and v, pages[page_starts[s] + i] holds span i of sequence s; or NULL.
    const Page* pages
    const Py_ssize_t* page_starts
    bint causal
    Py_ssize_t window  # a query sees keys at a distance below it
    double scale  # of the scores, before anything is added to them
    Grid mask  # (sequence, query, key), with contiguous rows, added to the scores; or NULL data
    Grid d_mask  # (sequence and head, query, key), which gets scale times its gradient; or NULL
    Grid relative  # (1, head, distance), added to the scores; 0 is the middle column; or NULL
    Grid d_relative  # (1, sequence and head, distance), as d_mask, and zeros at first; or NULL
    double dropout  # the rate, for the weights
    uint64_t dropout_key


# One head of one query, and some of its keys. Both count from the start of the sequence.
cdef struct Row:
    Py_ssize_t sequence, head, query, first_key, keys
    char* scores  # from that of the first key


cdef inline Py_ssize_t widest_window() noexcept nogil:
    """No sequence is as long, and no size that is computed from a length below it overflows."""
    return PY_SSIZE_T_MAX >> 12


cdef inline int check_key_count(Py_ssize_t keys) except -1:
    if keys >= widest_window():
        raise MemoryError(f"no memory for the scores of {keys} keys")
    return 0


cdef inline Py_ssize_t query_count(const Sequences* s, Py_ssize_t sequence) noexcept nogil:
    return s.query_starts[sequence + 1] - s.query_starts[sequence]


cdef inline Py_ssize_t key_count(const Sequences* s, Py_ssize_t sequence) noexcept nogil:
    return s.key_stops[sequence] - s.key_starts[sequence]


cdef inline Py_ssize_t lead_of(const Sequences* s, Py_ssize_t sequence) noexcept nogil:
    """Query i is at the place of key i + lead, so that the last ones line up."""
    return key_count(s, sequence) - query_count(s, sequence)


cdef inline Py_ssize_t first_seen(const Sequences* s, Py_ssize_t place) noexcept nogil:
    """By a query at that place. This and `first_unseen` may lie outside the sequence."""
    return place - s.window + 1


cdef inline Py_ssize_t first_unseen(const Sequences* s, Py_ssize_t place) noexcept nogil:
    return place + (1 if s.causal else s.window)


cdef inline Py_ssize_t most_seen(const Sequences* s, Py_ssize_t sequence) noexcept nogil:
    """The keys that one query may see."""
    return min(key_count(s, sequence), first_unseen(s, 0) - first_seen(s, 0))


cdef inline bint has_additions(const Sequences* s) noexcept nogil:
    return s.mask.data != NULL or s.relative.data != NULL


cdef inline char* by_key(const Grid* table, Py_ssize_t sheet, const Row* row) noexcept nogil:
    """Where a table such as the mask has the row's first key."""
    return (
        table.data + sheet * table.strides[0] + row.query * table.strides[1]
        + row.first_key * table.itemsize
    )


cdef inline char* by_distance(
    const Sequences* s, const Grid* table, Py_ssize_t line, const Row* row
) noexcept nogil:
    """Where that line of a table such as the relative bias has the row's first key."""
    cdef Py_ssize_t distance = row.first_key - row.query - lead_of(s, row.sequence)
    return table.data + line * table.strides[1] + (table.shape[2] // 2 + distance) * table.itemsize


cdef inline bint add_to_scores(
    const fw_table* ops, const Sequences* s, const Row* row
) noexcept nogil:
    """scores = scale scores + relative + mask. Returns whether the mask leaves any key."""
    cdef char* added
    cdef double scale  # room for a number of either dtype
    write(<char*>&scale, ops.itemsize, s.scale)
    ops.map[<int>FW_MULTIPLY](row.keys, row.scores, False, &scale, True, row.scores)
    if s.relative.data:
        added = by_distance(s, &s.relative, row.head, row)
        ops.map[<int>FW_ADD](row.keys, row.scores, False, added, False, row.scores)
    if s.mask.data:
        added = by_key(&s.mask, row.sequence, row)
        if ops.largest(row.keys, added) == -INFINITY:
            return False
        ops.map[<int>FW_ADD](row.keys, row.scores, False, added, False, row.scores)
    return True


cdef inline void drop_weights(
    const fw_table* ops, const Sequences* s, const Row* row, char* out
) noexcept nogil:
    """A weight's fate depends on its query, its head and its key alone."""
    cdef Py_ssize_t query = s.query_starts[row.sequence] + row.query
    cdef uint64_t key = random_bits(s.dropout_key, query * s.heads + row.head)
    key = key >> 32 << 32 | <uint32_t>(key + row.first_key)  # the lower half counts the elements
    ops.dropout(
        row.keys, row.scores, key, <uint32_t>(s.dropout * 2.0 ** 32), 1 / (1 - s.dropout), out
    )
