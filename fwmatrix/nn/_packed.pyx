"""Frozen weights, laid out once as the product reads them."""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fwmatrix._kernels.blocking cimport BFLOAT16, FLOATS, Packing
from fwmatrix._kernels.grid cimport ceil_div, round_up
from fwmatrix._kernels.interleaving cimport exchange
from fwmatrix._kernels.product cimport pack_whole
from fwmatrix._kernels.rounding cimport add_moments, round_slab
from fwmatrix._kernels.unpacking cimport copy_columns, copy_slab
from fwmatrix._matrix.matrix cimport (
    any_tape, as_constant, as_matrix, cols, contiguous, copy_rule, new_matrix, owned_by, record,
    rows, stand_in_for, with_rows
)
from fwmatrix._runtime.core cimport FW_ROTATED_RUN, table_for

from functools import cache

import numpy as np

from fwmatrix.nn._quantize import (
    FORMATS, PRECISIONS, Quantized, error_feedback, rotated_rows, row_factors
)

cdef enum:
    SLAB_ELEMENTS = 1 << 18  # so that a slab stays in the cache
    KEPT_ELEMENTS = 1 << 23  # a larger weight is read twice, which spares its memory
    WIDEST_PANEL = 64

cnp.import_array()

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
        return "float64" if self.memory.is_f64 else PRECISIONS[<int>self.weights.packing - FLOATS]

    @property
    def nbytes(self):
        """The memory that it holds."""
        return self.memory.nbytes + sum([vector.nbytes for vector in self.vectors])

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
        if self.precision in FORMATS:
            parts = self._quantized()
            return from_quantized, (parts, self.transposed, self.precision, self._is_rotated)
        return repacked, (self.unpack(), self.transposed)

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"PackedWeight(shape={self.shape}, precision={self.precision!r})"

    @property
    def _is_rotated(self):
        return self.weights.rotated > 0

    def _quantized(self):
        if self.precision not in FORMATS:
            raise TypeError("these weights are plain floats")
        form = FORMATS[self.precision]
        values = np.empty((form.height(self.weights.k), self.weights.n), form.dtype)
        exchange(self.ops, &self.weights, bytes_of(values), len(values), False)
        return Quantized(values, *[np.array(vector) for vector in self.vectors])

    def _owned_by(self, parameter):
        """See `nn.bind`. Copies of a model share the panels, so each gets a twin."""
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
        copy_columns(self.ops, &self.weights, ids.data, ids.count, out.grid)
        return out

    cdef Matrix slab(self, Py_ssize_t first, Py_ssize_t stop):
        """Those columns as the rows of a new Matrix. The first starts a panel."""
        cdef Matrix out = new_matrix(2, 1, stop - first, self.weights.k, self.memory.is_f64)
        copy_slab(self.ops, &self.weights, first, out.grid)
        return out


cdef Matrix as_weights(w):
    """`as_matrix`, through which a tape can still follow a PackedWeight."""
    return w.unpack() if type(w) is PackedWeight else as_matrix(w)


cdef PackedWeight new_weight(Py_ssize_t k, Py_ssize_t n, precision):
    """With its panels, and any vectors, still to be filled."""
    cdef PackedWeight packed = PackedWeight(PRIVATE)
    cdef bint is_f64 = precision == "float64"
    cdef Py_ssize_t lines = FORMATS[precision].lines(k) if precision in FORMATS else k
    cdef Py_ssize_t size = 8 if is_f64 else 4
    cdef int place = 0 if is_f64 else PRECISIONS.index(precision)
    cdef Packing packing = <Packing>(FLOATS + place)
    packed.ops, packed.vectors = table_for(size), ()
    packed.memory = new_matrix(2, 1, lines, round_up(n, packed.ops.tile_cols), is_f64)
    packed.weights = Weights(k, n, lines, 0, packing, packed.memory.grid.data, NULL, NULL, NULL)
    packed.panels = Plane(packed.memory.grid.data, packed.ops.tile_cols * size, lines * size)
    cdef Py_ssize_t last = cols(packed.memory) - packed.ops.tile_cols  # which may have padding
    memset(packed.panels.data + last * lines * size, 0, packed.ops.tile_cols * lines * size)
    if packing == BFLOAT16:  # a step of depth is half a line
        packed.panels.row //= 2
    return packed


cdef int fill(PackedWeight packed, Py_ssize_t first, Matrix lines) except -1:
    """The columns from `first` on, which starts a panel, get the rows of `lines`."""
    pack_whole(
        packed.ops, packed.weights.lines, rows(lines),
        Plane(lines.grid.data, lines.grid.strides[2], lines.grid.strides[1]),
        packed.panels.data + first * packed.panels.col,
    )
    return 0


cdef int set_vectors(PackedWeight packed, list vectors) except -1:
    packed.vectors = tuple([Matrix(vector, "float32") for vector in vectors])
    if vectors:
        packed.weights.scales = <float*>(<Matrix>packed.vectors[0]).grid.data
        packed.weights.factors = <float*>(<Matrix>packed.vectors[1]).grid.data
        packed.weights.means = <float*>(<Matrix>packed.vectors[2]).grid.data
    return 0


cdef list slabs(Py_ssize_t k, Py_ssize_t n):
    """The first and the stop of each few columns. Any tile's width divides their number."""
    cdef Py_ssize_t width = round_up(ceil_div(SLAB_ELEMENTS, k), WIDEST_PANEL)
    return [(first, min(first + width, n)) for first in range(0, n, width)]


cdef inline char* bytes_of(cnp.ndarray array) noexcept:
    return NULL if array is None else cnp.PyArray_BYTES(array)


def from_quantized(parts, bint transposed, precision="int8", bint is_rotated=False):
    k, values, vectors = FORMATS[precision].checked(parts)
    cdef PackedWeight packed = new_weight(k, values.shape[1], precision)
    exchange(packed.ops, &packed.weights, bytes_of(values), len(values), True)
    set_vectors(packed, vectors)
    packed.weights.rotated = rotated_rows(k, FW_ROTATED_RUN) if is_rotated and vectors else 0
    packed.transposed = transposed
    return packed


def repacked(w, bint transposed):
    return pack(w.T).T if transposed else pack(w)


def pack(w, precision=None, *, inputs=None, bint feedback=False):
    """A (d_in, d_out) weight in the form that `linear` is fastest with: a PackedWeight.

    `precision` is w's own dtype, or for float32 a narrower one, to which it is rounded: "bfloat16",
    "int8" or "int4". With the last two, `linear` rounds its input to 8 bits too, in blocks of 128,
    and a sample of its `inputs`, (..., d_in), gives more digits to the rows that meet large ones.

    With `feedback`, each row of integers makes up for the errors of those before it, on such
    inputs. That is slower, and needs a sample with several times d_in rows.
    """
    cdef PackedWeight packed = w if type(w) is PackedWeight and not w.transposed else None
    cdef Matrix source = as_constant(w, "pack") if packed is None else None
    shape, dtype = (source.shape, source.dtype) if packed is None else (w.shape, w.dtype)
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"a weight to pack has two axes and is not empty, unlike {shape}")
    precision = str(dtype) if precision is None else precision
    check_precision(precision, PRECISIONS if dtype == "float32" else ("float64",), dtype)
    if feedback and (inputs is None or precision not in ("int8", "int4")):
        raise ValueError("feedback needs a sample of the inputs, and int8 or int4")
    k, n = shape
    if packed is not None:
        return pack_slabs(
            lambda first, stop: packed.slab(first, stop), k, n, precision, inputs, feedback
        )
    if precision in FORMATS:
        return pack_slabs(
            lambda first, stop: source.T[first:stop], k, n, precision, inputs, feedback
        )
    packed = new_weight(rows(source), cols(source), precision)
    fill(packed, 0, source.T)
    return packed


def pack_columns(columns, Py_ssize_t d_in, Py_ssize_t d_out, precision, *, inputs=None):
    """`pack`, of a float32 weight that is never in memory as a whole.

    `columns(first, stop)` gives those columns, as the rows of a Matrix. It may be asked twice.
    """
    if d_in < 1 or d_out < 1:
        raise ValueError(f"a weight to pack is not empty, unlike {(d_in, d_out)}")
    check_precision(precision, PRECISIONS, "float32")
    return pack_slabs(columns, d_in, d_out, precision, inputs, False)


cdef int check_precision(precision, tuple choices, dtype) except -1:
    if type(precision) is not str or precision not in choices:
        listed = " or ".join(map(repr, choices))
        raise ValueError(f"the precision of {dtype} weights is {listed}, not {precision!r:.60}")
    return 0


cdef PackedWeight pack_slabs(columns, Py_ssize_t k, Py_ssize_t n, precision, inputs, bint feedback):
    cdef Matrix sample = None if inputs is None else as_constant(inputs, "pack")
    if sample is not None and cols(sample) != k:
        raise ValueError(f"inputs of shape {sample.shape} do not fit weights of shape {(k, n)}")
    cdef PackedWeight packed = new_weight(k, n, precision)

    def slab(first, stop):
        found = as_constant(columns(first, stop), "pack")
        if found.shape != (stop - first, k):
            raise ValueError(f"columns {first} to {stop} of {k} rows have shape {found.shape}")
        return with_rows(found, packed.memory.is_f64)

    if packed.weights.packing > BFLOAT16:
        round_to_integers(packed, cache(slab) if k * n <= KEPT_ELEMENTS else slab, sample, feedback)
    elif packed.weights.packing == BFLOAT16:
        round_slabs(packed, slab, None, None)
    else:
        for first, stop in slabs(k, n):
            fill(packed, first, slab(first, stop))
    return packed


cdef int round_to_integers(PackedWeight packed, slab, Matrix sample, bint feedback) except -1:
    k, n = packed.shape
    sums, squares, origin = np.zeros(k), np.zeros(k), None
    cdef Matrix part
    for first, stop in slabs(k, n):
        part = slab(first, stop)
        origin = np.array(part[0]) if origin is None else origin  # so that no digits cancel
        add_moments(
            part.grid, <float*>bytes_of(origin), <double*>bytes_of(sums), <double*>bytes_of(squares)
        )
    sample = None if sample is None else contiguous(sample, False).reshape(sample.size // k, k)
    with np.errstate(invalid="ignore"):
        factors, inverses = row_factors(squares / n - (sums / n) ** 2, sample, FW_ROTATED_RUN)
    set_vectors(packed, [np.zeros(n), factors, origin + sums / n])
    packed.weights.rotated = rotated_rows(k, FW_ROTATED_RUN)
    shares = error_feedback(as_rounded(packed, sample)) if feedback else None
    return round_slabs(packed, slab, inverses, shares)


cdef Matrix as_rounded(PackedWeight packed, Matrix inputs):
    """What the integers themselves are multiplied by."""
    cdef Matrix out = contiguous(inputs.hadamard(packed.vectors[1]), False)
    cdef Py_ssize_t i
    for i in range(rows(out)):
        packed.ops.hadamard(packed.weights.rotated, <float*>out.grid.data + i * packed.weights.k)
    return out


cdef int round_slabs(PackedWeight packed, slab, inverses, feedback) except -1:
    cdef Matrix part
    for first, stop in slabs(packed.weights.k, packed.weights.n):
        part = slab(first, stop)
        round_slab(
            packed.ops, part.grid, &packed.weights, first, <float*>bytes_of(inverses),
            <float*>bytes_of(feedback),
        )
    return 0
