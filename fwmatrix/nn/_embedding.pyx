"""Embedding and pooling. Both multiply by a sparse matrix, and their gradients by its transpose."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset

from fwmatrix._kernels.gather cimport Selection, gather
from fwmatrix._kernels.grid cimport read, write
from fwmatrix._matrix.indices cimport check_index, new_indices, read_indices, read_starts
from fwmatrix._matrix.matrix cimport (
    COLUMNS, Shape, Step, any_tape, as_constant, as_matrix, as_table, cols, contiguous, input_shape,
    new_matrix, of_shape, record, rows, sheets, with_rows
)
from fwmatrix.nn._packed cimport PackedWeight, as_weights
from fwmatrix.nn.checks cimport wrong_gradient
from fwmatrix.nn.sequences cimport sequence_starts


@cython.final
@cython.internal
cdef class Sparse:
    """Owns what a Selection points to; None stands for its NULL."""

    cdef Indices starts, ids
    cdef Matrix weights
    cdef Py_ssize_t height, entries

    cdef Matrix times(self, Matrix source, Matrix out):
        """out = self source; source and out have the weights' dtype, and out is contiguous."""
        cdef Selection selection = Selection(NULL, NULL, NULL)
        if self.starts is not None:
            selection.starts = self.starts.data
        if self.ids is not None:
            selection.ids = self.ids.data
        if self.weights is not None:
            selection.weights = self.weights.grid.data
        source = as_table(with_rows(source, out.is_f64))
        if out.is_f64:
            gather(selection, source.f64, out.f64)
        else:
            gather(selection, source.f32, out.f32)
        return out

    cdef Sparse transposed(self, Py_ssize_t width):
        """By a counting sort, which keeps each column's entries in the order of their rows."""
        cdef Sparse other = sparse(new_indices(width + 2), new_indices(self.entries), width)
        cdef Py_ssize_t* starts = other.starts.data
        cdef Py_ssize_t row, entry = 0, place, size = 0
        if self.weights is not None:
            other.weights = new_matrix(1, 1, 1, self.entries, self.weights.is_f64)
            size = self.weights.grid.itemsize
        memset(starts, 0, (width + 2) * sizeof(Py_ssize_t))
        for place in range(self.entries):
            starts[self.column(place) + 2] += 1
        for place in range(width):
            starts[place + 2] += starts[place + 1]
        # starts[column + 1] is now where a column begins; filling it moves that to its end.
        for row in range(self.height):
            while entry < (self.starts.data[row + 1] if self.starts is not None else row + 1):
                place = starts[self.column(entry) + 1]
                starts[self.column(entry) + 1] += 1
                other.ids.data[place] = row
                if size:
                    write(
                        other.weights.grid.data + place * size, size,
                        read(self.weights.grid.data + entry * size, size),
                    )
                entry += 1
        return other

    cdef inline Py_ssize_t column(self, Py_ssize_t entry) noexcept:
        return self.ids.data[entry] if self.ids is not None else entry

    cdef Indices drop_empty_rows(self):
        """Returns the numbers that the remaining rows had."""
        cdef Indices kept = new_indices(min(self.height, self.entries))
        cdef Py_ssize_t* starts = self.starts.data
        cdef Py_ssize_t row, height = 0
        for row in range(self.height):
            if starts[row + 1] > starts[height]:
                kept.data[height] = row
                height += 1
                starts[height] = starts[row + 1]
        self.height = kept.count = height
        return kept


cdef Sparse sparse(Indices starts, Indices ids, Py_ssize_t height):
    cdef Sparse matrix = Sparse.__new__(Sparse)
    matrix.starts, matrix.ids, matrix.height = starts, ids, height
    matrix.entries = ids.count if ids is not None else starts.data[height]
    return matrix


cdef Sparse bags(Indices starts, Indices ids, combiner, bint is_f64):
    cdef Sparse matrix = sparse(starts, ids, starts.count - 1)
    cdef Py_ssize_t bag, entry, size = 8 if is_f64 else 4
    cdef double weight
    if combiner == "sum":
        return matrix
    cdef bint root = combiner == "sqrtn"
    matrix.weights = new_matrix(1, 1, 1, matrix.entries, is_f64)
    for bag in range(matrix.height):
        weight = 1.0 / max(starts.data[bag + 1] - starts.data[bag], 1)
        weight = sqrt(weight) if root else weight
        for entry in range(starts.data[bag], starts.data[bag + 1]):
            write(matrix.weights.grid.data + entry * size, size, weight)
    return matrix


cdef Sparse lookup(tuple shape, ids, lengths, combiner, bint is_f64):
    cdef Indices chosen = read_indices(ids, "id")
    cdef Py_ssize_t i
    if combiner not in ("mean", "sum", "sqrtn"):
        raise ValueError(f'combiner must be "mean", "sum" or "sqrtn", not {combiner!r:.60}')
    if len(shape) != 2:
        raise ValueError(f"an embedding table has shape (vocab_size, d), not {shape}")
    cdef Py_ssize_t vocab_size = shape[0]
    for i in range(chosen.count):
        check_index("id", chosen.data[i], vocab_size)
    if lengths is None:
        return sparse(None, chosen, chosen.count)
    if chosen.shape is not None:
        raise ValueError(f"lengths go with a flat list of ids, not with shape {chosen.shape}")
    return bags(read_starts(lengths, chosen.count, "lengths", "ids"), chosen, combiner, is_f64)


@cython.final
cdef class RowGradient(SparseGradient):
    """RowGradient(ids, values, total)\n--\n
    An embedding table's gradient, holding only the rows that were used.

    It comes from an embedding with `sparse=True`. The optimiser updates take it in place of a
    Matrix, and then leave the other rows, and their moments, alone.
    """

    def __cinit__(self, ids, values, Py_ssize_t total):
        self.ids = ids if type(ids) is Indices else read_indices(ids, "id")
        cdef Matrix given = as_constant(values, "RowGradient")
        self.values, self.total = contiguous(given, given.is_f64), total
        cdef Py_ssize_t i
        if self.values.ndim != 2 or rows(self.values) != self.ids.count or total < 0:
            raise ValueError(
                f"{self.ids.count} of {total} rows cannot have shape {self.values.shape}"
            )
        for i in range(self.ids.count):
            check_index("id", self.ids.data[i], total)
            if i and self.ids.data[i] <= self.ids.data[i - 1]:
                raise ValueError("the ids of a RowGradient must ascend")

    @property
    def shape(self):
        """The table's."""
        return self.total, cols(self.values)

    def rows(self):
        """The ids of the rows that were used, ascending, and a Matrix of their gradients."""
        return self.ids.to_list(), self.values

    def to_dense(self):
        """As a Matrix, with zeros in the other rows."""
        return self.dense()

    cdef Matrix dense(self):
        cdef Matrix out = new_matrix(2, 1, self.total, cols(self.values), self.values.is_f64)
        return sparse(None, self.ids, self.ids.count).transposed(self.total).times(self.values, out)

    def __reduce__(self):
        return RowGradient, (*self.rows(), self.total)


def embedding(table, ids, *, lengths=None, combiner="mean", bint sparse=False):
    """The rows of `table` at `ids`: (tokens, d), or (batch, seq, d) for ids on two axes.

    With `lengths`, the ids form consecutive bags, and each bag gives one row: its rows' "mean",
    their "sum", or their sum over the square root of their number ("sqrtn"). With `sparse`, a tape
    gives a Parameter's gradient as a RowGradient.
    """
    cdef PackedWeight packed = table if type(table) is PackedWeight else None
    cdef bint direct = packed is not None and packed.transposed and lengths is None
    cdef Matrix source = packed.memory if direct else as_weights(table)
    table_shape = packed.shape if direct else source.shape
    cdef Sparse chosen = lookup(table_shape, ids, lengths, combiner, source.is_f64)
    cdef Matrix out
    if chosen.ids.shape is None:
        out = new_matrix(2, 1, chosen.height, table_shape[1], source.is_f64)
    else:
        out = Matrix.empty(*chosen.ids.shape, table_shape[1], dtype=source.dtype)
    out = packed.columns(chosen.ids, out) if direct else chosen.times(source, out)
    if any_tape:
        record_gather(out, packed.stand_in if direct else source, chosen, sparse)
    return out


cdef int record_gather(Matrix out, Matrix source, Sparse chosen, bint by_rows) except -1:
    cdef Step step = record(gather_rule, out, (source,))
    if step is not None:
        step.settings = chosen, by_rows
    return 0


cdef tuple gather_rule(Step step, Matrix d):
    cdef Shape shape = input_shape(step, 0)
    cdef Py_ssize_t axis, height = 1
    for axis in range(COLUMNS):
        height *= shape.lengths[axis]
    chosen, by_rows = step.settings
    cdef Sparse users = (<Sparse>chosen).transposed(height)
    if by_rows and not step.is_nested(d):
        used = users.drop_empty_rows()
        values = users.times(d, new_matrix(2, 1, users.height, cols(d), d.is_f64))
        return (RowGradient(used, values, height),)
    cdef Matrix d_source = users.times(d, of_shape(shape, d.is_f64))
    if any_tape:
        record_gather(d_source, d, users, False)
    return (d_source,)


def mean_pool(x, *, lengths=None):
    """The mean over each sequence, as (sequences, d); zeros for an empty one.

    x is (seq, d), (batch, seq, d), or flat (tokens, d) with `lengths`.
    """
    cdef Matrix inputs = as_matrix(x)
    cdef Indices starts = sequence_starts(inputs, lengths, "lengths")
    cdef Sparse means = bags(starts, None, "mean", inputs.is_f64)
    cdef Matrix out = new_matrix(2, 1, means.height, cols(inputs), inputs.is_f64)
    means.times(inputs, out)
    if any_tape:
        record_gather(out, inputs, means, False)
    return out


def mean_pool_backward(d_out, x, *, lengths=None):
    """d_x: each token gets its sequence's gradient, divided by the length."""
    cdef Matrix inputs = as_matrix(x), d = as_constant(d_out, "mean_pool_backward")
    cdef bint is_f64 = inputs.is_f64 or d.is_f64
    cdef Sparse means = bags(sequence_starts(inputs, lengths, "lengths"), None, "mean", is_f64)
    if d.ndim != 2 or rows(d) != means.height or cols(d) != cols(inputs):
        wrong_gradient(d, (means.height, cols(inputs)))
    cdef Matrix d_x = new_matrix(inputs.ndim, sheets(inputs), rows(inputs), cols(inputs), is_f64)
    return means.transposed(means.entries).times(d, d_x)
