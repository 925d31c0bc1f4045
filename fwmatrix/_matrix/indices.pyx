"""Ids and lengths. They are copied, so that no other thread can change them once checked."""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memcpy

from fwmatrix._runtime.core cimport allocate, release

import numbers

import numpy as np

cnp.import_array()


@cython.final
cdef class Indices:
    def __dealloc__(self):
        if self.data != NULL:
            release(self.data, self.room * sizeof(Py_ssize_t))

    cdef list to_list(self):
        cdef Py_ssize_t i
        return [self.data[i] for i in range(self.count)]


cdef Indices new_indices(Py_ssize_t count):
    cdef Indices indices = Indices.__new__(Indices)
    if 0 <= count <= PY_SSIZE_T_MAX // 16:
        indices.data = <Py_ssize_t*>allocate(count * sizeof(Py_ssize_t))
    if indices.data == NULL:
        raise MemoryError(f"no memory for {count} indices")
    indices.count = indices.room = count
    return indices


cdef Indices read_indices(values, str what):
    """From a list, nested lists of one length, or an integer buffer of up to five axes."""
    cdef Indices indices
    cdef Py_ssize_t i
    cdef int overflow = 0
    if type(values) is list:
        indices = new_indices(len(<list>values))
        for i in range(indices.count):
            item = (<list>values)[i]
            if not PyLong_CheckExact(item):
                break
            indices.data[i] = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow:
                break
        else:
            return indices

    if type(values) is cnp.ndarray and cnp.PyArray_NDIM(values) == 1 and is_native(values):
        return copy_of(values)

    try:
        array = np.array(values)
    except ValueError:
        raise ValueError(f"each {what} must be an integer, but the rows are ragged") from None
    shape = array.shape
    if not 1 <= len(shape) <= 5:
        raise TypeError(f"expected a list with an integer for each {what}, not {values!r:.60}")
    if array.dtype.kind != "i" and (array.dtype.kind != "u" or array.dtype.itemsize == 8):
        array = np.array(values, dtype=object).reshape(shape)
        for item in array.flat:
            if isinstance(item, bool) or not isinstance(item, numbers.Integral):
                raise TypeError(f"each {what} must be an integer, not {item!r:.60}")
            if abs(item) > PY_SSIZE_T_MAX:
                raise ValueError(f"{what} {item} is out of range")
    indices = copy_of(np.require(array, np.intp, ("C", "A")))
    indices.shape = shape if len(shape) > 1 else None
    return indices


cdef inline bint is_native(cnp.ndarray array) noexcept:
    return cnp.PyArray_TYPE(array) == cnp.NPY_INTP and cnp.PyArray_ISCARRAY_RO(array)


cdef Indices copy_of(cnp.ndarray array):
    cdef Indices indices = new_indices(cnp.PyArray_SIZE(array))
    memcpy(indices.data, cnp.PyArray_DATA(array), indices.count * sizeof(Py_ssize_t))
    return indices


cdef Indices read_starts(lengths, Py_ssize_t total, str what, str units):
    """Where each sequence starts, and where the last ends. The lengths must add up to total."""
    cdef Indices given = read_indices(lengths, "length"), starts = new_indices(given.count + 1)
    cdef Py_ssize_t i, end = 0
    if given.shape is not None:
        raise ValueError(f"{what} must be a flat list, not of shape {given.shape}")
    starts.data[0] = 0
    for i in range(given.count):
        if given.data[i] < 0:
            raise ValueError(f"{what} holds a negative length, {given.data[i]}")
        if given.data[i] > total - end:
            break
        end += given.data[i]
        starts.data[i + 1] = end
    else:
        if end == total:
            return starts
    raise ValueError(f"{what} add up to {sum(given.to_list())}, but there are {total} {units}")


cdef Indices even_starts(Py_ssize_t count, Py_ssize_t length):
    cdef Indices starts = new_indices(count + 1)
    cdef Py_ssize_t i
    for i in range(count + 1):
        starts.data[i] = i * length
    return starts
