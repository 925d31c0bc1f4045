"""Frozen weights, laid out once as the product reads them."""

cimport cython

from fwmatrix._kernels.grid cimport Grid, ceil_div, read, round_up, row_at, write
from fwmatrix._kernels.product cimport pack_whole
from fwmatrix._matrix.matrix cimport (
    any_tape, as_constant, as_matrix, cols, copy_rule, count, new_matrix, owned_by, record, rows,
    stand_in_for
)
from fwmatrix._runtime.core cimport run, table_for

import numpy as np

from fwmatrix.nn._quantize import Quantized, from_panels, quantize, to_panels

cdef object PRIVATE = object()


@cython.final
@cython.no_gc
cdef class PackedWeight:
    """What `pack` returns. `linear` takes it as w, and `embedding` takes its `.T` as a table.

    Anything else that is given one works on an unpacked copy. It cannot be changed.
    """

    def __cinit__(self, key=None):
        if key is not PRIVATE:
            raise TypeError("a PackedWeight is made by fwmatrix.nn.pack")

    @property
    def shape(self):
        k, n = self.weights.k, self.weights.n
        return (n, k) if self.transposed else (k, n)

    @property
    def size(self):
        return self.weights.k * self.weights.n

    @property
    def dtype(self):
        """Of the inputs that it multiplies, and of its unpacked copy."""
        return self.memory.dtype

    @property
    def precision(self):
        return str(self.dtype) if self.vectors is None else "int8"

    @property
    def T(self):
        cdef PackedWeight twin = self.twin()
        twin.transposed = not self.transposed
        twin.stand_in = None if self.stand_in is None else self.stand_in.T
        return twin

    def unpack(self):
        """The weights as a new Matrix. Floats come back exactly."""
        table = self.slab(0, self.weights.n)
        table = table if self.transposed else table.T.copy()
        if any_tape:
            record(copy_rule, table, (self.stand_in,))
        return table

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.unpack(), dtype)

    def __reduce__(self):
        if self.vectors is not None:
            return from_quantized, (self._quantized(), self.transposed)
        return repacked, (self.unpack(), self.transposed)

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"PackedWeight(shape={self.shape}, precision={self.precision!r})"

    def _quantized(self):
        if self.vectors is None:
            raise TypeError("these weights are not int8")
        values = from_panels(byte_panels(self), self.weights.k, self.weights.n)
        return Quantized(values, *[np.array(vector) for vector in self.vectors])

    def _owned_by(self, parameter):
        """See `fwmatrix.tape.own`. Copies of a model share the panels, so each gets a twin."""
        cdef PackedWeight twin = self.twin()
        if parameter is not None:
            height, width = self.shape
            twin.stand_in = owned_by(stand_in_for(height, width, self.memory), parameter)
        elif self.stand_in is not None:
            owned_by(self.stand_in, None)
        return twin

    cdef PackedWeight twin(self):
        cdef PackedWeight twin = PackedWeight(PRIVATE)
        twin.ops, twin.memory, twin.panels = self.ops, self.memory, self.panels
        twin.weights, twin.vectors, twin.transposed = self.weights, self.vectors, self.transposed
        return twin

    cdef Matrix columns(self, Indices ids, Matrix out):
        """Row i of out is column ids[i] of the weights as they were packed."""
        cdef Lookup job = Lookup(self.ops, self.panels, self.weights, ids.data, out.grid)
        run(lookup_task, &job, ids.count, 3.0 * ids.count * self.weights.k)
        return out

    cdef Matrix slab(self, Py_ssize_t first, Py_ssize_t stop):
        """Those columns as the rows of a new Matrix. The first starts a panel."""
        cdef Matrix out = new_matrix(2, 1, stop - first, self.weights.k, self.memory.is_f64)
        cdef Lookup job = Lookup(self.ops, self.panels, self.weights, &first, out.grid)
        run(slab_task, &job, ceil_div(stop - first, self.ops.tile_cols), 0.5 * count(out))
        return out


cdef Matrix as_weights(w):
    """`as_matrix`, through which a tape can still follow a PackedWeight."""
    return w.unpack() if type(w) is PackedWeight else as_matrix(w)


cdef struct Lookup:
    const fw_table* ops
    Plane panels
    Weights w
    const Py_ssize_t* ids
    Grid out


cdef int lookup_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Lookup* job = <const Lookup*>context
    cdef Py_ssize_t i
    for i in range(first, stop):
        copy_column(job, job.ids[i], row_at(&job.out, i))
    return 0


cdef int slab_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Lookup* job = <const Lookup*>context
    cdef Py_ssize_t i, panel, row, width, size = job.ops.itemsize
    for panel in range(first, stop):
        row = panel * job.ops.tile_cols
        width = min(job.ops.tile_cols, job.out.shape[1] - row)
        if job.w.panels == NULL:
            job.ops.pack(
                width, job.w.k, job.w.k, job.panels.data + (job.ids[0] + row) * job.panels.col,
                size, job.panels.row, row_at(&job.out, row),
            )
            continue
        for i in range(row, row + width):
            copy_column(job, job.ids[0] + i, row_at(&job.out, i))
    return 0


cdef void copy_column(const Lookup* job, Py_ssize_t j, char* out) noexcept nogil:
    cdef const Weights* w = &job.w
    cdef Py_ssize_t p, lane = j % job.ops.tile_cols, size = job.ops.itemsize
    cdef const char* column = job.panels.data + (j - lane) * job.panels.col + lane * size
    cdef int value
    for p in range(w.k):
        if w.panels == NULL:
            write(out + p * size, size, read(column + p * job.panels.row, size))
        else:
            value = <unsigned char>column[p // 4 * job.panels.row + p % 4] - 128
            (<float*>out)[p] = w.means[p] + w.factors[p] * (value * w.scales[j])


cdef PackedWeight new_weight(Py_ssize_t k, Py_ssize_t n, Py_ssize_t lines, bint is_f64):
    """With room for that many lines in each panel. A line of int8 holds four rows."""
    cdef PackedWeight packed = PackedWeight(PRIVATE)
    packed.ops = table_for(8 if is_f64 else 4)
    packed.weights.k, packed.weights.n = k, n
    packed.memory = new_matrix(2, 1, lines, round_up(n, packed.ops.tile_cols), is_f64)
    return packed


cdef object byte_panels(PackedWeight packed):
    shape = -1, rows(packed.memory), packed.ops.tile_cols, 4
    return np.asarray(packed.memory).view(np.uint8).reshape(shape)


def from_quantized(parts, bint transposed):
    values, scales, factors, means = Quantized(*parts).checked()
    k, n = values.shape
    cdef PackedWeight packed = new_weight(k, n, ceil_div(k, 4), False)
    to_panels(values, byte_panels(packed))
    packed.vectors = tuple([as_matrix(vector).copy() for vector in (scales, factors, means)])
    packed.weights.scales = <float*>(<Matrix>packed.vectors[0]).grid.data
    packed.weights.factors = <float*>(<Matrix>packed.vectors[1]).grid.data
    packed.weights.means = <float*>(<Matrix>packed.vectors[2]).grid.data
    packed.weights.panels = packed.memory.grid.data
    packed.panels = Plane(packed.memory.grid.data, 4 * packed.ops.tile_cols, round_up(k, 4))
    packed.transposed = transposed
    return packed


def repacked(w, bint transposed):
    return pack(w.T).T if transposed else pack(w)


def pack(w, precision=None):
    """A (d_in, d_out) weight in the form that `linear` is fastest with: a PackedWeight.

    `precision` is w's own dtype, or "int8". That takes a quarter of float32's memory, and `linear`
    then rounds its input to 8 bits too, in blocks of 128.
    """
    cdef Matrix source = as_constant(w)
    if source.ndim != 2 or count(source) == 0:
        raise ValueError(f"a weight to pack has two axes and is not empty, unlike {source.shape}")
    if precision == "int8" and not source.is_f64:
        return from_quantized(quantize(np.asarray(source)), False)
    if precision is not None and precision != str(source.dtype):
        choices = '"float64"' if source.is_f64 else '"float32" or "int8"'
        raise ValueError(f"the precision of {source.dtype} weights is {choices}, not {precision!r}")
    cdef PackedWeight packed = new_weight(rows(source), cols(source), rows(source), source.is_f64)
    cdef Plane plain = Plane(source.grid.data, source.grid.strides[1], source.grid.strides[2])
    packed.panels = pack_whole(
        packed.ops, rows(source), cols(source), plain, packed.memory.grid.data
    )
    return packed
