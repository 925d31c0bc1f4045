from cython cimport floating


cdef int softmax(floating[:, :, :] x, floating[:, :, :] out) except -1
cdef int softmax_backward(
    floating[:, :, :] d_out, floating[:, :, :] probs, floating[:, :, :] d_x
) except -1
cdef int cross_entropy(
    floating[:, :, :] x, bint from_logits, const Py_ssize_t* targets, double smoothing,
    double weight, const double* row_weights, double[:, :, :] losses, floating[:, :, :] d_x,
) except -1
