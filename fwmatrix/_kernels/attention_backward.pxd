from cython cimport floating

from fwmatrix._kernels.scores cimport Sequences


cdef int attend_backward(
    Sequences sequences, floating[:, :, :] d_out, floating[:, :, :] q, floating[:, :, :] k,
    floating[:, :, :] v, floating[:, :, :] d_q, floating[:, :, :] d_k, floating[:, :, :] d_v,
) except -1
