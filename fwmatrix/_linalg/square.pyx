"""Inverses, solutions, determinants and traces, with their gradients.

A matrix that its own LU answers for never leaves compiled code. Any other is checked and then goes
to `careful.py`, so that is also where NaN and infinity are found.
"""

cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, M_LN2, fabs, ldexp, log, sqrt

from fwmatrix._kernels.grid cimport write
from fwmatrix._kernels.product cimport TURN_B
from fwmatrix._kernels.reduce cimport SUM
from fwmatrix._kernels.systems cimport IF_NEEDED
from fwmatrix._linalg.operands cimport (
    as_columns, check_finite, check_matrix, check_range, doubtful, epsilon, in_dtype, is_finite,
    like_sides, per_matrix, plain
)
from fwmatrix._linalg.screening cimport Screened, identity_for, judged, solved
from fwmatrix._matrix.matrix cimport (
    COLUMNS, Matrix, Step, any_tape, array_over, as_matrix, cast, contiguous, diagonal_of, mapped,
    product_of, read_offset, record, reduced, regrouped, result, rows, sheets,
    stack_shape, transposed
)
from fwmatrix._runtime.core cimport FW_MULTIPLY, FW_NEGATE, fw_verdict

import collections
import math

from numpy.linalg import LinAlgError

from fwmatrix._linalg import careful
from fwmatrix._linalg.cofactors import cofactors_of
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import check_regular, singular_from, subject, warn_if_doubtful

SlogdetResult = collections.namedtuple("SlogdetResult", ["sign", "logabsdet"], module=__name__)


@cython.binding(True)
def inv(Matrix self):
    """The inverse. A singular matrix raises LinAlgError; one that is only badly scaled does not.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2], [3, 4]]).inv().tolist()
    [[-2.0, 1.0], [1.5, -0.5]]
    """
    check_matrix(self, "inv", True)
    if self.ndim > 3:
        return as_one_stack(inv, self)
    cdef Matrix x = solution(
        self, identity_for(self), None, "it has no inverse; A.pinv() is the pseudo-inverse"
    )
    cdef Step step = record(inv_rule, x, (self,)) if any_tape else None
    if step is not None:
        step.save((x,))
    return x


cdef tuple inv_rule(Step step, Matrix d):
    cdef Matrix turned = transposed(step.value(0))
    return (-product_of(product_of(turned, d), turned),)


@cython.binding(True)
def solve(Matrix self, b):
    """The x for which A * x == b, where b is a vector or has a right side in each column.

    >>> from fwmatrix import Matrix
    >>> Matrix([[2, 1], [1, 3]]).solve([4, 7]).tolist()
    [1.0, 2.0]
    """
    check_matrix(self, "solve", True)
    cdef Matrix given = as_matrix(b), sides = as_columns(self, given)
    if self.ndim > 3 or given.ndim > 3:
        return as_one_stack(solve, self, given)
    cdef Matrix x = solution(
        self, sides, given, "there is no solution or there are many; A.lstsq(b) finds the best fit"
    )
    return like_sides(as_solution(x, self, sides), given)


cdef Matrix as_solution(Matrix x, Matrix a, Matrix sides):
    """Records x as inverse(a) sides."""
    cdef Step step = record(solve_rule, x, (a, sides)) if any_tape else None
    if step is not None:
        step.save((a, x if step.wants(0) else None))
    return x


cdef tuple solve_rule(Step step, Matrix d):
    """d_b = a' \\ d, and d_a = -d_b x'."""
    cdef Matrix d_b = known_solution(transposed(step.value(0)), d), d_a = None
    if step.wants(0):
        d_a = product_of(mapped(FW_NEGATE, d_b, d_b), step.value(1), 2, TURN_B)
    return d_a, d_b


cdef Matrix solution(Matrix a, Matrix sides, Matrix given, str consequence):
    """`given` is the user's b, or None."""
    cdef Screened s = solved(a, sides, IF_NEEDED, epsilon(a))
    cdef bint is_f64 = a.is_f64 or (given is not None and given.is_f64)
    if s.worst < doubtful(a):
        return in_dtype(s.x, is_f64)
    check_finite(a)
    if given is not None:
        check_finite(given, True)
    check_regular(a, mended(s, a, sides, epsilon(a)), consequence)
    cdef Matrix x = cast(s.x, is_f64)
    check_range(x)
    return x


cdef Matrix known_solution(Matrix a, Matrix sides):
    """For a rule, whose matrix was judged on the way forward. NaN in `sides` is passed on."""
    cdef Screened s = solved(a, sides, IF_NEEDED, DBL_EPSILON)
    if s.worst == INFINITY and is_finite(sides):
        mended(s, a, sides, DBL_EPSILON)
    return as_solution(s.x, a, sides)


cdef object mended(Screened s, Matrix a, Matrix sides, double eps):
    """Solves each system that was left open again, and returns the condition numbers."""
    return careful.mend(
        array_over(plain(a)), array_over(plain(sides)), array_over(s.x, True), s.columns()[0], eps
    )


@cython.binding(True)
def trace(Matrix self, offset=0):
    """The sum of the diagonal, or of the one `offset` places above it; a vector for a stack."""
    check_matrix(self, "trace")
    cdef Matrix diagonal = contiguous(diagonal_of(self, read_offset(offset)), True)
    return result(cast(reduced(SUM, diagonal, [COLUMNS], False), self.is_f64))


@cython.binding(True)
def det(Matrix self):
    """The determinant: a float, or a vector for a stack.

    Whole numbers give a whole number. A matrix that `inv` refuses gives 0.0. A determinant
    that the dtype cannot hold raises LinAlgError: use `slogdet`.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2], [3, 4]]).det(), Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).det()
    (-2.0, 0.0)
    """
    check_matrix(self, "det", True)
    if self.ndim > 3:
        return as_one_stack(det, self)
    cdef Screened s = determinants(self)
    cdef Matrix values = per_matrix(self)
    cdef double* each = <double*>values.grid.data
    cdef Py_ssize_t i
    cdef double held
    for i in range(sheets(self)):
        each[i] = ldexp(s.verdicts[i].fraction, <int>min(max(s.verdicts[i].power, -9999), 9999))
        held = each[i] if self.is_f64 else <float>each[i]
        if held == 0:
            each[i] = 0  # and not -0
        if fabs(held) == INFINITY or (held == 0 and s.verdicts[i].fraction != 0):
            size = log_of(&s.verdicts[i]) / math.log(10)
            raise LinAlgError(
                f"the determinant of {subject(self, i)}, about 1e{size:.0f} in size, "
                f"{'overflows' if size > 0 else 'underflows'} {self.dtype}; A.slogdet() gives its "
                "logarithm"
            )
    values = cast(values, self.is_f64)
    cdef Step step = record(det_rule, values, (self,)) if any_tape else None
    if step is not None:
        step.save((self, values))
    return result(values)


cdef tuple det_rule(Step step, Matrix d):
    """d times the cofactors, which for a regular matrix are det(a) inverse(a)'. The derivative of
    that is a difference which cancels as the condition number grows, so it is given up sooner."""
    cdef Matrix a = step.value(0), values = step.value(1)
    cdef Screened s = solved(a, identity_for(a), IF_NEEDED, 0)
    cdef Matrix cofactors = scaled_each(transposed(as_solution(s.x, a, identity_for(a))), values)
    cdef double limit = sqrt(doubtful(a)) if step.is_shared() else doubtful(s.x)
    if s.worst >= limit or not is_finite(cofactors) or not array_over(values).all():
        cofactors = cofactors_of(a)
    return (scaled_each(cofactors, d),)


@cython.binding(True)
def slogdet(Matrix self):
    """(sign, logabsdet): the determinant's sign, and the logarithm of its size.

    They cannot overflow. Where `det` gives 0.0, they are 0.0 and -inf.

    >>> from fwmatrix import Matrix
    >>> Matrix([[0, 1], [1, 0]]).slogdet()
    SlogdetResult(sign=-1.0, logabsdet=0.0)
    """
    check_matrix(self, "slogdet", True)
    if self.ndim > 3:
        return as_one_stack(slogdet, self)
    cdef Screened s = determinants(self)
    cdef Matrix signs = per_matrix(self), logs = per_matrix(self)
    cdef Py_ssize_t i
    for i in range(sheets(self)):
        fraction = s.verdicts[i].fraction
        write(signs.grid.data + 8 * i, 8, (fraction > 0) - (fraction < 0))
        write(logs.grid.data + 8 * i, 8, log_of(&s.verdicts[i]))
    signs, logs = cast(signs, self.is_f64), cast(logs, self.is_f64)
    cdef Step step = record(slogdet_rule, logs, (self,)) if any_tape else None
    if step is not None:
        step.save((self,))
    return tuple.__new__(SlogdetResult, (result(signs), result(logs)))


cdef tuple slogdet_rule(Step step, Matrix d):
    """d inverse(a)'"""
    cdef Matrix a = step.value(0), identity = identity_for(a)
    cdef Screened s = solved(a, identity, IF_NEEDED, DBL_EPSILON)
    if s.worst >= doubtful(s.x):
        conditions = mended(s, a, identity, DBL_EPSILON)
        check_regular(s.x, conditions, "the logarithm of its determinant has no gradient")
    return (scaled_each(transposed(as_solution(s.x, a, identity)), d),)


cdef inline Matrix scaled_each(Matrix stack, Matrix factors):
    factors = regrouped(factors, stack_shape(stack.ndim, sheets(stack), 1, 1))
    return mapped(FW_MULTIPLY, stack, factors)


cdef inline double log_of(const fw_verdict* verdict) noexcept:
    """With the fraction brought near 1, so that the logarithm of a size near 1 keeps its digits."""
    cdef int shift = fabs(verdict.fraction) < 0.7
    return log(fabs(verdict.fraction) * (1 + shift)) + (verdict.power - shift) * M_LN2


cdef Screened determinants(Matrix a):
    cdef Screened s = judged(a, epsilon(a))
    if s.worst < doubtful(a):
        return s
    check_finite(a)
    stack = array_over(plain(a)).reshape(-1, rows(a), rows(a))
    cdef fw_verdict* v
    for i in range(sheets(a)):
        v = &s.verdicts[i]
        if v.bound == INFINITY:
            v.bound, v.fraction, v.power = careful.determinant(stack[i])
        if v.bound >= singular_from(epsilon(a)):
            v.bound, v.fraction, v.power = 1, 0, 0  # and there is nothing to warn of
    warn_if_doubtful(a, s.columns()[0])
    return s
