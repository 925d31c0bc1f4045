"""The matrix product: its shapes, and its split over the threads.

Each thread packs for itself, so threads never wait for one another. An element's sum is cut along
k alone, and by k alone, so no other split changes its bits.
"""

from fwmatrix._kernels.blocking cimport (
    BLOCK_ROW_BYTES, goes_by_rows, moved, multiply_here, multiply_rows, multiply_tiles,
    plain_product, plane_of, suits_dots
)
from fwmatrix._kernels.grid cimport Grid, boundary, ceil_div, grid_of, round_up
from fwmatrix._kernels.sparse cimport PANEL_VECTORS, choose_sparse, multiply_sparse
from fwmatrix._runtime.core cimport (
    FW_COMBINE_WIDTH, FW_TILE_ROWS, SHARE_CYCLES, fw_strip, run, table_for, threads_for
)

cdef enum:
    PART_ROWS = 768  # packing b again for each part costs under 1%
    PACKED_PART_ROWS = 192  # with no packing to repeat, smaller parts balance better
    TINY_TERMS = 256  # up to here, planning and packing cost more than the arithmetic
    TINY_DEPTH = 16  # a longer sum would wait on its one accumulator
    PARTS_TO_BALANCE = 4  # with this many parts for each thread, an odd one matters little
    FEWEST_TO_TRANSPOSE = 64  # rows of a, which repay a transposed copy of b
    DEPTH_TO_TRANSPOSE = 12  # for each column of b, which repays a transposed copy of the result


cdef struct Job:
    const fw_table* ops
    Product product
    Py_ssize_t a_sheet, b_sheet, c_sheet  # strides from one matrix of a stack to the next
    Py_ssize_t row_parts, col_parts
    Py_ssize_t depth_parts  # if above 1, the stack's matrices are these parts of one sum
    bint skips_zeros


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
    job.ops, job.depth_parts = table_for(size), 1
    p[0] = plain_product(
        a.shape[1], b.shape[2], a.shape[2], plane_of(&left), plane_of(&right), plane_of(&result)
    )
    if add:
        p.addend = plane_of(&extra)
    job.a_sheet, job.b_sheet, job.c_sheet = left.strides[0], right.strides[0], result.strides[0]

    if p.n == 1 and p.m > 1 and not add:  # a v = (v' a')'
        p.m, p.n = 1, p.m
        p.a, p.b = Plane(p.b.data, 0, p.b.row), Plane(p.a.data, p.a.col, p.a.row)
        job.a_sheet, job.b_sheet = job.b_sheet, job.a_sheet
    return start(&job, out.shape[0])


cdef bint is_narrow(const Grid* a, Py_ssize_t n) noexcept:
    """Whether n columns of b leave so many lanes idle that (b' a')' is quicker, with its copies."""
    if a.shape[1] < FEWEST_TO_TRANSPOSE:
        return False
    cdef const fw_table* ops = table_for(a.itemsize)
    if not 1 < n <= ops.lanes // 2:
        return False
    if a.strides[1] == a.itemsize:  # the tile then takes whole vectors of a's columns
        return a.shape[2] >= DEPTH_TO_TRANSPOSE * n
    return suits_dots(ops, n, a.shape[2])


cdef int project(
    const fw_table* ops, floating[:, :, :] x, Plane w, bint is_packed, char* bias,
    fw_map activation, floating[:, :, :] out,
) except -1:
    """out = activation(x w + bias), for tables that are not empty. Either may be NULL."""
    cdef Grid inputs = grid_of(x), result = grid_of(out)
    cdef Product p = plain_product(
        x.shape[1], out.shape[2], x.shape[2], plane_of(&inputs), w, plane_of(&result)
    )
    p.addend, p.b_is_packed, p.activation = Plane(bias, 0, ops.itemsize), is_packed, activation
    return multiply_shared(ops, &p)


cdef int multiply_shared(const fw_table* ops, const Product* product) except -1:
    """The product on all the threads, for m, n, k > 0."""
    return multiply_in_parts(ops, product, 1, 0)


cdef int multiply_in_parts(
    const fw_table* ops, const Product* product, Py_ssize_t parts, Py_ssize_t stride
) except -1:
    """Cuts k into even parts, none empty. Part i's c and b_sums are i `stride` bytes further on."""
    cdef Job job = Job(ops, product[0], 0, 0, stride, 1, 1, parts, False)
    return start(&job, parts)


cdef int start(Job* job, Py_ssize_t sheets) except -1:
    cdef const Product* p = &job.product
    cdef double outputs = <double>sheets * p.m * p.n
    cdef double depth = <double>p.k / job.depth_parts
    cdef double cycles = outputs * depth / (2 * job.ops.lanes) + outputs
    cycles = max(cycles, sheets * depth * p.n * job.ops.itemsize / 16)  # to read b
    if sheets == 1 and cycles < 2 * SHARE_CYCLES:  # planning would cost as much as the work
        if multiply_here(job.ops, p):
            raise MemoryError("no memory to pack an operand")
        return 0
    job.skips_zeros = choose_sparse(job.ops, &job.product, sheets == job.depth_parts)
    if goes_by_rows(job.ops, p):
        split_across(job, sheets, threads_for(cycles))
    else:
        split(job, sheets, threads_for(cycles))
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


cdef void split(Job* job, Py_ssize_t sheets, Py_ssize_t threads) noexcept nogil:
    cdef const Product* p = &job.product
    cdef Py_ssize_t parts, cols, panel = PANEL_VECTORS * job.ops.lanes
    job.row_parts = ceil_div(p.m, PACKED_PART_ROWS if p.b_is_packed else PART_ROWS)
    job.col_parts = ceil_div(p.n * job.ops.itemsize, BLOCK_ROW_BYTES)
    # Rows first: a thread then keeps the same rows from one operation to the next.
    while sheets * job.row_parts % threads and p.m // job.row_parts > p.n:
        job.row_parts += 1
    while True:
        parts = sheets * job.row_parts * job.col_parts
        if parts % threads == 0 or parts >= PARTS_TO_BALANCE * threads:
            return
        cols = p.n // job.col_parts
        if p.m // job.row_parts >= cols or (job.skips_zeros and cols < 2 * panel):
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
    p.c.data += sheet * job.c_sheet + row * p.c.row + col * p.c.col
    p.addend, p.operand = moved(p.addend, row, col), moved(p.operand, row, col)
    if p.b_sums:
        p.b_sums = p.b_sums + sheet * job.c_sheet + col * job.ops.itemsize if row == 0 else NULL
    if p.a_sums:
        p.a_sums = p.a_sums + sheet * job.c_sheet + row * job.ops.itemsize if col == 0 else NULL
    cdef Py_ssize_t level
    if job.depth_parts > 1:
        level = boundary(sheet, job.depth_parts, p.k, 1)
        p.k = boundary(sheet + 1, job.depth_parts, p.k, 1) - level
        p.a, p.b = moved(p.a, 0, level), moved(p.b, level, 0)
    return p


cdef int part_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Product part
    cdef Py_ssize_t item
    for item in range(first, stop):
        part = part_of(job, item)
        if part.m == 0 or part.n == 0:
            continue
        if goes_by_rows(job.ops, &job.product):  # by the whole, or the split would change the bits
            multiply_rows(job.ops, &part)
        elif (multiply_sparse if job.skips_zeros else multiply_tiles)(job.ops, &part):
            return 1
    return 0


cdef void split_across(Job* job, Py_ssize_t sheets, Py_ssize_t threads) noexcept nogil:
    cdef Py_ssize_t parts = ceil_div(job.product.n, FW_COMBINE_WIDTH)
    job.row_parts, job.col_parts = 1, round_up(parts, threads) if sheets == 1 else parts
