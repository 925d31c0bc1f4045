from fwmatrix._runtime.core cimport fw_verdict


cdef enum Refinement:
    NEVER, IF_NEEDED, ALWAYS


cdef enum:
    MILD_SPREAD = 64  # undoing such scales magnifies no error much


cdef int solve(
    double[:, :, :] a, double[:, :, :] b, Refinement refinement, double[:, :, :] x,
    fw_verdict* verdicts,
) except -1
cdef int judge(double[:, :, :] a, fw_verdict* verdicts) except -1
cdef int residual(double[:, :, :] a, double[:, :, :] x, double[:, :, :] out) except -1
