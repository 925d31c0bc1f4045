cimport cython


@cython.final
cdef class Indices:
    cdef Py_ssize_t* data
    cdef Py_ssize_t count, room  # its user may lower the count
    cdef tuple shape  # as given, where that was two axes; otherwise None

    cdef list to_list(self)


cdef Indices new_indices(Py_ssize_t count)
cdef Indices read_indices(values, str what)
cdef Indices read_starts(lengths, Py_ssize_t total, str what, str units)
cdef Indices even_starts(Py_ssize_t count, Py_ssize_t length)


cdef inline int check_index(str what, Py_ssize_t value, Py_ssize_t limit) except -1:
    if not 0 <= value < limit:
        raise ValueError(f"{what} {value} is out of range: it must be at least 0 and below {limit}")
    return 0
