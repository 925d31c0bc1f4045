cimport cython

from fwmatrix._kernels.grid cimport Grid
from fwmatrix._runtime.core cimport fw_map_op


@cython.final
cdef class Matrix:
    cdef Grid grid  # always three axes: those before the last `ndim` have length 1
    cdef readonly int ndim  # 0 only for a scalar operand, which never reaches Python
    cdef bint is_f64
    cdef bint read_only
    cdef object owner  # keeps the memory alive; None where it is this Matrix's own
    # The one for its dtype describes `grid`, and is what kernels are given.
    cdef float[:, :, :] f32
    cdef double[:, :, :] f64


cdef inline Py_ssize_t sheets(Matrix m) noexcept:
    return m.grid.shape[0]


cdef inline Py_ssize_t rows(Matrix m) noexcept:
    return m.grid.shape[1]


cdef inline Py_ssize_t cols(Matrix m) noexcept:
    return m.grid.shape[2]


cdef inline Py_ssize_t count(Matrix m) noexcept:
    return sheets(m) * rows(m) * cols(m)


cdef inline bint same_shape(Matrix a, Matrix b) noexcept:
    return a.ndim == b.ndim and sheets(a) == sheets(b) and rows(a) == rows(b) and cols(a) == cols(b)


# storage.pxi
cdef Matrix new_matrix(int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64)
cdef Matrix like(Matrix m)
cdef bint names_f64(dtype) except -1
cdef Matrix as_matrix(data)

# layout.pxi
cdef bint is_contiguous(Matrix m) noexcept
cdef bint overlap(Matrix a, Matrix b) noexcept
cdef Matrix copied(Matrix m, bint is_f64)
cdef Matrix cast(Matrix m, bint is_f64)
cdef Matrix contiguous(Matrix m, bint is_f64)
cdef Matrix with_rows(Matrix m, bint is_f64)
cdef Matrix as_table(Matrix m)
cdef Matrix transposed(Matrix m)
cdef Matrix section(Matrix m, int axis, Py_ssize_t start, Py_ssize_t length)
cdef int assign(Matrix target, Matrix source) except -1

# arithmetic.pxi
cdef Matrix mapped(fw_map_op op, Matrix a, Matrix b)
cdef int multiply_into(Matrix out, Matrix a, Matrix b, Matrix addend) except -1

# reductions.pxi
cdef Matrix summed_rows(Matrix table, int ndim)
