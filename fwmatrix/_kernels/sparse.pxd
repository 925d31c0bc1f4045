from fwmatrix._kernels.blocking cimport Product
from fwmatrix._runtime.core cimport fw_table

cdef enum:
    PANEL_VECTORS = 8  # so many sums keep two multipliers busy


cdef bint choose_sparse(const fw_table* ops, Product* product, bint may_swap) noexcept nogil
# Returns 1 if it ran out of memory.
cdef int multiply_sparse(const fw_table* ops, const Product* product) noexcept nogil
