from fwmatrix._runtime.core cimport fw_verdict


cdef enum Refinement:
    NEVER, IF_NEEDED, ALWAYS


# The condition numbers from which a bound is not enough, and from which a matrix is singular.
cdef struct Limits:
    double doubtful, singular


cdef int solve(
    double[:, :, :] a, double[:, :, :] b, Refinement refinement, Limits limits, double[:, :, :] x,
    fw_verdict* verdicts,
) except -1
cdef int judge(double[:, :, :] a, Limits limits, fw_verdict* verdicts) except -1
cdef int residual(double[:, :, :] a, double[:, :, :] x, double[:, :, :] out) except -1
