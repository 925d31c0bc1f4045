"""A product with an operand that is largely zeros, as after a ReLU, whose terms it skips.

The other terms are added in the tile's order, so the result is the tile's but for a zero's sign.
A slice of a panel of b stays in L1, and each row of a takes from it only the rows that it needs.
"""

from libc.math cimport isfinite
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from fwmatrix._kernels.blocking cimport Plane, activate, add_rows, depth_of_blocks, moved
from fwmatrix._kernels.grid cimport boundary, ceil_div, round_up
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_SPARSE_DEPTH, PACKING, fw_band, fw_sparse_strip, fw_strip, scratch
)


cdef extern from *:
    int count_bits "__builtin_popcountll"(uint64_t mask) nogil


cdef enum:
    BLOCK_ROWS = 64  # enough to repay bringing a slice into L1
    SLICE_BYTES = 24576  # three quarters of L1


# A block of b, packed in panels of nearly equal width.
cdef struct Block:
    Py_ssize_t level, depth, panels, slice_depth
    char* b
    char* sums  # (BLOCK_ROWS, n), in the same panels
    char* slice  # room for a slice of a, if its rows are not contiguous
    bint is_finite  # if not, no term can be skipped: 0 times infinity is NaN


cdef int sample_nonzeros(const fw_table* ops, const Product* p) noexcept nogil:
    """Among SAMPLE elements, in short runs along the diagonal of an a with no gaps one way."""
    cdef Py_ssize_t size = ops.itemsize
    cdef Py_ssize_t down = p.m // SAMPLE_RUNS, across = p.k // SAMPLE_RUNS
    if p.a.col == size:
        across = (p.k - SAMPLE_RUN) // SAMPLE_RUNS
    else:
        down = (p.m - SAMPLE_RUN) // SAMPLE_RUNS
    cdef uint64_t[SAMPLE_RUNS] masks
    cdef fw_band runs = fw_band(
        SAMPLE_RUNS, SAMPLE_RUN, p.a.data, down * p.a.row + across * p.a.col, NULL, 0
    )
    cdef int i, found = 0
    ops.mark_nonzeros(&runs, masks)
    for i in range(SAMPLE_RUNS):
        found += count_bits(masks[i])
    return found


cdef int multiply_sparse(const fw_table* ops, const Product* product) noexcept nogil:
    """On the calling thread, for a part of a product that `choose_path` sent here."""
    cdef Product p = product[0]
    cdef Py_ssize_t size = ops.itemsize, vector = ops.lanes * size, i
    cdef Py_ssize_t vectors = ceil_div(p.n, ops.lanes), block_depth = depth_of_blocks(p.k)
    cdef Py_ssize_t row_bytes = vectors * vector, slice_bytes = BLOCK_ROWS * FW_SPARSE_DEPTH * size
    cdef bint is_swapped = p.c.col != size
    cdef Block block
    # Rounded so that none is wider than FW_SPARSE_VECTORS, or needlessly narrow.
    block.panels = max((vectors + PANEL_VECTORS // 2 - 1) // PANEL_VECTORS, 1)
    block.slice_depth = min(
        SLICE_BYTES // (ceil_div(vectors, block.panels) * vector) // 8 * 8, FW_SPARSE_DEPTH
    )
    block.slice = scratch(
        PACKING, slice_bytes + (BLOCK_ROWS + block_depth + is_swapped * p.m) * row_bytes
    )
    if block.slice == NULL:
        return 1
    block.sums = block.slice + slice_bytes
    block.b = block.sums + BLOCK_ROWS * row_bytes
    if is_swapped:
        p.c = Plane(block.b + block_depth * row_bytes, row_bytes, size)
    block.level = 0
    while block.level < p.k:
        block.depth = min(block_depth, p.k - block.level)
        pack_block(ops, &p, &block)
        for i in range(ceil_div(p.m, BLOCK_ROWS)):
            sweep(ops, &p, &block, i * BLOCK_ROWS)
            if p.a_sums:
                add_columns(ops, &p, &block, i * BLOCK_ROWS)
            if is_swapped and block.level + block.depth == p.k:
                write_columns(ops, &p, &block, i * BLOCK_ROWS, product.c)
        block.level += block_depth
    return 0


cdef void pack_block(const fw_table* ops, const Product* p, Block* block) noexcept nogil:
    cdef Py_ssize_t panel, col, width, size = ops.itemsize
    cdef char* packed
    cdef fw_strip strip
    memset(&strip, 0, sizeof(strip))
    strip.depth, strip.b_panel = block.depth, ops.tile_cols * size
    for panel in range(block.panels):
        col = boundary(panel, block.panels, p.n, ops.lanes)
        strip.cols = boundary(panel + 1, block.panels, p.n, ops.lanes) - col
        width, packed = round_up(strip.cols, ops.lanes), block.b + col * block.depth * size
        ops.pack(
            block.depth, strip.cols, width, moved(p.b, block.level, col).data, p.b.row, p.b.col,
            packed,
        )
        if p.b_sums:
            strip.b, strip.b_depth = packed, width * size
            add_rows(ops, strip, p.b_sums + col * size, block.level > 0)
    block.is_finite = isfinite(ops.sum(block.depth * round_up(p.n, ops.lanes), block.b))


cdef void sweep(
    const fw_table* ops, const Product* p, const Block* block, Py_ssize_t row
) noexcept nogil:
    """Some rows of a, from `row` on, against the block."""
    cdef Py_ssize_t size = ops.itemsize, done = 0, depth, panel, col, i
    cdef Plane a, c = moved(p.c, row, 0), addend = c if block.level else moved(p.addend, row, 0)
    cdef uint64_t[BLOCK_ROWS] masks
    cdef fw_band band
    cdef fw_sparse_strip s
    cdef bint is_last
    s.rows, s.masks, s.c_row, s.addend_row = min(BLOCK_ROWS, p.m - row), masks, c.row, addend.row
    s.ahead_row = p.a.row if p.a.col == size else p.a.col
    while done < block.depth:
        depth = min(block.slice_depth, block.depth - done)
        is_last = done + depth == block.depth
        a = moved(p.a, row, block.level + done)
        s.ahead = <uintptr_t>a.data + (s.rows * a.row - done * a.col if is_last else depth * a.col)
        if a.col != size:
            ops.pack(s.rows, depth, FW_SPARSE_DEPTH, a.data, a.row, a.col, block.slice)
            a = Plane(block.slice, FW_SPARSE_DEPTH * size, size)
        if block.is_finite:
            band = fw_band(s.rows, depth, a.data, a.row, NULL, 0)
            ops.mark_nonzeros(&band, masks)
        else:
            for i in range(s.rows):
                masks[i] = ~<uint64_t>0 >> (FW_SPARSE_DEPTH - depth)
        s.a, s.a_row, s.resumes = a.data, a.row, done > 0
        for panel in range(block.panels):
            col = boundary(panel, block.panels, p.n, ops.lanes)
            s.cols = boundary(panel + 1, block.panels, p.n, ops.lanes) - col
            s.b = block.b + (col * block.depth + done * round_up(s.cols, ops.lanes)) * size
            s.sums = block.sums + col * BLOCK_ROWS * size
            s.c, s.addend = c.data + col * size if is_last else NULL, moved(addend, 0, col).data
            ops.sparse_strip(&s)
            s.ahead = 0
        done += depth
    if p.activation and block.level + block.depth == p.k:
        activate(p.activation, c, moved(p.operand, row, 0), s.rows, p.n)


cdef void add_columns(
    const fw_table* ops, const Product* p, const Block* block, Py_ssize_t row
) noexcept nogil:
    """a_sums (+)= the sum of the block's columns of a, which are contiguous."""
    cdef Py_ssize_t rows = min(BLOCK_ROWS, p.m - row)
    cdef char* totals = p.a_sums + row * ops.itemsize
    cdef char* sums = block.slice if block.level else totals
    ops.combine(rows, block.depth, moved(p.a, row, block.level).data, p.a.col, NULL, NULL, sums)
    if block.level:
        ops.map[<int>FW_ADD](rows, totals, False, sums, False, totals)


cdef void write_columns(
    const fw_table* ops, const Product* p, const Block* block, Py_ssize_t row, Plane c
) noexcept nogil:
    """Copies finished rows to a c whose columns are contiguous."""
    cdef Py_ssize_t rows = min(BLOCK_ROWS, p.m - row), size = ops.itemsize, j
    ops.pack(p.n, rows, BLOCK_ROWS, moved(p.c, row, 0).data, size, p.c.row, block.sums)
    for j in range(p.n):
        memcpy(moved(c, row, j).data, block.sums + j * BLOCK_ROWS * size, rows * size)
