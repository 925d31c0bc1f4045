from libc.stdint cimport uint64_t


cdef uint64_t draw_key(seed) except? 0
