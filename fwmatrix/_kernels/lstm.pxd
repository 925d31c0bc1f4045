from cython cimport floating


# Step t takes rows starts[t + 1] to starts[t + 2] - 1 of the states, for the sequences that are
# still running, longest first. Rows 0 to starts[1] - 1 hold the first states, and have no gates.
cdef struct Steps:
    Py_ssize_t count
    const Py_ssize_t* starts


cdef int recur(
    Steps steps, floating[:, :, :] u, floating[:, :, :] gates, floating[:, :, :] h,
    floating[:, :, :] c,
) except -1
cdef int recur_backward(
    Steps steps, floating[:, :, :] u, floating[:, :, :] gates, floating[:, :, :] c,
    floating[:, :, :] d_h, floating[:, :, :] d_c, floating[:, :, :] d_gates,
) except -1
