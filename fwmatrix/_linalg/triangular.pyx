"""Triangular factors and triangular systems, with their gradients."""

cimport cython

from fwmatrix._kernels cimport triangles
from fwmatrix._kernels.product cimport TURN_B
from fwmatrix._linalg.operands cimport (
    as_columns, check_finite, check_matrix, check_range, check_symmetric, epsilon, is_finite,
    like_sides, per_matrix, plain, solution_shape
)
from fwmatrix._matrix.matrix cimport (
    Matrix, Step, alias, any_tape, array_over, as_matrix, assign, cast, cols, count, diagonal_of,
    like, of_shape, product_of, record, rows, sheets, stack_shape, transposed, triangle,
    unrecorded_copy, with_rows, zeros
)

import collections

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg import careful, gradients
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import subject
from fwmatrix._matrix.matrix import differentiable

LUResult = collections.namedtuple("LUResult", ["P", "L", "U"], module=__name__)

cdef double SUSPECT_32 = 2.0 ** (-23.0 / 3), SUSPECT_64 = 2.0 ** (-52.0 / 3)


@differentiable(gradients.lu)
@cython.binding(True)
def lu(Matrix self):
    """(P, L, U), where P permutes rows, L is lower triangular with ones on its diagonal, U is upper
    triangular, and P * L * U is A. Any shape and rank will do.

    >>> from fwmatrix import Matrix
    >>> [part.tolist() for part in Matrix([[1, 2], [4, 4]]).lu()]
    [[[0.0, 1.0], [1.0, 0.0]], [[1.0, 0.0], [0.25, 1.0]], [[4.0, 4.0], [0.0, 1.0]]]
    """
    check_matrix(self, "lu")
    if self.ndim > 3:
        return as_one_stack(lu, self)
    check_finite(self)
    cdef Py_ssize_t m = rows(self), n = cols(self), k = min(m, n)
    cdef Matrix a = with_rows(self, self.is_f64)
    cdef Matrix p = zeros(stack_shape(a.ndim, sheets(a), m, m), a.is_f64)
    cdef Matrix lower = zeros(stack_shape(a.ndim, sheets(a), m, k), a.is_f64)
    cdef Matrix upper = zeros(stack_shape(a.ndim, sheets(a), k, n), a.is_f64)
    if count(a) == 0:
        assign(diagonal_of(p, 0), as_matrix([1]))
    elif a.is_f64:
        triangles.lu(a.f64, p.f64, lower.f64, upper.f64)
    else:
        triangles.lu(a.f32, p.f32, lower.f32, upper.f32)
    check_range(upper)
    return LUResult(p, lower, upper)


@cython.binding(True)
def cholesky(Matrix self, *, bint upper=False):
    """The lower triangular L for which L * L.T is A; or L.T, if `upper`.

    >>> from fwmatrix import Matrix
    >>> Matrix([[4, 2], [2, 10]]).cholesky().tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    check_matrix(self, "cholesky", True)
    if self.ndim > 3:
        return as_one_stack(cholesky, self, upper=upper)
    cdef Matrix a = plain(self), lower = like(self), pivots = per_matrix(self)
    cdef double* least = <double*>pivots.grid.data
    cdef Py_ssize_t i
    check_symmetric(self, "cholesky")
    if count(a) and lower.is_f64:
        triangles.cholesky(a.f64, lower.f64, least)
    elif count(a):
        triangles.cholesky(a.f64, lower.f32, least)
    for i in range(sheets(a) if count(a) else 0):
        if not least[i] >= (SUSPECT_64 if self.is_f64 else SUSPECT_32):
            check_definite(self, array_over(a).reshape(-1, rows(a), rows(a)), array_over(pivots))
            break
    cdef Step step = record(cholesky_rule, lower, (self,)) if any_tape else None
    if step is not None:
        step.save((lower,))
    return transposed(lower).copy() if upper else lower


cdef int check_definite(Matrix m, stack, least) except -1:
    """Rounding can leave a singular matrix a small positive pivot in place of its zero."""
    check_finite(m)
    least = least.reshape(-1)
    if not (least > 0).all():
        raise LinAlgError(f"{subject(m, (least > 0).argmin())} is not positive definite")
    for i in np.flatnonzero(least < (SUSPECT_64 if m.is_f64 else SUSPECT_32)):
        if not careful.is_regular(stack[i], epsilon(m)):
            raise LinAlgError(
                f"{subject(m, i)} is not positive definite: it is singular to {m.dtype} precision"
            )
    return 0


cdef tuple cholesky_rule(Step step, Matrix d):
    """The symmetric part of L' \\ P / L, where P is the lower triangle of L' d, with half its
    diagonal."""
    cdef Matrix turned = transposed(cast(step.value(0), True))
    cdef Matrix full = product_of(turned, triangle(d, 0, True))
    cdef Matrix half = substituted(turned, full.tril() + full.tril(-1), False, False)
    cdef Matrix gradient = substituted(turned, transposed(half), False, False)
    return ((gradient + transposed(gradient)) / 4,)


@cython.binding(True)
def solve_triangular(Matrix self, b, *, bint lower=False, bint unit_diagonal=False):
    """`solve` for an upper or a `lower` triangular matrix. As in SciPy, the other triangle is not
    read; nor is the diagonal, if it is taken to be ones.

    >>> from fwmatrix import Matrix
    >>> Matrix([[2, 0], [1, 3]]).solve_triangular([4, 5], lower=True).tolist()
    [2.0, 1.0]
    """
    check_matrix(self, "solve_triangular", True)
    cdef Matrix given = as_matrix(b), sides = as_columns(self, given)
    if self.ndim > 3 or given.ndim > 3:
        return as_one_stack(solve_triangular, self, given, lower=lower, unit_diagonal=unit_diagonal)
    cdef Matrix x = substituted(self, sides, lower, unit_diagonal)
    cdef Matrix diagonal = unrecorded_copy(diagonal_of(self, 0))
    if not (is_finite(x) and (unit_diagonal or is_finite(diagonal))):
        check_finite(triangle(alias(self), unit_diagonal * (-1 if lower else 1), lower))
        check_finite(given, True)
        if not unit_diagonal and (zero := np.argwhere(diagonal.equal(0))).size:
            raise LinAlgError(
                f"{subject(self, zero[0, 0])} is singular: element {zero[0].tolist().pop()} of its "
                "diagonal is 0"
            )
        check_range(x)
    return like_sides(x, given)


cdef tuple substitution_rule(Step step, Matrix d):
    """As for `solve`, over the elements that were read."""
    lower, is_unit = step.settings
    cdef Matrix d_b = substituted(transposed(step.value(0)), d, not lower, is_unit), d_t = None
    if step.wants(0):
        d_t = product_of(-d_b, step.value(1), 2, TURN_B)
        d_t = triangle(d_t, is_unit * (-1 if lower else 1), lower)
    return d_t, d_b


cdef Matrix substituted(Matrix t, Matrix sides, bint lower, bint is_unit):
    """inverse(t) sides"""
    cdef Matrix x = of_shape(solution_shape(t, sides), t.is_f64 or sides.is_f64)
    assign(x, alias(sides))
    cdef Matrix given = cast(alias(t), x.is_f64)
    if is_unit:  # the kernel's unit triangle is negated
        given, x = -given, -x
    if count(x) and x.is_f64:
        triangles.solve(given.f64, lower, is_unit, x.f64)
    elif count(x):
        triangles.solve(given.f32, lower, is_unit, x.f32)
    cdef Step step = record(substitution_rule, x, (t, sides)) if any_tape else None
    if step is not None:
        step.settings = lower, is_unit
        step.save((t, x if step.wants(0) else None))
    return x
