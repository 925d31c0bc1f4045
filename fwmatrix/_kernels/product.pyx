"""The matrix product.

A block of b is packed to stay in the L2 cache, and six rows of a at a time, in L1, sweep across
it. Each thread packs for itself, so threads never wait for one another. An element's sum is cut
along k alone, and by k alone, so no other split changes its bits.
"""

from fwmatrix._kernels.grid cimport (
    Grid, ceil_div, distance, grid_of, round_up, write
)
from fwmatrix._runtime.core cimport (
    CHUNK_CYCLES, FW_ADD, FW_BEGUN_ROW, FW_COMBINE_WIDTH, FW_TILE_ROWS, PACKING, fw_strip, run,
    scratch, table_for, thread_count
)

cdef enum:
    BLOCK_DEPTH = 256  # six such rows of a take at most 12 KB of L1
    BLOCK_ROW_BYTES = 1024  # a block of b is 256 KB: half of a small L2
    FEW_ROWS = 48  # with these, packed weights arrive from memory no faster than they are used
    SLICE_DEPTH = 64  # so they go in narrow slices that stay in L1, and leave the way in free
    CACHE_LINE = 64
    FETCHING_STRIPS = 8  # fewer would ask for more than memory delivers; the rest run faster
    BLOCK_ROWS = 96  # of an a that must be packed; its cache lines are then used whole
    PART_ROWS = 768  # packing b again for each part costs under 1%
    PACKED_PART_ROWS = 192  # with no packing to repeat, smaller parts balance better
    IN_PLACE_BYTES = 32768  # an operand that spans no more than L1 gains nothing from packing
    TINY_TERMS = 256  # up to here, planning and packing cost more than the arithmetic
    TINY_DEPTH = 16  # a longer sum would wait on its one accumulator
    PARTS_TO_BALANCE = 4  # with this many parts for each thread, an odd one matters little


cdef struct Job:
    const fw_table* ops
    Product product
    Py_ssize_t a_sheet, b_sheet, c_sheet  # strides from one matrix of a stack to the next
    Py_ssize_t row_parts, col_parts


# What goes with one block of b.
cdef struct Block:
    Py_ssize_t rows
    Plane a, c, addend
    char* packed_a  # room to pack a in, or NULL
    const char* begun  # see fw_strip
    fw_map activation
    Py_ssize_t to_next, streams  # the bytes from this block to the next, and how to prefetch it


cdef int multiply(
    floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] addend, bint add,
    floating[:, :, :] out,
) except -1:
    """out = a b, plus addend if `add`. Stacks broadcast, and addend may be one row.

    k > 0; out is contiguous and overlaps nothing.
    """
    cdef fw_strip whole
    if (
        out.shape[0] == 1 and b.strides[2] == sizeof(floating) and not add
        and a.shape[2] <= TINY_DEPTH and a.shape[1] * b.shape[2] * a.shape[2] <= TINY_TERMS
    ):
        whole.rows, whole.depth, whole.cols = a.shape[1], a.shape[2], b.shape[2]
        whole.a, whole.a_row, whole.a_depth = a._data, a.strides[1], a.strides[2]
        whole.b, whole.b_depth = b._data, b.strides[1]
        whole.c, whole.c_row = out._data, out.strides[1]
        table_for(sizeof(floating)).tiny(&whole)
        return 0

    cdef Grid left = grid_of(a), right = grid_of(b), result = grid_of(out), extra = grid_of(addend)
    cdef Py_ssize_t size = sizeof(floating)
    cdef Job job
    cdef Product* p = &job.product
    job.ops = table_for(size)
    p.m, p.k, p.n = a.shape[1], a.shape[2], b.shape[2]
    p.a, p.b, p.c = plane_of(&left), plane_of(&right), plane_of(&result)
    p.addend = plane_of(&extra) if add else Plane(NULL, 0, 0)
    p.b_is_packed, p.activation = False, NULL
    job.a_sheet, job.b_sheet, job.c_sheet = left.strides[0], right.strides[0], result.strides[0]

    if p.n == 1 and p.m > 1 and not add:  # a v = (v' a')'
        p.m, p.n = 1, p.m
        p.a, p.b = Plane(p.b.data, 0, p.b.row), Plane(p.a.data, p.a.col, p.a.row)
        job.a_sheet, job.b_sheet = job.b_sheet, job.a_sheet
    return start(&job, out.shape[0])


cdef int project(
    const fw_table* ops, floating[:, :, :] x, Plane w, bint is_packed, char* bias,
    fw_map activation, floating[:, :, :] out,
) except -1:
    """out = activation(x w + bias), for tables that are not empty. Either may be NULL."""
    cdef Grid inputs = grid_of(x), result = grid_of(out)
    cdef Product p = Product(
        x.shape[1], out.shape[2], x.shape[2], plane_of(&inputs), w, plane_of(&result),
        Plane(bias, 0, ops.itemsize), is_packed, activation,
    )
    return multiply_shared(ops, &p)


cdef int multiply_shared(const fw_table* ops, const Product* product) except -1:
    """The product on all the threads, for m, n, k > 0."""
    cdef Job job = Job(ops, product[0], 0, 0, 0, 1, 1)
    return start(&job, 1)


cdef int start(Job* job, Py_ssize_t sheets) except -1:
    cdef const Product* p = &job.product
    cdef double outputs = <double>sheets * p.m * p.n
    cdef double cycles = outputs * p.k / (2 * job.ops.lanes) + outputs
    cycles = max(cycles, <double>sheets * p.k * p.n * job.ops.itemsize / 16)  # to read b
    if sheets == 1 and cycles < 2 * CHUNK_CYCLES:
        if multiply_here(job.ops, p):
            raise MemoryError("no memory to pack an operand")
        return 0
    if is_one_row(job.ops, p):
        split_row(job, sheets)
    else:
        split(job, sheets, cycles)
    return run(part_task, job, sheets * job.row_parts * job.col_parts, cycles)


cdef Plane pack_whole(
    const fw_table* ops, Py_ssize_t k, Py_ssize_t n, Plane b, char* packed
) except *:
    """Packs a b that many products will use, into k round_up(n, tile_cols) elements.

    With the strides returned, a column that starts a panel is found as in a plain matrix.
    """
    cdef Job job
    job.ops, job.product.k, job.product.n, job.product.b = ops, k, n, b
    job.product.c = Plane(packed, ops.tile_cols * ops.itemsize, k * ops.itemsize)
    run(pack_task, &job, ceil_div(n, ops.tile_cols), <double>k * n / 2)
    return job.product.c


cdef int pack_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const Product* p = &job.product
    cdef Py_ssize_t width = job.ops.tile_cols, col = first * width
    job.ops.pack(
        p.k, min(stop * width, p.n) - col, width, moved(p.b, 0, col).data, p.b.row, p.b.col,
        moved(p.c, 0, col).data,
    )
    return 0


cdef inline Plane plane_of(const Grid* grid) noexcept nogil:
    cdef Py_ssize_t col = grid.itemsize if grid.shape[2] == 1 else grid.strides[2]
    return Plane(grid.data, grid.strides[1], col)


cdef inline Plane moved(Plane plane, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    if plane.data != NULL:
        plane.data += rows * plane.row + cols * plane.col
    return plane


cdef inline Py_ssize_t boundary(
    Py_ssize_t part, Py_ssize_t parts, Py_ssize_t total, Py_ssize_t unit
) noexcept nogil:
    """Where a part starts, when total is cut evenly at multiples of unit."""
    if part == 0 or part == parts:
        return total if part else 0
    return min(total, ceil_div(total, unit) * part // parts * unit)


cdef void split(Job* job, Py_ssize_t sheets, double cycles) noexcept nogil:
    cdef const Product* p = &job.product
    cdef Py_ssize_t parts, threads = thread_count()
    job.row_parts = job.col_parts = 1
    if cycles < 2 * CHUNK_CYCLES:
        return
    job.row_parts = ceil_div(p.m, PACKED_PART_ROWS if p.b_is_packed else PART_ROWS)
    job.col_parts = ceil_div(p.n * job.ops.itemsize, BLOCK_ROW_BYTES)
    while True:
        parts = sheets * job.row_parts * job.col_parts
        if parts % threads == 0 or parts >= PARTS_TO_BALANCE * threads:
            return
        if cycles < (parts + 1) * CHUNK_CYCLES:
            return
        if p.m // job.row_parts > p.n // job.col_parts:
            job.row_parts += 1
        else:
            job.col_parts += 1


cdef Product part_of(const Job* job, Py_ssize_t item) noexcept nogil:
    cdef Product p = job.product
    cdef Py_ssize_t row_part = 0, col_part = 0, sheet = item
    if job.row_parts * job.col_parts > 1:
        col_part = item % job.col_parts
        row_part = item // job.col_parts % job.row_parts
        sheet = item // (job.col_parts * job.row_parts)
    cdef Py_ssize_t row = boundary(row_part, job.row_parts, p.m, FW_TILE_ROWS)
    cdef Py_ssize_t col = boundary(col_part, job.col_parts, p.n, job.ops.tile_cols)
    p.m = boundary(row_part + 1, job.row_parts, p.m, FW_TILE_ROWS) - row
    p.n = boundary(col_part + 1, job.col_parts, p.n, job.ops.tile_cols) - col
    p.a.data += sheet * job.a_sheet + row * p.a.row
    p.b.data += sheet * job.b_sheet + col * p.b.col
    p.c.data += sheet * job.c_sheet + row * p.c.row + col * job.ops.itemsize
    p.addend = moved(p.addend, row, col)
    return p


cdef int part_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Product part
    cdef Py_ssize_t item
    for item in range(first, stop):
        part = part_of(job, item)
        if part.m == 0 or part.n == 0:
            continue
        if is_one_row(job.ops, &job.product):  # by the whole, or the split would change the bits
            multiply_row(job.ops, &part)
        elif multiply_tiles(job.ops, &part):
            return 1
    return 0


cdef int multiply_here(const fw_table* ops, const Product* p) noexcept nogil:
    """The product on the calling thread, for m, n, k > 0. Returns 1 if out of memory."""
    if is_one_row(ops, p):
        multiply_row(ops, p)
        return 0
    return multiply_tiles(ops, p)


cdef int multiply_tiles(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t size = ops.itemsize, panel_row = ops.tile_cols * size
    cdef Py_ssize_t block_depth = p.k, block_cols = p.n
    if p.k > BLOCK_DEPTH:  # even blocks, rather than a short last one
        block_depth = round_up(ceil_div(p.k, ceil_div(p.k, BLOCK_DEPTH)), 8)
    cdef bint few_rows = p.b_is_packed and p.m <= FEW_ROWS
    cdef Py_ssize_t widest = <Py_ssize_t>FW_BEGUN_ROW if few_rows else BLOCK_ROW_BYTES
    if p.n * size > widest:
        block_cols = widest // size
    cdef bint pack_a = p.a.col != size and block_depth * distance(p.a.col) > IN_PLACE_BYTES
    cdef bint pack_b = not p.b_is_packed and (
        p.b.col != size or p.n & (ops.lanes - 1) != 0
        or block_depth * distance(p.b.row) > IN_PLACE_BYTES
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
    block.rows, block.packed_a, block.begun = p.m, packed + b_bytes if pack_a else NULL, NULL
    block.streams = strip.ahead_step = 0
    if p.b_is_packed:
        plan_prefetch(&block, &strip, panel_row)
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
            block.activation = p.activation if level + block_depth >= p.k else NULL
            block.to_next = 0
            if p.b_is_packed and level + block_depth < p.k:
                block.to_next = block_depth * b.row
            elif p.b_is_packed:
                block.to_next = block_cols * b.col - level * b.row
            if in_slices:
                sweep_slices(ops, &strip, block, packed)
            else:
                sweep(ops, &strip, &block)
            level += block_depth
        col += block_cols
    return 0


cdef inline void plan_prefetch(Block* block, fw_strip* strip, Py_ssize_t panel_row) noexcept nogil:
    """Between them, the first strips of one block of packed weights prefetch the next."""
    cdef Py_ssize_t strips = min(ceil_div(block.rows, FW_TILE_ROWS), FETCHING_STRIPS)
    block.streams = 4 if strips == 1 else 2 if panel_row > strips * CACHE_LINE else 1
    strip.ahead_step = ceil_div(panel_row, block.streams * strips)


cdef void sweep_slices(
    const fw_table* ops, fw_strip* strip, Block block, char* sums
) noexcept nogil:
    """`sweep`, over a slice of the depth at a time. Each carries on the last one's sums, so the
    bits are the same."""
    cdef Py_ssize_t cols = strip.cols, left = strip.depth, slice_bytes = SLICE_DEPTH * strip.b_depth
    cdef Block early = block
    early.c, early.to_next = Plane(sums, FW_BEGUN_ROW, ops.itemsize), slice_bytes
    early.addend.data, early.activation = NULL, NULL
    strip.depth, strip.cols = SLICE_DEPTH, round_up(cols, ops.lanes)
    while left > SLICE_DEPTH:
        sweep(ops, strip, &early)
        early.a = block.a = moved(block.a, 0, SLICE_DEPTH)
        early.begun = block.begun = sums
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
    strip.a_next, strip.b_ahead = NULL, block.to_next
    strip.a_row = size if block.packed_a else a.row
    strip.a_depth = FW_TILE_ROWS * size if block.packed_a else a.col
    while row < m:
        strip.rows = min(FW_TILE_ROWS, m - row)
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
        strip.begun = block.begun + row * FW_BEGUN_ROW if block.begun else NULL
        strip.streams = block.streams if row < FETCHING_STRIPS * FW_TILE_ROWS else 0
        ops.strip(strip)
        strip.b_ahead += strip.depth * strip.ahead_step
        if block.activation:  # while the rows are in the L1 cache
            activate(block.activation, strip.c, strip.rows, strip.cols, block.c.row, size)
        row += FW_TILE_ROWS


cdef void split_row(Job* job, Py_ssize_t sheets) noexcept nogil:
    cdef Py_ssize_t n = job.product.n, parts = ceil_div(n, FW_COMBINE_WIDTH)
    job.row_parts = 1
    job.col_parts = parts
    if sheets == 1 and n * job.product.k >= CHUNK_CYCLES:
        job.col_parts = round_up(parts, thread_count())


cdef inline bint is_one_row(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t size = ops.itemsize
    return (
        p.m == 1 and p.a.col == size and (p.b.row == size or p.b.col == size)
        and not p.b_is_packed and p.addend.data != p.c.data
    )


cdef void multiply_row(const fw_table* ops, const Product* p) noexcept nogil:
    """One row times a matrix, which is read once, in place, in the order that it is stored."""
    cdef Py_ssize_t j = 0, size = ops.itemsize
    if p.b.row == size:
        for j in range(p.n):
            write(p.c.data + j * size, size, ops.dot(p.k, p.a.data, p.b.data + j * p.b.col))
    else:
        while j < p.n:
            ops.combine(
                min(FW_COMBINE_WIDTH, p.n - j), p.k, p.b.data + j * size, p.b.row, NULL, p.a.data,
                p.c.data + j * size,
            )
            j += FW_COMBINE_WIDTH
    if p.addend.data != NULL:
        ops.map[<int>FW_ADD](p.n, p.c.data, False, p.addend.data, False, p.c.data)
    if p.activation:
        p.activation(p.n, p.c.data, False, p.c.data, False, p.c.data)
