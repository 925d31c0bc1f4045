"""The matrix product: its shapes, and its split over the threads.

Each thread packs for itself, so threads never wait for one another. An element's sum is cut along
k alone, and by k alone, so no other split changes its bits.
"""

from fwmatrix._kernels.blocking cimport BLOCK_ROW_BYTES, moved, plain_product, plane_in
from fwmatrix._kernels.grid cimport boundary, ceil_div, round_up
from fwmatrix._kernels.paths cimport (
    DOTS, PACKED_ROW, ROW_SUMS, SPARSE, TINY, TINY_TERMS, Path, choose_path, is_tiny, multiply_by,
    multiply_tiny
)
from fwmatrix._kernels.sparse cimport PANEL_VECTORS
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_COMBINE_WIDTH, FW_TILE_ROWS, SHARE_CYCLES, fw_strip, run, share, table_for,
    threads_for
)

cdef enum:
    PART_ROWS = 768  # packing b again for each part costs under 1%
    PACKED_PART_ROWS = 192  # with no packing to repeat, smaller parts balance better
    PACKED_ROW_COLS = 512  # wider parts would leave one thread waiting for the other
    PARTS_TO_BALANCE = 8  # with this many parts for each thread, an odd one matters little
    CALL_CYCLES = 60  # to find a matrix of a stack and start on it


cdef struct Job:
    const fw_table* ops
    Product product
    Py_ssize_t sheets, a_sheet, b_sheet, c_sheet  # a stack's length, and its strides
    Py_ssize_t depth_parts  # if above 1, the stack's matrices are these parts of one sum
    Path path
    Py_ssize_t row_parts, col_parts
    double cycles


cdef int multiply(
    floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] addend, bint add,
    floating[:, :, :] out, int turns,
) except -1:
    """out = a b, plus addend if `add`. Stacks broadcast, and addend may be one row, or out.

    k > 0; each matrix of out is contiguous, and it overlaps nothing else.
    """
    cdef Job job
    cdef double[TINY_TERMS] rows_of_b
    cdef Product* p = &job.product
    job.ops, job.sheets, job.depth_parts = table_for(sizeof(floating)), out.shape[0], 1
    job.product = plain_product(
        a.shape[1], b.shape[2], a.shape[2], plane_in(a), plane_in(b), plane_in(out)
    )
    if turns & TURN_A:
        p.m, p.k, p.a = a.shape[2], a.shape[1], turned_plane(a)
    if turns & TURN_B:
        p.n, p.b = b.shape[1], turned_plane(b)
    if turns & TURN_OUT:
        p.c = turned_plane(out)
    if p.b.col != sizeof(floating) and b.shape[0] == 1 and is_tiny(p.m, p.n, p.k):
        p.b = by_rows(p.k, p.n, p.b, <floating*>rows_of_b)
    if add:
        job.product.addend = plane_in(addend)
    job.a_sheet = a.strides[0] if a.shape[0] > 1 else 0
    job.b_sheet = b.strides[0] if b.shape[0] > 1 else 0
    job.c_sheet = out.strides[0]
    return start(&job)


cdef bint multiply_at_once(
    const Grid* a, const Grid* b, bint add, const Grid* out, int turns
) noexcept nogil:
    """out = a b, or out += a b, if that is one tiny product, which a job would cost more than.

    Returns whether it was. out is contiguous, and overlaps nothing else.
    """
    cdef int a_rows = 2 if turns & TURN_A else 1, b_rows = 2 if turns & TURN_B else 1
    cdef Py_ssize_t m = a.shape[a_rows], k = a.shape[3 - a_rows], n = b.shape[3 - b_rows]
    if out.shape[0] != 1 or min(m, n, k) == 0 or not is_tiny(m, n, k):
        return False
    cdef const fw_table* ops = table_for(out.itemsize)
    cdef double[TINY_TERMS] rows_of_b, terms
    cdef Plane right = Plane(b.data, b.strides[b_rows], b.strides[3 - b_rows])
    if n > 1 and right.col != out.itemsize:
        if out.itemsize == 8:
            right = by_rows(k, n, right, <double*>rows_of_b)
        else:
            right = by_rows(k, n, right, <float*>rows_of_b)
    cdef fw_strip whole
    whole.rows, whole.depth, whole.cols = m, k, n
    whole.a, whole.a_row, whole.a_depth = a.data, a.strides[a_rows], a.strides[3 - a_rows]
    whole.b, whole.b_depth = right.data, right.row
    whole.c, whole.c_row = <char*>terms if add else out.data, n * out.itemsize
    ops.tiny(&whole)
    if add:
        ops.map[<int>FW_ADD](m * n, out.data, False, terms, False, out.data)
    return True


cdef inline Plane turned_plane(floating[:, :, :] x) noexcept nogil:
    """`plane_in` of its transpose."""
    cdef Py_ssize_t col = <Py_ssize_t>sizeof(floating) if x.shape[1] == 1 else x.strides[1]
    return Plane(x._data, 0 if x.shape[2] == 1 else x.strides[2], col)


cdef inline Plane by_rows(Py_ssize_t rows, Py_ssize_t cols, Plane x, floating* out) noexcept nogil:
    """A copy with contiguous rows, which the tiny path needs."""
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(cols):
            out[i * cols + j] = (<floating*>(x.data + i * x.row + j * x.col))[0]
    return Plane(<char*>out, cols * sizeof(floating), sizeof(floating))


cdef int project(
    const fw_table* ops, floating[:, :, :] x, Plane w, Packing packing, char* bias,
    fw_map activation, floating[:, :, :] out,
) except -1:
    """out = activation(x w + bias), for tables that are not empty. Either may be NULL."""
    cdef Product p = plain_product(
        x.shape[1], out.shape[2], x.shape[2], plane_in(x), w, plane_in(out)
    )
    p.addend, p.b_packing, p.activation = Plane(bias, 0, ops.itemsize), packing, activation
    return multiply_shared(ops, &p)


cdef int multiply_shared(const fw_table* ops, const Product* product) except -1:
    """The product on all the threads, for m, n, k > 0."""
    return multiply_in_parts(ops, product, 1, 0)


cdef int multiply_within(const fw_table* ops, const Product* product) noexcept nogil:
    """The same, from within a task. Returns 1 if it ran out of memory."""
    cdef Job job = Job(ops, product[0], 1, 0, 0, 0, 1, TINY, 1, 1, 0)
    if not plan(&job):
        return multiply_by(job.path, ops, &job.product)
    return share(part_task, &job, job.row_parts * job.col_parts, job.cycles)


cdef int multiply_in_parts(
    const fw_table* ops, const Product* product, Py_ssize_t parts, Py_ssize_t stride
) except -1:
    """Cuts k into even parts, none empty. Part i's c and b_sums are i `stride` bytes further on."""
    cdef Job job = Job(ops, product[0], parts, 0, 0, stride, parts, TINY, 1, 1, 0)
    return start(&job)


cdef inline int start(Job* job) except -1:
    if plan(job):
        return run(part_task, job, job.sheets * job.row_parts * job.col_parts, job.cycles)
    if multiply_by(job.path, job.ops, &job.product):
        raise MemoryError("no memory to pack an operand")
    return 0


cdef inline bint plan(Job* job) noexcept nogil:
    """Chooses the path. Returns whether the job is large enough to be cut, and has been."""
    cdef const Product* p = &job.product
    job.path = choose_path(job.ops, &job.product, True)
    if job.path == TINY and job.sheets == 1 and p.m * p.n < SHARE_CYCLES:
        return False
    cdef double outputs = <double>p.m * p.n, depth = <double>p.k / job.depth_parts
    cdef double to_read_b = depth * p.n * job.ops.itemsize / 16
    job.cycles = max(outputs * depth / (2 * job.ops.lanes) + outputs, to_read_b)
    if job.sheets == 1 and job.cycles < 2 * SHARE_CYCLES:
        return False
    job.cycles = (job.cycles + CALL_CYCLES) * job.sheets
    if p.is_turned:
        job.a_sheet, job.b_sheet = job.b_sheet, job.a_sheet
    job.row_parts = job.col_parts = 1
    if job.path in (DOTS, ROW_SUMS, PACKED_ROW):
        split_across(job, threads_for(job.cycles))
    elif job.path == TINY:
        job.row_parts = threads_for(job.cycles) if job.sheets == 1 else 1
    else:
        split(job, threads_for(job.cycles))
    return True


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


cdef void split(Job* job, Py_ssize_t threads) noexcept nogil:
    cdef const Product* p = &job.product
    cdef Py_ssize_t parts, cols, sheets = job.sheets, panel = PANEL_VECTORS * job.ops.lanes
    job.row_parts = ceil_div(p.m, PACKED_PART_ROWS if p.b_packing else PART_ROWS)
    job.col_parts = ceil_div(p.n * job.ops.itemsize, BLOCK_ROW_BYTES)
    # Rows first: a thread then keeps the same rows from one operation to the next.
    while sheets * job.row_parts % threads and p.m // job.row_parts > p.n:
        job.row_parts += 1
    while True:
        parts = sheets * job.row_parts * job.col_parts
        if parts % threads == 0 or parts >= PARTS_TO_BALANCE * threads:
            return
        cols = p.n // job.col_parts
        if p.m // job.row_parts >= cols or (job.path == SPARSE and cols < 2 * panel):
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
    if job.path == TINY and job.sheets > job.depth_parts:  # a stack, whose matrices are not cut
        part = part_of(job, first)
        return multiply_tiny(job.ops, &part, stop - first, job.a_sheet, job.b_sheet, job.c_sheet)
    for item in range(first, stop):
        part = part_of(job, item)
        if part.m and part.n and multiply_by(job.path, job.ops, &part):
            return 1
    return 0


cdef void split_across(Job* job, Py_ssize_t threads) noexcept nogil:
    cdef Py_ssize_t width = <int>PACKED_ROW_COLS if job.path == PACKED_ROW else FW_COMBINE_WIDTH
    cdef Py_ssize_t parts = ceil_div(job.product.n, width)
    job.col_parts = round_up(parts, threads) if job.sheets == 1 else parts
