cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from fwmatrix._kernels.grid cimport Grid
from fwmatrix._kernels.reduce cimport Reduction
from fwmatrix._runtime.core cimport fw_map_op

cdef enum:
    AXES = 6
    SHEETS = 3  # the places of the last three axes
    ROWS = 4
    COLUMNS = 5
    MOST_EMPTY_ROWS = 1 << 23  # they take no memory, but work for each of them would


# The axes before the last `ndim` have length 1. An `axis` in compiled code is one of all six.
cdef struct Shape:
    int ndim
    Py_ssize_t[AXES] lengths


# Where a Matrix's elements are. Strides are in bytes.
cdef struct Layout:
    char* data
    Py_ssize_t itemsize, ndim
    Py_ssize_t[AXES] shape
    Py_ssize_t[AXES] strides


@cython.final
cdef class Matrix:
    cdef Layout layout
    cdef readonly int ndim  # 0 only for a scalar operand, which never reaches Python
    cdef bint is_f64
    cdef bint read_only
    cdef object owner  # keeps the memory alive; None where it is this Matrix's own
    cdef bint is_view  # of `owner`, which is then a Matrix that is not one
    cdef int exports  # the live buffers that can write its memory
    cdef Tag tag  # None until a tape meets it
    # Kernels see three axes, the first of which is all the leading ones. That shows the elements
    # only if it `is_stack`, with its matrices evenly spaced, as `with_rows` makes sure.
    cdef bint is_stack
    cdef Grid grid
    cdef float[:, :, :] f32  # the one for its dtype describes `grid`
    cdef double[:, :, :] f64


@cython.final
cdef class Tag:
    cdef Step state  # the root's latest, on the graph that met it last
    cdef object parameter  # a weak reference, or None
    cdef PyObject* readers  # the first Saved that reads this memory


@cython.final
cdef class Saved:
    cdef Matrix value
    cdef Tag tag  # whose list of readers it is in, until it has a copy
    cdef PyObject* previous
    cdef PyObject* next


@cython.final
cdef class Graph:
    cdef uint64_t taken, recording, watching_parameters  # a bit for each tape
    cdef bint is_in_custom_rule  # and recording it


ctypedef tuple (*Rule)(Step step, Matrix d)
ctypedef Matrix (*Remake)(Step step)


@cython.final
cdef class Step:
    cdef Rule rule
    cdef Remake remake  # its result, from what it saved, if that is cheaper than keeping it
    cdef Layout layout  # of its result, whose memory may be gone
    cdef Step root  # if this is no operation, but the part of one that an operand viewed
    cdef Graph graph
    cdef Step other  # the same root's state on another graph
    cdef uint64_t followers  # the tapes whose sources it depends on
    cdef uint64_t asking  # those, or in a walk the one that walks
    # A Step or None for each operand, and a Saved or None for each value. The first two of each
    # stand apart, since tuples would be a third of a small operation's cost.
    cdef Py_ssize_t operands
    cdef Step first_input, second_input
    cdef Saved first_saved, second_saved
    cdef list more_inputs, more_saved
    cdef object settings  # whatever else the rule needs
    cdef object gradient  # None, a Matrix, or for a source a SparseGradient
    cdef list parts  # see `record_results`
    cdef str fault  # why no gradient may pass, if none may
    cdef str fused  # its name, if its rule cannot be recorded, and so has no derivative
    cdef bint is_source, is_public  # see `note_use`

    cdef Step input(self, Py_ssize_t operand)
    cdef bint wants(self, int operand) noexcept
    cdef bint is_shared(self) noexcept
    cdef bint is_nested(self, Matrix d) except -1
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


cdef inline bint same_lengths(const Layout* a, const Layout* b, int axes) noexcept:
    """Along the first so many axes."""
    cdef int axis
    for axis in range(axes):
        if a.shape[axis] != b.shape[axis]:
            return False
    return True


cdef inline bint same_shape(Matrix a, Matrix b) noexcept:
    return a.ndim == b.ndim and same_lengths(&a.layout, &b.layout, AXES)


cdef inline Shape shape_at(const Layout* layout) noexcept:
    cdef Shape shape
    cdef int axis
    shape.ndim = layout.ndim
    for axis in range(AXES):
        shape.lengths[axis] = layout.shape[axis]
    return shape


cdef inline Shape shape_of(Matrix m) noexcept:
    return shape_at(&m.layout)


cdef inline Shape input_shape(Step step, Py_ssize_t operand) noexcept:
    cdef Step source = step.input(operand)
    return shape_at(&source.layout)


cdef inline Shape stack_shape(
    int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols
) noexcept:
    """For up to three axes."""
    return Shape(ndim, [1, 1, 1, sheets, rows, cols])


# storage.pxi
cdef Matrix of_shape(Shape shape, bint is_f64)
cdef Matrix new_matrix(int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64)
cdef Matrix like(Matrix m)
cdef Matrix with_width(Matrix m, Py_ssize_t width, bint is_f64)
cdef Matrix alias(Matrix m)
cdef Matrix stand_in_for(Py_ssize_t rows, Py_ssize_t cols, Matrix memory)
cdef Matrix scalar(double value, bint is_f64)
cdef object result(Matrix m)
cdef int check_few_if_empty(Matrix m) except -1
cdef bint names_f64(dtype) except -1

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
cdef int assign(Matrix target, Matrix source) except -1

# views.pxi
cdef Matrix regrouped(Matrix m, Shape shape)
cdef Matrix with_ndim(Matrix m, int ndim)
cdef Matrix as_table(Matrix m)
cdef Matrix transposed(Matrix m)
cdef Matrix section(Matrix m, int axis, Py_ssize_t start, Py_ssize_t length)
cdef Py_ssize_t read_offset(offset) except? -1
cdef Matrix diagonal_of(Matrix m, Py_ssize_t offset)
cdef int read_axis(Matrix m, axis) except -1

# masks.pxi
cdef Matrix triangle(Matrix m, offset, bint lower)

# arithmetic.pxi
cdef Matrix mapped(fw_map_op op, Matrix a, Matrix b)
cdef Matrix product_of(Matrix a, Matrix b, int ndim=*, int turns=*)
cdef int multiply_into(Matrix out, Matrix a, Matrix b, Matrix addend, int turns=*) except -1

# reductions.pxi
cdef Matrix reduced(Reduction kind, Matrix m, list axes, bint keep, double divisor=*)
cdef Matrix summed_rows(Matrix table, int ndim)

# The tape
cdef Step record(Rule rule, Matrix out, tuple operands)
cdef Step record_results(Rule rule, list results, tuple operands)
cdef int record_fault(Matrix out, tuple operands, str way) except -1
cdef bint are_tapes_nested() except -1
cdef tuple copy_rule(Step step, Matrix d)
cdef tuple relu_rule(Step step, Matrix d)
cdef int send(Step operand, gradient) except -1
cdef Matrix as_constant(data, str operation)
cdef int preserve_saved(Matrix m) except -1
cdef Matrix owned_by(Matrix m, parameter)
