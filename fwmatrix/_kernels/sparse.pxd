from fwmatrix._kernels.blocking cimport Product
from fwmatrix._runtime.core cimport fw_table

cdef enum:
    SAMPLE_RUNS = 16
    SAMPLE_RUN = 32
    SAMPLE = SAMPLE_RUNS * SAMPLE_RUN
    PANEL_VECTORS = 8  # so many sums keep two multipliers busy


cdef int sample_nonzeros(const fw_table* ops, const Product* product) noexcept nogil
# Returns 1 if it ran out of memory.
cdef int multiply_sparse(const fw_table* ops, const Product* product) noexcept nogil
