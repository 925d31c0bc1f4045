from fwmatrix._kernels.grid cimport Grid
from fwmatrix._kernels.scores cimport Sequences


cdef int attend(const Sequences* sequences, Grid q, Grid k, Grid v, Grid out) except -1
