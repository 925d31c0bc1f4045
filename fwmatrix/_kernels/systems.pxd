cdef enum Refinement:
    NEVER, IF_NEEDED, ALWAYS


# What one factorisation shows. The determinant is fraction * 2 ** power, which cannot overflow.
cdef struct Verdict:
    double bound  # on the condition number; infinite if the solution cannot be vouched for
    double fraction, power
    double spread  # how many times the largest scales of rows and columns exceed the smallest


cdef enum:
    MILD_SPREAD = 64  # undoing such scales magnifies no error much


cdef int solve(
    double[:, :, :] a, double[:, :, :] b, Refinement refinement, double[:, :, :] x,
    Verdict* verdicts,
) except -1
cdef int judge(double[:, :, :] a, Verdict* verdicts) except -1
cdef int residual(double[:, :, :] a, double[:, :, :] x, double[:, :, :] out) except -1
