from cython cimport floating
from libc.stdint cimport uint64_t


cdef inline uint64_t random_bits(uint64_t key, uint64_t index) noexcept nogil:
    """Number `index` of the SplitMix64 stream that starts at `key`."""
    cdef uint64_t h = key + (index + 1) * <uint64_t>0x9e3779b97f4a7c15ULL
    h = (h ^ (h >> 30)) * <uint64_t>0xbf58476d1ce4e5b9ULL
    h = (h ^ (h >> 27)) * <uint64_t>0x94d049bb133111ebULL
    return h ^ (h >> 31)


cdef int uniform(uint64_t key, double low, double high, floating[:, :, :] out) except -1
cdef int normal(uint64_t key, double mean, double std, floating[:, :, :] out) except -1
cdef int dropout(uint64_t key, double rate, floating[:, :, :] x, floating[:, :, :] out) except -1
