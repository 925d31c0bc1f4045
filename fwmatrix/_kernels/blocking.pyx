"""One thread's matrix product, cut into blocks for the caches.

A block of b is packed to stay in L2, and six rows of a at a time, in L1, sweep across it.
"""

from fwmatrix._kernels.grid cimport ceil_div, distance, round_up, write
from fwmatrix._runtime.core cimport FW_CARRY_ROW, FW_TILE_ROWS, PACKING, fw_strip, scratch

cdef enum:
    FEW_ROWS = 48  # with these, packed weights arrive from memory no faster than they are used
    SLICE_DEPTH = 64  # so they go in narrow slices that stay in L1 while the next one arrives
    FEWEST_ROWS = 3  # a lower tile has too few sums to keep the multipliers busy
    CACHE_LINE = 64
    FETCHING_STRIPS = 8  # fewer would ask for more than memory delivers; the rest run faster
    BLOCK_ROWS = 96  # of an a that must be packed; its cache lines are then used whole
    RAGGED_ROWS = 36  # more repay packing a b whose rows end within a vector
    IN_PLACE_BYTES = 32768  # an operand that spans no more than L1 gains nothing from packing
    IN_PLACE_PANELS = 2  # nor does an a that meets no more of b than this
    CLASHING_STRIDE = 8192  # unless its lines would all fall into a few sets of L2
    SELDOM_ROWS = 4 * FW_TILE_ROWS  # of a; these read b too few times to repay packing it
    CACHED_BYTES = 4 << 20  # a larger b is in memory, and only packing reads it in long runs


# What goes with one block of b.
cdef struct Block:
    Py_ssize_t rows
    Plane a, c, addend, operand
    char* packed_a  # room to pack a in, or NULL
    const char* carry  # see fw_strip
    fw_map activation
    Py_ssize_t to_next, streams  # the bytes from this block to the next, and how to prefetch it


cdef inline bint is_seldom_read(const Product* p) noexcept nogil:
    """Whether b is better read in place. A second strip must find its panel still in L2."""
    return p.m <= SELDOM_ROWS and p.k * distance(p.b.row) <= CACHED_BYTES and (
        p.m <= FW_TILE_ROWS or p.b.row % (CLASHING_STRIDE // 2) != 0
    )


cdef int multiply_tiles(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t size = ops.itemsize, panel_row = ops.tile_cols * size
    cdef Py_ssize_t block_depth = depth_of_blocks(p.k), block_cols = p.n
    cdef bint is_packed = p.b_packing != UNPACKED
    cdef bint few_rows = is_packed and p.m <= FEW_ROWS
    cdef Py_ssize_t widest = <Py_ssize_t>FW_CARRY_ROW if few_rows else BLOCK_ROW_BYTES
    if p.n * size > widest:
        block_cols = widest // size
    cdef bint pack_a = (
        p.a.col != size and block_depth * distance(p.a.col) > IN_PLACE_BYTES
        and (p.n > IN_PLACE_PANELS * ops.tile_cols or p.a.col % CLASHING_STRIDE == 0)
    )
    cdef bint ragged = p.n & (ops.lanes - 1) != 0
    cdef bint pack_b = not is_packed and (
        p.b.col != size or (ragged and (p.m > RAGGED_ROWS or p.b.row == panel_row))
        or (block_depth * distance(p.b.row) > IN_PLACE_BYTES and not is_seldom_read(p))
    )
    cdef bint in_slices = few_rows and p.m > FW_TILE_ROWS and not pack_a
    cdef Py_ssize_t b_bytes = block_depth * round_up(block_cols * size, panel_row) if pack_b else 0
    cdef char* packed = NULL
    if pack_a or pack_b or in_slices:
        packed = scratch(
            PACKING, b_bytes + pack_a * BLOCK_ROWS * block_depth * size + in_slices * p.m * widest
        )
        if packed == NULL:
            return 1

    cdef fw_strip strip
    cdef Block block
    cdef Py_ssize_t col = 0, level
    cdef Plane b
    cdef bint is_last
    block.rows, block.packed_a, block.carry = p.m, packed + b_bytes if pack_a else NULL, NULL
    block.streams = strip.ahead_step = 0
    strip.b_is_bfloat16 = p.b_packing == BFLOAT16
    if is_packed:
        plan_prefetch(&block, &strip, p.b.row)
    while col < p.n:
        strip.cols = min(block_cols, p.n - col)
        block.c = moved(p.c, 0, col)
        level = 0
        while level < p.k:
            strip.depth = min(block_depth, p.k - level)
            b = moved(p.b, level, col)
            if pack_b:
                ops.pack(strip.depth, strip.cols, ops.tile_cols, b.data, b.row, b.col, packed)
                strip.b, strip.b_depth, strip.b_panel = packed, panel_row, strip.depth * panel_row
            else:
                strip.b, strip.b_depth, strip.b_panel = b.data, b.row, b.col * ops.tile_cols
            block.a = moved(p.a, 0, level)
            block.addend = block.c if level else moved(p.addend, 0, col)
            is_last = level + block_depth >= p.k
            block.activation = p.activation if is_last else NULL
            block.operand = moved(p.operand, 0, col) if is_last else Plane(NULL, 0, 0)
            block.to_next = 0
            if is_packed and not is_last:
                block.to_next = block_depth * b.row
            elif is_packed:
                block.to_next = block_cols * b.col - level * b.row
            if in_slices:
                sweep_slices(ops, &strip, block, packed)
            else:
                sweep(ops, &strip, &block)
            if p.b_sums:
                add_rows(ops, strip, p.b_sums + col * size, level > 0)
            level += block_depth
        col += block_cols
    return 0


cdef void add_rows(const fw_table* ops, fw_strip strip, char* sums, bint adds) noexcept nogil:
    """sums (+)= a row of ones times the block of b that `strip` describes."""
    cdef double one
    write(<char*>&one, ops.itemsize, 1)
    strip.rows, strip.a, strip.a_depth, strip.a_next = 1, <char*>&one, 0, NULL
    strip.c, strip.addend = sums, sums if adds else NULL
    strip.carry, strip.wanted, strip.streams, strip.b_is_bfloat16 = NULL, NULL, 0, False
    ops.strip(&strip)


cdef inline void plan_prefetch(Block* block, fw_strip* strip, Py_ssize_t panel_row) noexcept nogil:
    """Between them, the first strips of one block of packed weights prefetch the next."""
    cdef Py_ssize_t strips = min(ceil_div(block.rows, FW_TILE_ROWS), FETCHING_STRIPS)
    cdef bint needs_two = panel_row > strips * CACHE_LINE and not strip.b_is_bfloat16
    block.streams = 4 if strips == 1 else 2 if needs_two else 1
    strip.ahead_step = ceil_div(panel_row, block.streams * strips)


cdef void sweep_slices(
    const fw_table* ops, fw_strip* strip, Block block, char* sums
) noexcept nogil:
    """`sweep`, over a slice of the depth at a time. Each carries on the last one's sums, so the
    bits are the same."""
    cdef Py_ssize_t cols = strip.cols, left = strip.depth, slice_bytes = SLICE_DEPTH * strip.b_depth
    cdef Block early = block
    early.c, early.to_next = Plane(sums, FW_CARRY_ROW, ops.itemsize), slice_bytes
    early.addend.data, early.activation = NULL, NULL
    strip.depth, strip.cols = SLICE_DEPTH, round_up(cols, ops.lanes)
    while left > SLICE_DEPTH:
        sweep(ops, strip, &early)
        early.a = block.a = moved(block.a, 0, SLICE_DEPTH)
        early.carry = block.carry = sums
        strip.b += slice_bytes
        block.to_next -= slice_bytes
        left -= SLICE_DEPTH
    strip.depth, strip.cols = left, cols
    sweep(ops, strip, &block)


cdef inline void sweep(const fw_table* ops, fw_strip* strip, const Block* block) noexcept nogil:
    """Every row of a against the block of b that `strip` already describes."""
    cdef Py_ssize_t size = ops.itemsize, m = block.rows, row = 0
    cdef Plane a = block.a
    strip.c_row, strip.addend_row = block.c.row, block.addend.row
    strip.wanted_row = block.operand.row
    strip.a_next, strip.b_ahead = NULL, block.to_next
    strip.a_row = size if block.packed_a else a.row
    strip.a_depth = FW_TILE_ROWS * size if block.packed_a else a.col
    while row < m:
        strip.rows = min(FW_TILE_ROWS, m - row)
        if FW_TILE_ROWS < m - row < FW_TILE_ROWS + FEWEST_ROWS and not block.packed_a:
            strip.rows = m - row - FEWEST_ROWS
        strip.a = moved(a, row, 0).data
        if block.packed_a:
            if row % BLOCK_ROWS == 0:
                ops.pack(
                    strip.depth, min(BLOCK_ROWS, m - row), FW_TILE_ROWS, strip.a, a.col, a.row,
                    block.packed_a,
                )
            strip.a = block.packed_a + row % BLOCK_ROWS * strip.depth * size
        elif a.col == size and m > FEW_ROWS:
            strip.a_next = moved(a, row + FW_TILE_ROWS, 0).data if row + FW_TILE_ROWS < m else NULL
        strip.c, strip.addend = moved(block.c, row, 0).data, moved(block.addend, row, 0).data
        strip.carry = block.carry + row * FW_CARRY_ROW if block.carry else NULL
        strip.wanted = moved(block.operand, row, 0).data
        strip.streams = block.streams if row < FETCHING_STRIPS * FW_TILE_ROWS else 0
        ops.strip(strip)
        strip.b_ahead += strip.depth * strip.ahead_step
        if block.activation:  # while the rows are in the L1 cache
            activate(
                block.activation, moved(block.c, row, 0), moved(block.operand, row, 0), strip.rows,
                strip.cols,
            )
        row += strip.rows
