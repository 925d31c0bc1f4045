from cython cimport floating


cdef enum:
    # Rows whose gradients for gamma and beta are added in turn; the blocks are added in pairs.
    NORM_BLOCK = 32

cdef int layer_norm(
    floating[:, :, :] x, floating[:, :, :] gamma, const char* beta, double eps, bint centred,
    floating[:, :, :] out,
) except -1
cdef int layer_norm_backward(
    floating[:, :, :] d_out, floating[:, :, :] x, floating[:, :, :] gamma, double eps, bint centred,
    floating[:, :, :] d_x, floating[:, :, :] d_gammas, floating[:, :, :] d_betas,
) except -1
