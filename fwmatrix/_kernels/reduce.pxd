from cython cimport floating


cdef enum Reduction:
    SUM, LARGEST, SMALLEST, WHERE_LARGEST, WHERE_SMALLEST


cdef int reduce(Reduction kind, floating[:, :, :] x, floating[:, :, :] out) except -1
cdef int locate(Reduction kind, floating[:, :, :] x, Py_ssize_t* places) except -1
cdef double sum_of_squares(floating[:, :, :] x) except? -1
