cimport cython
from cpython.object cimport PyObject

from fwmatrix._kernels.grid cimport Grid
from fwmatrix._kernels.reduce cimport Reduction
from fwmatrix._runtime.core cimport fw_map_op

cdef enum:
    MOST_EMPTY_ROWS = 1 << 23  # they take no memory, but work for each of them would


# As in a grid, the axes before the last `ndim` have length 1.
cdef struct Shape:
    int ndim
    Py_ssize_t[3] lengths


@cython.final
cdef class Matrix:
    cdef Grid grid  # always three axes: those before the last `ndim` have length 1
    cdef readonly int ndim  # 0 only for a scalar operand, which never reaches Python
    cdef bint is_f64
    cdef bint read_only
    cdef object owner  # keeps the memory alive; None where it is this Matrix's own
    cdef bint is_view  # of `owner`, which is then a Matrix that is not one
    cdef int exports  # the live buffers that can write its memory
    cdef Tag tag  # None until a tape meets it
    # The one for its dtype describes `grid`, and is what kernels are given.
    cdef float[:, :, :] f32
    cdef double[:, :, :] f64


@cython.final
cdef class Tag:
    cdef object parameter  # a weak reference, or None
    cdef PyObject* readers  # the first Saved that reads this memory


@cython.final
cdef class Saved:
    cdef Matrix value
    cdef Tag tag  # whose list of readers it is in, until it has a copy
    cdef PyObject* previous
    cdef PyObject* next


@cython.final
cdef class Edge:
    cdef Step step
    cdef Grid grid
    cdef int ndim
    cdef bint is_whole  # the root itself


ctypedef tuple (*Rule)(Step step, Matrix d)
ctypedef Matrix (*Remake)(Step step)


@cython.final
cdef class Step:
    cdef Rule rule
    cdef Remake remake  # its result, from what it saved, if that is cheaper than keeping it
    cdef Grid grid  # the root's, whose memory may be gone
    cdef int ndim
    cdef list inputs  # an Edge or None for each operand; None for a source
    cdef list saved
    cdef object settings  # whatever else the rule needs; for a source, its Parameter or None
    cdef object gradient  # None, a Matrix, or for a source a SparseGradient
    cdef list parts  # see `record_results`
    cdef str fault  # why no gradient may pass, if none may

    cdef bint wants(self, int operand) noexcept
    cdef int save(self, tuple values) except -1
    cdef Matrix value(self, int place)
    cdef bint can_remake(self, int operand) noexcept
    cdef Matrix remade(self, int operand)
    cdef Step producer(self, int operand, Rule rule)


cdef class SparseGradient:
    cdef Matrix dense(self)


cdef bint any_tape  # is open, on any thread: all that an operation tests if none is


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
cdef Matrix alias(Matrix m)
cdef Matrix stand_in_for(Py_ssize_t rows, Py_ssize_t cols, Matrix memory)
cdef Matrix scalar(double value, bint is_f64)
cdef object result(Matrix m)
cdef int check_few_if_empty(Matrix m) except -1
cdef bint names_f64(dtype) except -1
cdef Matrix view_of(Matrix m, const Grid* grid, int ndim)

# exchange.pxi
cdef Matrix as_matrix(data)
cdef object array_over(Matrix m, bint writable=*)

# creation.pxi
cdef Matrix zeros(Shape shape, bint is_f64)
cdef Matrix with_ones(Shape shape, Py_ssize_t offset, bint is_f64)

# layout.pxi
cdef bint is_contiguous(Matrix m) noexcept
cdef bint overlap(Matrix a, Matrix b) noexcept
cdef Matrix unrecorded_copy(Matrix m)
cdef Matrix copied(Matrix m, bint is_f64)
cdef Matrix cast(Matrix m, bint is_f64)
cdef Matrix contiguous(Matrix m, bint is_f64)
cdef Matrix with_rows(Matrix m, bint is_f64)
cdef Matrix regrouped(Matrix m, int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols)
cdef Matrix as_table(Matrix m)
cdef Matrix transposed(Matrix m)
cdef Matrix section(Matrix m, int axis, Py_ssize_t start, Py_ssize_t length)
cdef Py_ssize_t read_offset(offset) except? -1
cdef Matrix diagonal_of(Matrix m, Py_ssize_t offset)
cdef int grid_axis(Matrix m, axis) except -1
cdef int assign(Matrix target, Matrix source) except -1

# masks.pxi
cdef Matrix triangle(Matrix m, offset, bint lower)

# arithmetic.pxi
cdef Matrix mapped(fw_map_op op, Matrix a, Matrix b)
cdef Matrix product_of(Matrix a, Matrix b)
cdef int multiply_into(Matrix out, Matrix a, Matrix b, Matrix addend) except -1

# reductions.pxi
cdef Matrix reduced(Reduction kind, Matrix m, list axes, bint keep, double divisor=*)
cdef Matrix summed_rows(Matrix table, int ndim)

# The tape
cdef Step record(Rule rule, Matrix out, tuple operands)
cdef Step record_results(Rule rule, list results, tuple operands)
cdef int record_fault(Matrix out, tuple operands, str way) except -1
cdef tuple copy_rule(Step step, Matrix d)
cdef tuple relu_rule(Step step, Matrix d)
cdef int send(Edge edge, gradient) except -1
cdef Matrix as_constant(data)
cdef int preserve_saved(Matrix m) except -1
cdef Matrix owned_by(Matrix m, parameter)
