from cython cimport floating
from libc.stdint cimport uint64_t


cdef struct Filter:
    double temperature
    Py_ssize_t top_k  # from 1 to the row's length
    double top_p, min_p


cdef int rank(
    floating[:, :, :] logits, Py_ssize_t k, Py_ssize_t* ids, double[:, :, :] log_probs
) except -1
cdef int draw(floating[:, :, :] logits, Filter filter, uint64_t key, Py_ssize_t* ids) except -1
