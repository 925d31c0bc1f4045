from fwmatrix._kernels.attention cimport Sequences
from fwmatrix._kernels.grid cimport Grid


cdef bint is_one_step(const Sequences* s) noexcept
cdef int attend_one_step(const Sequences* s, Grid q, Grid k, Grid v, Grid out) except -1
