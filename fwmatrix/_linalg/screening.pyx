"""The short path for square matrices: one compiled LU, which also bounds the condition number.

Nothing here records, warns or judges. A caller that finds the bound too high takes `careful.py`.
"""

cimport cython
from libc.math cimport INFINITY, isnan

from fwmatrix._kernels cimport systems
from fwmatrix._kernels.systems cimport ALWAYS, IF_NEEDED, NEVER
from fwmatrix._linalg.operands cimport as_columns, check_matrix, plain, solution_shape
from fwmatrix._matrix.matrix cimport (
    Shape, array_over, as_matrix, assign, cols, count, mapped, new_matrix, rows, sheets, with_ones,
    zeros
)
from fwmatrix._runtime.core cimport FW_NEGATE

import numpy as np

cdef dict REFINEMENTS = {False: NEVER, None: IF_NEEDED, True: ALWAYS}


@cython.final
cdef class Screened:
    """The solution `x`, if one was asked for; each matrix's verdict; and the `worst` bound."""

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
    return s


cdef Screened solved(Matrix a, Matrix b, Refinement refinement):
    """For a square a, and columns that fit it."""
    cdef Shape shape = solution_shape(a, b)
    cdef Screened s = unscreened(shape.lengths[0])
    s.x = new_matrix(shape.ndim, shape.lengths[0], shape.lengths[1], shape.lengths[2], True)
    if rows(a) and sheets(s.x):
        a, b = plain(a), plain(b)
        systems.solve(a.f64, b.f64, refinement, s.x.f64, s.verdicts)
    return with_worst(s)


cdef Screened judged(Matrix a):
    cdef Screened s = unscreened(sheets(a))
    if count(a):
        a = plain(a)
        systems.judge(a.f64, s.verdicts)
    return with_worst(s)


cdef Matrix identity_for(Matrix a):
    return with_ones(Shape(2, [1, rows(a), rows(a)]), 0, True)


def judge(a):
    """The verdicts on a square Matrix or array."""
    cdef Matrix m = as_matrix(a)
    check_matrix(m, "judge", True)
    return judged(m)


def solve(a, b=None, refine=None):
    """Those and inverse(a) b, or the inverse itself. By default it is refined where that is cheap
    or needed. With `refine=True`, a bound says only whether the equations are met: 0, or infinity.
    """
    cdef Matrix m = as_matrix(a)
    check_matrix(m, "solve", True)
    sides = identity_for(m) if b is None else as_columns(m, as_matrix(b))
    return solved(m, sides, REFINEMENTS[refine])


def residual(a, x, b=None):
    """b - a x, in about twice the precision of the plain product."""
    cdef Matrix left = as_matrix(a), right = plain(as_matrix(x))
    if not left.is_f64 or cols(left) != rows(right) or sheets(left) != sheets(right):
        raise ValueError(f"cannot multiply {left.shape} of {left.dtype} and {right.shape}")
    cdef Shape shape = Shape(max(left.ndim, 2), [sheets(left), rows(left), cols(right)])
    cdef Matrix out = zeros(shape, True)
    if b is not None:
        assign(out, as_matrix(b))
    if count(out):
        right = mapped(FW_NEGATE, right, right)
        systems.residual(left.f64, right.f64, out.f64)
    return out
