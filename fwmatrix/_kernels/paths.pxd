from fwmatrix._kernels.blocking cimport Product
from fwmatrix._runtime.core cimport fw_table


cdef enum Path:
    TINY  # both operands are read in place, with no planning
    DOTS  # a few rows of a, against b's contiguous columns
    ROW_SUMS  # one row of a weighs b's contiguous rows
    PACKED_ROW  # one row, with weights that are packed
    SPARSE  # a's zeros are skipped
    TILES  # blocks are packed for the caches, and swept by the register tile


cdef Path choose_path(const fw_table* ops, Product* p, bint may_turn) noexcept nogil

# On the calling thread, for m, n, k > 0. Each returns 1 if it ran out of memory.
cdef int multiply_by(Path path, const fw_table* ops, const Product* p) noexcept nogil
cdef int multiply_here(const fw_table* ops, Product* p) noexcept nogil
cdef int multiply_tiny(
    const fw_table* ops, const Product* p, Py_ssize_t sheets, Py_ssize_t a_sheet,
    Py_ssize_t b_sheet, Py_ssize_t c_sheet,
) noexcept nogil

cdef enum:
    TINY_TERMS = 256  # up to here, planning and packing cost more than the arithmetic
    TINY_SIDE = 8  # and so they do if no side is longer than this
    TINY_DEPTH = 16  # a longer sum would wait on its one accumulator


cdef inline bint is_tiny(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k) noexcept nogil:
    return max(m, n, k) <= TINY_SIDE or (k <= TINY_DEPTH and m * n * k <= TINY_TERMS)
