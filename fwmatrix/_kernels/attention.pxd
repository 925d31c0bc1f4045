from cython cimport floating


# Sequence s has rows query_starts[s] to query_starts[s + 1] - 1 of q, and likewise of k and v.
cdef struct Sequences:
    Py_ssize_t count, heads
    const Py_ssize_t* query_starts
    const Py_ssize_t* key_starts
    bint causal


cdef int attend(
    Sequences sequences, floating[:, :, :] q, floating[:, :, :] k, floating[:, :, :] v,
    floating[:, :, :] out,
) except -1
cdef int attend_backward(
    Sequences sequences, floating[:, :, :] d_out, floating[:, :, :] q, floating[:, :, :] k,
    floating[:, :, :] v, floating[:, :, :] d_q, floating[:, :, :] d_k, floating[:, :, :] d_v,
) except -1
