"""The short path for square matrices: one compiled LU, which also bounds the condition number.

Given the data's precision, `eps`, it also answers for a doubtful matrix. The bound is then an
estimate of the condition number, or infinity, which sends the caller to `careful.py`. With an
`eps` of 0 it stays a bound. Nothing here records or warns.
"""

cimport cython
from libc.math cimport INFINITY, isnan

from fwmatrix._kernels cimport systems
from fwmatrix._kernels.systems cimport ALWAYS, IF_NEEDED, NEVER, Limits
from fwmatrix._linalg.operands cimport as_columns, check_matrix, plain, solution_shape
from fwmatrix._matrix.matrix cimport (
    SHEETS, Shape, array_over, as_matrix, assign, cols, count, mapped, new_matrix, of_shape, rows,
    sheets, stack_shape, with_ones, zeros
)
from fwmatrix._runtime.core cimport FW_NEGATE

import numpy as np

from fwmatrix._linalg.verdicts import EPS32, EPS64, doubtful_from, singular_from

cdef dict REFINEMENTS = {False: NEVER, None: IF_NEEDED, True: ALWAYS}
cdef Limits LIMITS_32 = Limits(doubtful_from(EPS32), singular_from(EPS32))
cdef Limits LIMITS_64 = Limits(doubtful_from(EPS64), singular_from(EPS64))


cdef inline Limits limits_for(double eps) noexcept:
    return Limits(INFINITY, INFINITY) if eps == 0 else LIMITS_32 if eps > 1e-9 else LIMITS_64


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Screened:
    """The solution `x`, if one was asked for; each matrix's verdict; the `worst` bound; and the
    widest `spread` of scales."""

    def columns(self):
        """Arrays of each matrix's bound, and of its determinant's fraction and power."""
        return np.array(array_over(self.table).T[:3]) if self.table is not None else None


cdef Screened unscreened(Py_ssize_t length):
    """With the verdict on an empty matrix."""
    cdef Screened s = Screened.__new__(Screened)
    s.table = new_matrix(2, 1, length, sizeof(fw_verdict) // sizeof(double), True)
    s.verdicts = <fw_verdict*>s.table.grid.data
    cdef Py_ssize_t i
    for i in range(length):
        s.verdicts[i] = fw_verdict(1, 0.5, 1, 1)
    return s


cdef Screened with_worst(Screened s):
    cdef Py_ssize_t i
    for i in range(rows(s.table)):
        if isnan(s.verdicts[i].bound):
            s.verdicts[i].bound = INFINITY
        s.worst = max(s.worst, s.verdicts[i].bound)
        s.spread = max(s.spread, s.verdicts[i].spread)
    return s


cdef inline Matrix readable(Matrix m):
    """`plain`, for a kernel alone, which needs no alias of what suits it."""
    return m if m.is_f64 and m.is_stack and m.grid.strides[2] == 8 else plain(m)


cdef Screened solved(Matrix a, Matrix b, Refinement refinement, double eps):
    """For a square a, and columns that fit it."""
    cdef Shape shape = solution_shape(a, b)
    cdef Screened s = unscreened(shape.lengths[SHEETS])
    s.x = of_shape(shape, True)
    if rows(a) and sheets(s.x):
        a, b = readable(a), readable(b)
        systems.solve(a.f64, b.f64, refinement, limits_for(eps), s.x.f64, s.verdicts)
    return with_worst(s)


cdef Screened judged(Matrix a, double eps):
    cdef Screened s = unscreened(sheets(a))
    if count(a):
        a = readable(a)
        systems.judge(a.f64, limits_for(eps), s.verdicts)
    return with_worst(s)


cdef Matrix identity_for(Matrix a):
    return with_ones(stack_shape(2, 1, rows(a), rows(a)), 0, True)


def judge(a, eps=0):
    """The verdicts on a square Matrix or array."""
    cdef Matrix m = as_matrix(a)
    check_matrix(m, "judge", True)
    return judged(m, eps)


def solve(a, b=None, refine=None, eps=0):
    """Those and inverse(a) b, or the inverse itself. By default it is refined where that is cheap
    or needed."""
    cdef Matrix m = as_matrix(a)
    check_matrix(m, "solve", True)
    sides = identity_for(m) if b is None else as_columns(m, as_matrix(b))
    return solved(m, sides, REFINEMENTS[refine], eps)


def residual(a, x, b=None):
    """b - a x, in about twice the precision of the plain product."""
    cdef Matrix left = as_matrix(a), right = plain(as_matrix(x))
    if not left.is_f64 or cols(left) != rows(right) or sheets(left) != sheets(right):
        raise ValueError(f"cannot multiply {left.shape} of {left.dtype} and {right.shape}")
    cdef Shape shape = stack_shape(max(left.ndim, 2), sheets(left), rows(left), cols(right))
    cdef Matrix out = zeros(shape, True)
    if b is not None:
        assign(out, as_matrix(b))
    if count(out):
        right = mapped(FW_NEGATE, right, right)
        systems.residual(left.f64, right.f64, out.f64)
    return out
