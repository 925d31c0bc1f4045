from cython cimport floating
from libc.stdint cimport uint64_t

from fwmatrix._kernels.grid cimport Grid


# Sequence s has rows query_starts[s] to query_starts[s + 1] - 1 of q, and rows key_starts[s] to
# key_stops[s] - 1 of k and v. For the backward pass, each key belongs to exactly one sequence.
cdef struct Sequences:
    Py_ssize_t count
    Py_ssize_t heads, kv_heads  # consecutive heads of q share one of k and v
    const Py_ssize_t* query_starts
    const Py_ssize_t* key_starts
    const Py_ssize_t* key_stops
    bint causal
    double scale  # of the scores, before anything is added to them
    Grid mask  # (sequence, query, key), with contiguous rows, added to the scores; or NULL data
    Grid d_mask  # (sequence and head, query, key), which gets scale times its gradient; or NULL
    Grid relative  # (1, head, distance), added to the scores; 0 is the middle column; or NULL
    Grid d_relative  # (1, sequence and head, distance), as d_mask, and zeros at first; or NULL
    double dropout  # the rate, for the weights
    uint64_t dropout_key


cdef int attend(
    Sequences sequences, floating[:, :, :] q, floating[:, :, :] k, floating[:, :, :] v,
    floating[:, :, :] out,
) except -1
cdef int attend_backward(
    Sequences sequences, floating[:, :, :] d_out, floating[:, :, :] q, floating[:, :, :] k,
    floating[:, :, :] v, floating[:, :, :] d_q, floating[:, :, :] d_k, floating[:, :, :] d_v,
) except -1
