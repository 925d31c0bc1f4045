"""The Matrix class. Its methods are thin; the work is in the included files."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND,
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_IsContiguous
)
from cpython.list cimport PyList_GET_ITEM, PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport PyObject, PyObject_RichCompare, PyTypeObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.slice cimport PySlice_GetIndicesEx
from cpython.type cimport PyType_Modified
from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport M_2_PI, M_2_SQRTPI, M_SQRT1_2, ceil, fabs, isfinite, isnan, pow
from libc.stdint cimport uint64_t
from libc.string cimport memchr, memcmp, memcpy, memset

from fwmatrix._kernels cimport elementwise, gather, masks, product, random, ranking, reduce
from fwmatrix._kernels.grid cimport element_count, read, write
from fwmatrix._kernels.product cimport TURN_A, TURN_B, TURN_OUT
from fwmatrix._kernels.reduce cimport (
    LARGEST, LENGTH, PRODUCT, SMALLEST, SUM, WHERE_LARGEST, WHERE_SMALLEST
)
from fwmatrix._matrix.generator cimport draw_key
from fwmatrix._matrix.indices cimport Indices, read_indices
from fwmatrix._runtime.core cimport (
    FW_ABS, FW_ADD, FW_CEIL, FW_COS, FW_DIVIDE, FW_EQUAL, FW_ERF, FW_EXP, FW_FLOOR, FW_GELU,
    FW_GELU_GRAD, FW_GELU_TANH, FW_GELU_TANH_GRAD, FW_GREATER, FW_IS_AT_LEAST, FW_IS_EQUAL,
    FW_IS_FINITE, FW_IS_GREATER, FW_IS_NAN, FW_LOG, FW_LOG1P, FW_MAXIMUM, FW_MINIMUM, FW_MULTIPLY,
    FW_NEGATE, FW_POWER, FW_RELU, FW_RELU2, FW_RELU2_GRAD, FW_RELU_GRAD, FW_ROUND, FW_ROUND_BY,
    FW_SIGMOID, FW_SIGMOID_GRAD, FW_SIGN, FW_SILU, FW_SILU_GRAD, FW_SIN, FW_SQRT, FW_SUBTRACT,
    FW_TANH, FW_TANH_GRAD, allocate, fw_table, release, table_for
)

import collections
import contextlib
import functools
import itertools
import math
import numbers
import operator
import os
import weakref
from copy import deepcopy

import numpy as np

from fwmatrix._matrix.convert import parse_rows, real_array, to_dlpack, with_arrays
from fwmatrix._matrix.equality import Equality

cdef extern from "Python.h":
    Py_ssize_t clipped_index "PyNumber_AsSsize_t"(object item, PyObject* error) except? -1
    Py_ssize_t Py_REFCNT(PyObject* item)
    void Py_SET_TYPE(PyObject* item, PyTypeObject* kind)

cnp.import_array()

include "spares.pxi"
include "storage.pxi"
include "exchange.pxi"
include "creation.pxi"
include "layout.pxi"
include "views.pxi"
include "blocks.pxi"
include "indexing.pxi"
include "masks.pxi"
include "ordering.pxi"
include "joining.pxi"
include "arithmetic.pxi"
include "trigonometry.pxi"
include "reductions.pxi"
include "../_tape/graph.pxi"
include "../_tape/recording.pxi"
include "../_tape/exits.pxi"
include "../_tape/walk.pxi"
include "../_tape/unused.pxi"
include "../_tape/rules.pxi"
include "../_tape/number.pxi"
include "../_tape/nests.pxi"
include "../_tape/tape.pxi"
include "../_tape/derivatives.pxi"
include "../_tape/custom.pxi"
include "../_tape/parameters.pxi"


@cython.final
@cython.no_gc
cdef class Matrix:
    """Matrix(data, dtype=None)\n--\n
    A vector, a matrix or a stack of matrices on up to six axes, of float32 or float64 numbers.

    `data` is nested lists, any real array, or text such as "1 2; 3 4", and is copied. The dtype is
    float64, unless the data is float32 or `dtype` says so. `*` is the matrix product and `**` the
    matrix power; views, broadcasting and promotion are NumPy's. `A == B` is a mask that, as a
    condition, asks whether the shapes and all the elements are equal.

    >>> (Matrix([[1, 2], [3, 4]]) * Matrix([[5, 6], [7, 8]])).tolist()
    [[19.0, 22.0], [43.0, 50.0]]
    """

    __array_priority__ = 1000  # np.matrix's and SciPy's operators then leave the work to ours
    __pandas_priority__ = 5000  # and so do those of a DataFrame, whose priority is 4000

    def __cinit__(self, data, dtype=None, *more):
        # Here rather than in __init__, which could be skipped, or run again on a live Matrix.
        self.f32, self.f64 = FLOAT32_VIEW, FLOAT64_VIEW
        if data is BLANK:
            return
        if more:
            raise TypeError(ONE_LIST)
        if holds_integers(data) and cnp.PyArray_NDIM(data):  # converted straight into place
            self.layout = over(data).layout
            allocate_for(self, dtype is None or names_f64(dtype))
            cnp.PyArray_CopyInto(array_over(self, True), data)
            return
        cdef bint is_f64 = dtype is not None and names_f64(dtype)
        cdef Matrix source = as_matrix(parse_rows(data) if isinstance(data, str) else data)
        self.layout = source.layout
        allocate_for(self, source.is_f64 if dtype is None else is_f64)
        copy_elements(self, source)
        if any_tape:
            record(copy_rule, self, (source,))

    # Constructors

    @staticmethod
    def from_numpy(array):
        """A Matrix over the memory of a float32 or float64 array: a write to one shows in both."""
        if not cnp.PyArray_Check(array):
            raise TypeError(f"expected an ndarray, not {type(array).__name__}; Matrix(data) copies")
        if not can_share(array):
            raise TypeError(
                "only aligned float32 or float64 in native byte order can be shared, not "
                f"{'' if array.flags.aligned else 'unaligned '}{array.dtype}; Matrix(array) copies"
            )
        return as_matrix(array)

    @staticmethod
    def empty(*shape, dtype="float64"):
        """A Matrix whose elements are whatever its memory held, for the caller to fill."""
        return of_shape(read_shape(shape), names_f64(dtype))

    @staticmethod
    def zeros(*shape, dtype="float64"):
        """All zeros, as in `Matrix.zeros(2, 3)`."""
        return zeros(read_shape(shape), names_f64(dtype))

    @staticmethod
    def ones(*shape, dtype="float64"):
        """All ones, as in `Matrix.ones(2, 3)`."""
        return filled(read_shape(shape), 1, names_f64(dtype))

    @staticmethod
    def identity(n, *, dtype="float64"):
        """The n x n identity."""
        return with_ones(read_shape((n, n)), 0, names_f64(dtype))

    @staticmethod
    def eye(n, m=None, k=0, *, dtype="float64"):
        """n x m, or n x n, with ones on the diagonal that lies k places above the main one."""
        return with_ones(read_shape((n, n if m is None else m)), read_offset(k), names_f64(dtype))

    @staticmethod
    def diag(values, *, dtype=None):
        """The square matrix with a vector on its diagonal; or, given a matrix, its diagonal."""
        cdef Matrix given = as_matrix(values), m
        cdef bint is_f64 = given.is_f64 if dtype is None else names_f64(dtype)
        if given.ndim > 2:
            raise ValueError(f"diag takes a vector or a matrix, not shape {given.shape}")
        if given.ndim == 2:
            return copied(diagonal_of(given, 0), is_f64)
        m = zeros(stack_shape(2, 1, cols(given), cols(given)), is_f64)
        assign(diagonal_of(m, 0), given)
        return m

    @staticmethod
    def arange(start, stop=None, step=1, *, dtype="float64"):
        """From `start` up to `stop`, which is left out; or from 0 up to the one number given."""
        if stop is None:
            start, stop = 0, start
        return counted(start, stop, step, names_f64(dtype))

    @staticmethod
    def linspace(double start, double stop, num=50, *, bint endpoint=True, dtype="float64"):
        """`num` evenly spaced numbers from `start` to `stop`, which is the last if `endpoint`."""
        return spaced(start, stop, num, endpoint, names_f64(dtype))

    @staticmethod
    def uniform(*shape, double low=0.0, double high=1.0, seed=None, dtype="float64"):
        """Random numbers, evenly spread over [low, high)."""
        cdef Matrix m = of_shape(read_shape(shape), names_f64(dtype))
        cdef double limit = DBL_MAX if m.is_f64 else FLT_MAX
        if not (-limit <= low <= high <= limit and high - low <= DBL_MAX):
            raise ValueError(f"low={low} and high={high} are not a finite range of {m.dtype}")
        if m.is_f64:
            random.uniform(draw_key(seed), low, high, m.f64)
        else:
            random.uniform(draw_key(seed), low, high, m.f32)
        return m

    @staticmethod
    def normal(*shape, double mean=0.0, double std=1.0, seed=None, dtype="float64"):
        """Normally distributed random numbers."""
        if not std >= 0:
            raise ValueError(f"std must be 0 or more, not {std}")
        cdef Matrix m = of_shape(read_shape(shape), names_f64(dtype))
        if m.is_f64:
            random.normal(draw_key(seed), mean, std, m.f64)
        else:
            random.normal(draw_key(seed), mean, std, m.f32)
        return m

    # Shape, copies and views

    @property
    def shape(self):
        """The length of each axis."""
        if self.ndim == 2:
            return rows(self), cols(self)
        return as_tuple(shape_of(self))

    @property
    def size(self):
        """The number of elements."""
        return count(self)

    @property
    def nbytes(self):
        """The memory that the elements take."""
        return count(self) * self.grid.itemsize

    @property
    def dtype(self):
        """NumPy's float32 or float64, which also equals its name."""
        return FLOAT64 if self.is_f64 else FLOAT32

    @property
    def T(self):
        """A view with the last two axes swapped."""
        if self.ndim == 1:
            raise ValueError(
                "a vector has no transpose; v.reshape(-1, 1) is a column, v.reshape(1, -1) a row"
            )
        return transposed(self)

    def transpose(self, *axes):
        """A view with the axes in that order; by default, reversed."""
        return permuted(self, axes)

    def swapaxes(self, axis1, axis2):
        """A view with those two axes swapped."""
        return swapped(self, read_axis(self, axis1), read_axis(self, axis2))

    def diagonal(self, offset=0):
        """A read-only view of the diagonal `offset` places above the main one, of each matrix."""
        if self.ndim == 1:
            raise ValueError("a vector has no diagonal; Matrix.diag(v) puts it on one")
        cdef Matrix view = diagonal_of(self, read_offset(offset))
        view.read_only = True
        return view

    def triu(self, k=0):
        """A copy with zeros below the diagonal that lies k places above the main one."""
        return triangle(self, k, False)

    def tril(self, k=0):
        """A copy with zeros above the diagonal that lies k places above the main one."""
        return triangle(self, k, True)

    def copy(self):
        """A contiguous copy."""
        return copied(self, self.is_f64)

    def astype(self, dtype):
        """A copy, as float32 or float64."""
        return copied(self, names_f64(dtype))

    def reshape(self, *shape):
        """The same elements in another shape, as a view if possible. One length may be -1."""
        return reshaped(self, read_shape(shape))

    def take(self, indices, axis=None):
        """A copy of the elements at `indices`: along `axis`, or of the flattened Matrix."""
        if axis is None:
            return taken(flattened(self), indices, COLUMNS)
        return taken(self, indices, read_axis(self, axis))

    def tolist(self):
        """The elements, as nested lists of floats."""
        check_exit(self, "tolist(); iterate over the Matrix, or index it")
        check_few_if_empty(self)
        return to_lists(&self.layout, self.layout.data, AXES - self.ndim)

    def __getitem__(self, key):
        cdef Layout layout
        cdef int ndim = select(self, key, &layout)
        if ndim == SCATTERED:
            return gathered(self, key)
        if ndim or any_tape:
            return result(view_of(self, &layout))
        return read(layout.data, layout.itemsize)

    def __setitem__(self, key, value):
        cdef Layout layout
        cdef int ndim = select(self, key, &layout)
        if ndim == 0 and type(value) is float and not any_tape:
            prepare_write(self)
            write(layout.data, layout.itemsize, value)
        elif ndim == SCATTERED:
            scatter(self, key, as_operand(value, self))
        else:
            assign(view_of(self, &layout), as_operand(value, self))

    def __delitem__(self, key):
        raise TypeError("a Matrix's shape is fixed; A.take(indices, axis=0) copies chosen rows")

    def __len__(self):
        return self.layout.shape[AXES - self.ndim]

    def __iter__(self):
        check_few_if_empty(self)
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value):
        if type(value) is float or type(value) is int:
            return has_byte(tested(FW_IS_EQUAL, self, as_operand(value, self)), True)
        return with_arrays(plain_copy(value), Matrix) in self._shown()

    # Operators

    def __add__(self, other):
        if not is_operand(other):
            return NotImplemented
        return mapped(FW_ADD, self, as_operand(other, self))

    def __radd__(self, other):
        if not is_operand(other):
            return NotImplemented
        return mapped(FW_ADD, self, as_operand(other, self))

    def __iadd__(self, other):
        return map_in_place(FW_ADD, self, as_operand(other, self))

    def __sub__(self, other):
        if not is_operand(other):
            return NotImplemented
        return mapped(FW_SUBTRACT, self, as_operand(other, self))

    def __rsub__(self, other):
        if not is_operand(other):
            return NotImplemented
        return mapped(FW_SUBTRACT, as_operand(other, self), self)

    def __isub__(self, other):
        return map_in_place(FW_SUBTRACT, self, as_operand(other, self))

    def __mul__(self, other):
        return times(self, as_factor(other, self)) if is_operand(other) else NotImplemented

    def __rmul__(self, other):
        return times(as_factor(other, self), self) if is_operand(other) else NotImplemented

    def __imul__(self, other):
        cdef Matrix factor = as_factor(other, self)
        if factor.ndim == 0:
            return map_in_place(FW_MULTIPLY, self, factor)
        return replace_with_product(self, times(self, factor), factor)

    def __matmul__(self, other):
        if type(other) is Matrix:
            return result(matmul(self, <Matrix>other))
        if not is_operand(other):
            return NotImplemented
        if is_complex(other):
            return np.asarray(self) @ other
        return result(matmul(self, as_operand(other, self)))

    def __rmatmul__(self, other):
        if not is_operand(other):
            return NotImplemented
        if is_complex(other):
            return other @ np.asarray(self)
        return result(matmul(as_operand(other, self), self))

    def __imatmul__(self, other):
        cdef Matrix factor = as_operand(other, self)
        return replace_with_product(self, matmul(self, factor), factor)

    def __truediv__(self, other):
        if not is_operand(other):
            return NotImplemented
        return mapped(FW_DIVIDE, self, divisor(as_operand(other, self)))

    def __rtruediv__(self, other):
        return divisor(self) if is_operand(other) else NotImplemented

    def __itruediv__(self, other):
        return map_in_place(FW_DIVIDE, self, divisor(as_operand(other, self)))

    def __pow__(self, exponent):
        return matrix_power(self, exponent)

    def __ipow__(self, exponent):
        return replace_with_product(self, matrix_power(self, exponent), self)

    def __neg__(self):
        return mapped(FW_NEGATE, self, self)

    def __pos__(self):
        return copied(self, self.is_f64)

    def __abs__(self):
        return mapped(FW_ABS, self, self)

    def __eq__(self, other):
        return compared(self, other, True)

    def __ne__(self, other):
        return compared(self, other, False)

    def __gt__(self, other):
        if not is_operand(other):
            return NotImplemented
        return tested(FW_IS_GREATER, self, as_operand(other, self))

    def __ge__(self, other):
        if not is_operand(other):
            return NotImplemented
        return tested(FW_IS_AT_LEAST, self, as_operand(other, self))

    def __lt__(self, other):
        if not is_operand(other):
            return NotImplemented
        return tested(FW_IS_GREATER, as_operand(other, self), self)

    def __le__(self, other):
        if not is_operand(other):
            return NotImplemented
        return tested(FW_IS_AT_LEAST, as_operand(other, self), self)

    def __bool__(self):
        if count(self) != 1:
            raise ValueError(f"a Matrix of shape {self.shape} is neither true nor false")
        return read(self.grid.data, self.grid.itemsize) != 0

    # Without these two, float() and int() would parse the buffer's bytes as text.

    def __float__(self):
        if count(self) != 1:
            raise TypeError(f"a Matrix of shape {self.shape} is not one number")
        check_exit(self, FLOAT)
        return read(self.grid.data, self.grid.itemsize)

    def __int__(self):
        return int(float(self))

    def allclose(self, other, *, double rtol=1e-5, double atol=1e-8, bint equal_nan=False):
        """Whether |self - other| <= atol + rtol |other| everywhere."""
        return are_close(self, as_operand(other, self), rtol, atol, equal_nan)

    # Masks, which are NumPy's arrays of booleans

    def equal(self, other):
        """The mask of the elements that equal `other`'s."""
        return tested(FW_IS_EQUAL, self, as_operand(other, self))

    def isnan(self):
        """The mask of the elements that are NaN."""
        return tested(FW_IS_NAN, self, self)

    def isfinite(self):
        """The mask of the elements that are neither NaN nor infinite."""
        return tested(FW_IS_FINITE, self, self)

    # Element-wise functions

    def hadamard(self, other):
        """The element-wise product."""
        return mapped(FW_MULTIPLY, self, as_operand(other, self))

    def divide(self, other):
        """The element-wise quotient."""
        return mapped(FW_DIVIDE, self, as_operand(other, self))

    def power(self, exponent):
        """Each element raised to `exponent`."""
        return raised(self, as_operand(exponent, self))

    def maximum(self, other):
        """The larger of each pair of elements; NaN if either is."""
        return mapped(FW_MAXIMUM, self, as_operand(other, self))

    def minimum(self, other):
        """The smaller of each pair of elements; NaN if either is."""
        return mapped(FW_MINIMUM, self, as_operand(other, self))

    def clip(self, min=None, max=None):
        """Each element brought into [min, max]. Either may be None."""
        cdef Matrix clipped = self.copy() if min is None else self
        if min is not None:
            clipped = mapped_with(clip_rule, FW_MAXIMUM, clipped, as_operand(min, clipped))
        if max is None:
            return clipped
        cdef Matrix bound = as_operand(max, clipped)
        if any_tape or bound.ndim or bound.is_f64 != clipped.is_f64:
            return mapped_with(clip_rule, FW_MINIMUM, clipped, bound)
        return map_in_place(FW_MINIMUM, clipped, bound)

    def exp(self):
        """e to the power of each element."""
        return mapped(FW_EXP, self, self)

    def log(self):
        """The natural logarithm of each element."""
        return mapped(FW_LOG, self, self)

    def log1p(self):
        """log(1 + x) for each element, accurate even where x is tiny."""
        return mapped(FW_LOG1P, self, self)

    def tanh(self):
        """The hyperbolic tangent of each element."""
        return mapped(FW_TANH, self, self)

    def sin(self):
        """The sine of each element, in radians."""
        return mapped(FW_SIN, self, self)

    def cos(self):
        """The cosine of each element, in radians."""
        return mapped(FW_COS, self, self)

    def tan(self):
        """The tangent of each element, in radians."""
        return tan(self)

    def arcsin(self):
        """The inverse sine of each element."""
        return arcsin(self)

    def arccos(self):
        """The inverse cosine of each element."""
        return arccos(self)

    def arctan(self):
        """The inverse tangent of each element."""
        return arctan(self)

    def erf(self):
        """The error function of each element."""
        return mapped(FW_ERF, self, self)

    def sqrt(self):
        """The square root of each element."""
        return mapped(FW_SQRT, self, self)

    def sign(self):
        """-1, 0 or 1 for each element, and NaN for NaN."""
        return mapped(FW_SIGN, self, self)

    def floor(self):
        """The whole number at or below each element."""
        return mapped(FW_FLOOR, self, self)

    def ceil(self):
        """The whole number at or above each element."""
        return mapped(FW_CEIL, self, self)

    def round(self, decimals=0):
        """Each element to that many decimal places. A half goes to the even neighbour."""
        return rounded(self, decimals)

    # Reductions: over every axis by default, and then to a float

    def sum(self, axis=None, *, bint keepdims=False):
        """The sum, added in pairs along any axis, so that long sums stay accurate."""
        return result(reduced(SUM, self, read_axes(self, axis), keepdims))

    def prod(self, axis=None, *, bint keepdims=False):
        """The product of the elements."""
        return result(reduced(PRODUCT, self, read_axes(self, axis), keepdims))

    def cumsum(self, axis=None):
        """The running sums along `axis`, or of the flattened Matrix, added in float64."""
        if axis is None:
            return running_sums(flattened(self), COLUMNS)
        return running_sums(self, read_axis(self, axis))

    def mean(self, axis=None, *, bint keepdims=False):
        """The mean."""
        return result(averaged(self, read_axes(self, axis), keepdims, 0))

    def var(self, axis=None, *, double ddof=0.0, bint keepdims=False):
        """The variance: the squared deviations' sum over n - ddof."""
        return result(variance(self, read_axes(self, axis), keepdims, ddof))

    def std(self, axis=None, *, double ddof=0.0, bint keepdims=False):
        """The square root of `var`."""
        cdef Matrix spread = variance(self, read_axes(self, axis), keepdims, ddof)
        return result(mapped_with(deviation_rule, FW_SQRT, spread, spread))

    def max(self, axis=None, *, bint keepdims=False):
        """The largest element; NaN if there is one."""
        return result(reduced(LARGEST, self, read_axes(self, axis), keepdims))

    def min(self, axis=None, *, bint keepdims=False):
        """The smallest element; NaN if there is one."""
        return result(reduced(SMALLEST, self, read_axes(self, axis), keepdims))

    def argmax(self, axis=None):
        """Where the largest element first stands: an int, or an array of them along `axis`."""
        return located(WHERE_LARGEST, self, axis)

    def argmin(self, axis=None):
        """Where the smallest element first stands: an int, or an array of them along `axis`."""
        return located(WHERE_SMALLEST, self, axis)

    # Order

    def sort(self, axis=-1):
        """A copy that ascends along `axis`, with NaN last. None flattens it first."""
        return in_order(self, axis)

    def argsort(self, axis=-1, *, bint stable=False):
        """The array of indices that would sort it. If `stable`, equal elements keep their order."""
        return order_of(self, axis, stable)

    def topk(self, k, axis=-1):
        """(values, indices) of the k largest along `axis`, the largest first.

        NaN counts as the largest, and of equal elements the first comes first.
        """
        return largest_few(self, k, axis)

    # Linear algebra is built on this module, and adds its methods: see _linalg/__init__.py.

    # Protocols

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        export(self, buffer, flags)

    def __releasebuffer__(self, Py_buffer* buffer):
        count_export(self, buffer, -1)

    def __array__(self, dtype=None, copy=None):
        return np.array(memoryview(self), dtype=dtype, copy=copy)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return apply_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function, types, args, kwargs):
        # NumPy's functions get arrays and give NumPy's results, whatever methods we have.
        keywords = {name: with_arrays(value, Matrix) for name, value in kwargs.items()}
        if all([kind is Matrix or kind is np.ndarray for kind in types]):
            # Dispatching again would never end on a Matrix that with_arrays cannot reach.
            function = getattr(function, "_implementation", function)
        return function(*with_arrays(args, Matrix), **keywords)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """For `torch.from_dlpack(A)`. Shares memory, but copies a reversed or read-only Matrix."""
        return to_dlpack(
            np.asarray(self), stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self):
        return np.asarray(self).__dlpack_device__()

    def __reduce__(self):
        return Matrix, (np.ascontiguousarray(self),)

    def __copy__(self):
        return copied(self, self.is_f64)

    def __deepcopy__(self, memo):
        return copied(self, self.is_f64)

    def _shown(self):
        """A read-only array of the elements, for display, which loses no gradient."""
        return np.asarray(read_only_alias(self))

    def __repr__(self):
        return format(self)


def asmatrix(data, dtype=None):
    """`data` itself if it is a Matrix of that dtype; otherwise `Matrix(data, dtype)`."""
    if type(data) is Matrix and (dtype is None or names_f64(dtype) == (<Matrix>data).is_f64):
        return data
    return Matrix(data, dtype)


def to_numpy(values, dtype=None):
    """A new NumPy array of `values`, for code that hands out arrays without importing NumPy."""
    if type(values) is not Matrix:
        return np.array(values, dtype=dtype)
    check_exit(values, NUMPY)
    return np.array(array_over(values), dtype)


def add_methods(*functions, **renamed):
    """For the layers above this one to give Matrix methods, as its type is otherwise closed."""
    cdef dict methods = <dict>(<PyTypeObject*>Matrix).tp_dict
    methods.update({function.__name__: function for function in functions}, **renamed)
    PyType_Modified(Matrix)
