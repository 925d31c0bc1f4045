"""Choosing elements. A mask is bytes, true where not 0; no loop here branches on one."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from fwmatrix._kernels.grid cimport element_count, for_broadcast, grid_of, row_count
from fwmatrix._runtime.core cimport run

ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    MASK, YES, NO, OUT


cdef int choose(
    Grid mask, floating[:, :, :] yes, floating[:, :, :] no, floating[:, :, :] out
) except -1:
    """out = yes where the mask is true, and no elsewhere. All broadcast, and `no` may be out."""
    cdef Grid[4] grids
    grids[MASK], grids[YES], grids[NO], grids[OUT] = (
        for_broadcast(mask), grid_of(yes), grid_of(no), grid_of(out)
    )
    cdef Py_ssize_t elements = element_count(&grids[OUT])
    return run(choose_task, grids, row_count(&grids[OUT]) if elements else 0, 2.0 * elements)


cdef int choose_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Grid* grids = <const Grid*>context
    cdef Py_ssize_t row, rows = grids[OUT].shape[1], sheet = first // rows, each
    cdef char* places[4]
    row = first % rows
    for _ in range(stop - first):
        for each in range(4):
            places[each] = (
                grids[each].data + sheet * grids[each].strides[0] + row * grids[each].strides[1]
            )
        if grids[OUT].itemsize == 4:
            choose_row(grids, places, <uint32_t*>places[OUT])
        else:
            choose_row(grids, places, <uint64_t*>places[OUT])
        row += 1
        if row == rows:
            row, sheet = 0, sheet + 1
    return 0


cdef inline void choose_row(const Grid* grids, char** places, word* out) noexcept nogil:
    cdef const char* mask = places[MASK]
    cdef const word* yes = <const word*>places[YES]
    cdef const word* no = <const word*>places[NO]
    cdef Py_ssize_t i, size = sizeof(word), mask_step = grids[MASK].strides[2]
    cdef Py_ssize_t yes_step = grids[YES].strides[2] // size, no_step = grids[NO].strides[2] // size
    cdef Py_ssize_t out_step = grids[OUT].strides[2] // size, n = grids[OUT].shape[2]
    cdef word chosen
    for i in range(n):
        chosen = -<word>(mask[i * mask_step] != 0)
        out[i * out_step] = (yes[i * yes_step] & chosen) | (no[i * no_step] & ~chosen)


cdef Py_ssize_t count_true(const char* mask, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, total = 0
    for i in range(n):
        total += mask[i] != 0
    return total


cdef void compress(const char* mask, floating[:, :, :] x, floating[:, :, :] out) noexcept nogil:
    """x's elements where the mask is true, until the vector out is full. All are contiguous."""
    cdef const floating* source = <const floating*>x._data
    cdef floating* target = <floating*>out._data
    cdef Py_ssize_t i, filled = 0, room = out.shape[2]
    for i in range(x.shape[0] * x.shape[1] * x.shape[2]):
        if filled == room:
            break
        target[filled] = source[i]
        filled += mask[i] != 0


cdef void keep_triangle(floating[:, :, :] x, Py_ssize_t offset, bint lower) noexcept nogil:
    """Clears what lies above, or below, the diagonal `offset`. x is contiguous and not empty."""
    cdef Py_ssize_t sheet, i, edge, n = x.shape[2]
    for sheet in range(x.shape[0]):
        for i in range(x.shape[1]):
            edge = min(max(i + offset + lower, 0), n)
            if lower:
                memset(&x[sheet, i, 0] + edge, 0, (n - edge) * sizeof(floating))
            else:
                memset(&x[sheet, i, 0], 0, edge * sizeof(floating))
