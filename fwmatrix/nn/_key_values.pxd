cimport cython

from fwmatrix._kernels.pages cimport Page
from fwmatrix._matrix.matrix cimport Matrix


@cython.final
cdef class SharedPage:
    cdef Page page
    cdef Py_ssize_t filled  # the tokens that any of its holders has written


@cython.final
cdef class History:
    cdef tuple pages  # a SharedPage for each span, but for the first `dropped`
    cdef Py_ssize_t length, dropped, earliest
    cdef Matrix trace  # what a tape follows in place of the keys and values; or None


@cython.final
cdef class KeyValues:
    cdef History history
    cdef Py_ssize_t room


cdef tuple read_caches(caches, Py_ssize_t count)
cdef Py_ssize_t read_window(window) except -1
cdef int check_fits(History history, const Page* wanted) except -1
cdef int record_cached(Matrix out, tuple operands) except -1
