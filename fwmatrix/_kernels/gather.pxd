from cython cimport floating


# A sparse matrix by rows: row r has the entries starts[r] to starts[r + 1] - 1, and entry e
# stands in column ids[e]. NULL means one entry a row; column e; and weights of 1.
cdef struct Selection:
    const Py_ssize_t* starts
    const Py_ssize_t* ids
    const char* weights


cdef int gather(Selection selection, floating[:, :, :] source, floating[:, :, :] out) except -1
cdef int take(
    floating[:, :, :] x, const Py_ssize_t* places, int axis, floating[:, :, :] out
) except -1
