"""Ids and lengths. They are copied, so that no other thread can change them once checked."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_CheckExact
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memcpy

import numbers

import numpy as np


@cython.final
cdef class Indices:
    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef list to_list(self):
        return [self.data[i] for i in range(self.count)]


cdef Indices new_indices(Py_ssize_t count):
    cdef Indices indices = Indices.__new__(Indices)
    if 0 <= count <= PY_SSIZE_T_MAX // 8:
        indices.data = <Py_ssize_t*>PyMem_Malloc(count * sizeof(Py_ssize_t))
    if indices.data == NULL:
        raise MemoryError(f"no memory for {count} indices")
    indices.count = count
    return indices


cdef Indices read_indices(values, str what):
    """From a list, nested lists of one length, or an integer buffer of one or two axes."""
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

    try:
        array = np.array(values)
    except ValueError:
        raise ValueError(f"each {what} must be an integer, but the rows are ragged") from None
    shape = array.shape
    if not 1 <= len(shape) <= 2:
        raise TypeError(f"expected a list with an integer for each {what}, not {values!r:.60}")
    if array.dtype.kind != "i" and (array.dtype.kind != "u" or array.dtype.itemsize == 8):
        array = np.array(values, dtype=object).reshape(shape)
        for item in array.flat:
            if isinstance(item, bool) or not isinstance(item, numbers.Integral):
                raise TypeError(f"each {what} must be an integer, not {item!r:.60}")
            if abs(item) > PY_SSIZE_T_MAX:
                raise ValueError(f"{what} {item} is out of range")
    cdef const Py_ssize_t[::1] flat = np.require(array.ravel(), np.intp, "CA")
    indices = new_indices(flat.shape[0])
    if indices.count:
        memcpy(indices.data, &flat[0], indices.count * sizeof(Py_ssize_t))
    indices.shape = shape if len(shape) == 2 else None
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
