"""Checking what goes into a method, and finishing what comes out."""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, isfinite

from fwmatrix._kernels cimport reduce, triangles
from fwmatrix._matrix.matrix cimport (
    MOST_EMPTY_ROWS, Shape, alias, any_tape, array_over, as_constant, as_matrix, cast, cols,
    contiguous, count, is_contiguous, mapped, names_f64, new_matrix, regrouped, result, rows,
    scalar, sheets, stack_shape, transposed, with_ndim, with_rows
)
from fwmatrix._runtime.core cimport FW_ADD, fw_table, table_for

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.verdicts import EPS32, EPS64, doubtful_from, place_in, subject

cnp.import_array()

cdef Matrix ZERO_32 = scalar(0, False), ZERO_64 = scalar(0, True)
cdef dict ANY_SHAPE = {"inv": "; A.pinv() takes any shape", "solve": "; A.lstsq(b) takes any shape"}


cpdef int check_matrix(Matrix m, str method, bint square=False) except -1:
    if m is None:
        raise TypeError(f"{method} is a method of Matrix, and needs one")
    if m.ndim < 2:
        raise LinAlgError(
            f"{method} needs a matrix, not a vector of shape {m.shape}; v.reshape(-1, 1) is a "
            "column"
        )
    if count(m) == 0 and max(sheets(m), rows(m), cols(m)) > MOST_EMPTY_ROWS:
        raise LinAlgError(f"shape {m.shape} is empty, but too long for {method} to go through")
    if square and rows(m) != cols(m):
        raise LinAlgError(
            f"{method} needs a square matrix, and shape {m.shape} is non-square"
            + ANY_SHAPE.get(method, "")
        )
    return 0


cdef bint is_finite(Matrix m) except -1:
    if is_contiguous(m):
        if isfinite(reduce.sum_of_squares(m.f64) if m.is_f64 else reduce.sum_of_squares(m.f32)):
            return True
    return m.isfinite().all()


@cython.nonecheck(True)
cpdef int check_finite(Matrix m, bint is_b=False) except -1:
    if not m.ndim or is_finite(m):
        return 0
    faults = ~m.isfinite()
    place, k = np.argwhere(faults)[0].tolist(), faults.argmax() // (rows(m) * cols(m))
    raise LinAlgError(
        f"{subject(m, k, is_b)} is non-finite: it has {array_over(m)[tuple(place)]} at "
        f"{place_in(m, k, is_b) + place[max(m.ndim - 2, 0):]}"
    )


cpdef int check_symmetric(Matrix m, str method) except -1:
    """Mirrored elements must agree to two thirds of the digits of their rows' largest, or to a few
    digits of their diagonal elements: a covariance is often a small difference of large matrices,
    and carries their rounding errors."""
    check_matrix(m, method, True)
    cdef Matrix a = plain(m)
    cdef double loose = 1e-4 if m.is_f64 else 4e-3
    cdef Py_ssize_t place = triangles.find_asymmetry(a.f64, loose, 1 / doubtful(m))
    if place < 0:
        return 0
    check_finite(m)
    k, i, j = np.unravel_index(place, (sheets(m), rows(m), cols(m)))
    values = array_over(m).reshape(-1, rows(m), cols(m))[k]
    raise LinAlgError(
        f"{method} needs a symmetric matrix, and {subject(m, k)} is asymmetric: [{i}, {j}] is "
        f"{values[i, j]!s} but [{j}, {i}] is {values[j, i]!s}; (A + A.T) / 2 is symmetric"
        + (", and A.eig() and A.eigvals() need no symmetry" if method == "eigh" else "")
    )


@cython.nonecheck(True)
cpdef double epsilon(Matrix m) except -1:
    return 2.0 ** -52 if m.is_f64 else 2.0 ** -23


cdef double DOUBTFUL_32 = doubtful_from(EPS32), DOUBTFUL_64 = doubtful_from(EPS64)


cdef double doubtful(Matrix m) noexcept:
    return DOUBTFUL_64 if m.is_f64 else DOUBTFUL_32


@cython.nonecheck(True)
cpdef Matrix as_columns(Matrix a, Matrix b):
    """The right sides for a, where a vector is one column."""
    cdef Matrix sides = transposed(b) if b.ndim == 1 else b
    if a.ndim < 2 or rows(sides) != rows(a):
        raise LinAlgError(
            f"a matrix of shape {a.shape} needs a b with {rows(a)} "
            f"{'elements' if b.ndim == 1 else 'rows'}, not shape {b.shape}"
        )
    if a.ndim == b.ndim == 3 and sheets(a) != sheets(b) and sheets(a) != 1 and sheets(b) != 1:
        raise LinAlgError(f"stacks of shapes {a.shape} and {b.shape} differ in length")
    return sides


cdef Shape solution_shape(Matrix a, Matrix columns) noexcept:
    cdef Py_ssize_t length = sheets(columns) if sheets(a) == 1 else sheets(a)
    return stack_shape(max(a.ndim, columns.ndim), length, cols(a), cols(columns))


@cython.nonecheck(True)
cpdef Matrix like_sides(Matrix x, Matrix b):
    """The solutions, as vectors if b is one."""
    if x.ndim < 2 or b.ndim > 1 or cols(x) != 1:
        return x
    return regrouped(x, stack_shape(x.ndim - 1, 1, sheets(x), rows(x)))


@cython.nonecheck(True)
cpdef Matrix plain(Matrix m):
    """In float64, with contiguous rows, and unknown to any tape. It may be m's own memory."""
    return with_rows(m, True) if not (m.ndim and any_tape) else with_rows(alias(m), True)


cdef Matrix per_matrix(Matrix m):
    """Room for one float64 for each matrix: a vector for a stack, and otherwise a number."""
    return new_matrix(m.ndim - 2, 1, 1, sheets(m), True)


cdef Matrix in_dtype(Matrix x, bint is_f64):
    """A finite float64 result, which float32 may not hold."""
    if not is_f64:
        x = cast(x, False)
        check_range(x)
    return x


cdef int check_range(Matrix x) except -1:
    if not is_finite(x):
        raise LinAlgError(f"the result overflows {x.dtype}")
    return 0


def as_array(Matrix m, str method, bint square=False):
    """A checked float64 array, for LAPACK. It may be m's own memory, and has no gradient."""
    check_matrix(m, method, square)
    m = cast(as_constant(m, method), True)
    check_finite(m)
    return array_over(m)


def as_plain(Matrix m, str method, bint square=False):
    """The same as a Matrix."""
    check_matrix(m, method, square)
    m = plain(as_constant(m, method))
    check_finite(m)
    return m


def as_sides(Matrix a, Matrix b not None):
    """The same for the right sides of a, as columns."""
    b = plain(as_constant(b, "lstsq"))
    check_finite(b, True)
    return as_columns(a, b)


def as_result(values, dtype):
    """A new Matrix of an array or a Matrix, in that dtype and with no -0; or a tuple of them."""
    cdef bint is_f64 = names_f64(dtype)
    if isinstance(values, tuple):
        return tuple.__new__(type(values), [finished(part, is_f64) for part in values])
    return finished(values, is_f64)


cdef Matrix finished(values, bint is_f64):
    cdef Matrix x = mapped(FW_ADD, cast(as_matrix(values), is_f64), ZERO_64 if is_f64 else ZERO_32)
    check_range(x)
    return x


cdef struct Complex:
    double real, imag


def has_close_pair(values, Matrix m not None, double share, bint conjugate=False):
    """Whether two eigenvalues of one of m's matrices, or two that are `conjugate`, lie within that
    share of m's largest element."""
    cdef cnp.ndarray array = cnp.PyArray_FROM_OTF(values, cnp.NPY_CDOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef const Complex* z = <const Complex*>cnp.PyArray_DATA(array)
    cdef Py_ssize_t i, j, n = cols(m), total = cnp.PyArray_SIZE(array)
    if count(m) == 0:
        return False
    m = contiguous(m, m.is_f64)
    cdef const fw_table* ops = table_for(m.grid.itemsize)
    cdef double reach = share * max(
        ops.largest(count(m), m.grid.data), -ops.smallest(count(m), m.grid.data)
    )
    for i in range(total):
        if conjugate and 0 < 2 * z[i].imag <= reach:
            return True
        for j in range(i if conjugate else i - i % n, i):
            if fabs(z[i].real - z[j].real) <= reach and fabs(z[i].imag - z[j].imag) <= reach:
                return True
    return False


def has_faint_line(Matrix a not None, double share, double most):
    """Whether a whole row or column of a plain matrix is below that share of its norm, and `most`.
    Rows count only if they are not in surplus."""
    if count(a) == 0:
        return False
    cdef double size = min(most, share * a.norm())
    return is_row_below(transposed(a), size) or (rows(a) <= cols(a) and is_row_below(a, size))


cdef bint is_row_below(Matrix m, double size) except -1:
    cdef double[:, :, :] a = m.f64
    cdef Py_ssize_t sheet, i, j
    for sheet in range(a.shape[0]):
        for i in range(a.shape[1]):
            for j in range(a.shape[2]):
                if fabs(a[sheet, i, j]) >= size:
                    break
            else:
                return True
    return False


def squeezed(Matrix values not None, tuple axes not None, dtype):
    """In that dtype, without those axes, whose length is 1: a number, if none is left."""
    values = cast(values, names_f64(dtype))
    if len(axes) == values.ndim and count(values) == 1:
        return result(with_ndim(values, 0))
    return values.reshape([n for axis, n in enumerate(values.shape) if axis not in axes])
