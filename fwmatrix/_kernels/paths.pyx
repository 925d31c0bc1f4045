"""The ways to compute a product, and the choice among them."""

from fwmatrix._kernels.blocking cimport (
    BFLOAT16, UNPACKED, Plane, activate, depth_of_blocks, moved, multiply_tiles, plain_product,
    transposed
)
from fwmatrix._kernels.grid cimport ceil_div, read, round_up, write
from fwmatrix._kernels.sparse cimport (
    PANEL_VECTORS, SAMPLE, SAMPLE_RUN, multiply_sparse, sample_nonzeros
)
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_COMBINE_WIDTH, FW_DOT_COLS, FW_DOT_ROWS, OWN_WORK, PACKING, fw_band, fw_strip,
    scratch
)

cdef enum:
    SHALLOW = 4  # with such short sums, what counts is to write c in order
    SHALLOW_BYTES = 16384  # of b, which must stay in L1
    DOT_DEPTH = 24  # for each row of a; shorter dots do not repay their sums across lanes
    FEWEST_TO_TURN = 64  # rows of a, which repay a transposed copy of b
    DEPTH_TO_TURN = 12  # for each column of b, which repays a transposed copy of the result
    FEWEST_SPARSE_ROWS = 48  # fewer do not repay packing b
    FEWEST_SPARSE_STEPS = 1 << 18  # vector multiplies; with fewer, sampling would be noticeable
    # Eighths of a that are not zero, at which the tile is as fast. Skipping needs a load for each
    # multiply, and loads of 64 bytes do not keep up.
    DENSEST = 5
    DENSEST_WITH_AVX512 = 3


cdef Path choose_path(const fw_table* ops, Product* p, bint may_turn) noexcept nogil:
    """If it `may_turn`, p may become c' = b' a'. The choice must be made for the whole product,
    or its split over the threads would change the bits."""
    cdef Py_ssize_t size = ops.itemsize
    if p.b_packing != UNPACKED:
        return PACKED_ROW if p.m == 1 and p.a.col == size else TILES
    cdef bint is_plain = p.addend.data == NULL and p.activation == NULL
    cdef bint is_bare = is_plain and p.b_sums == NULL
    if is_bare and p.b.col == size and (
        is_tiny(p.m, p.n, p.k)
        or (p.k <= SHALLOW and p.n >= ops.lanes and p.k * p.n * size <= SHALLOW_BYTES)
    ):
        return TINY

    # A few columns would leave most lanes idle, so they become rows.
    if may_turn and is_bare and p.m > 1 and (
        p.n == 1 or (
            p.n <= ops.lanes // 2 and p.m >= FEWEST_TO_TURN
            and (p.k >= DEPTH_TO_TURN * p.n if p.a.row == size else suits_dots(ops, p.n, p.k))
        )
    ):
        p[0] = turned(p)
    if p.addend.data != p.c.data and p.b_sums == NULL:
        if p.b.row == size and suits_dots(ops, p.m, p.k):
            return DOTS
        if p.m == 1 and p.a.col == p.b.col == p.c.col == size:
            return ROW_SUMS

    if <double>p.m * p.n * p.k < FEWEST_SPARSE_STEPS * ops.lanes or p.is_turned:
        return TILES
    if suits_skipping(ops, p):
        return SPARSE
    cdef Product other = turned(p)
    if may_turn and is_plain and p.b.col == size and suits_skipping(ops, &other):
        p[0] = other
        return SPARSE
    return TILES


cdef inline Product turned(const Product* p) noexcept nogil:
    cdef Product other = plain_product(
        p.n, p.m, p.k, transposed(p.b), transposed(p.a), transposed(p.c)
    )
    other.a_sums, other.is_turned = p.b_sums, True
    return other


cdef inline bint suits_dots(const fw_table* ops, Py_ssize_t rows, Py_ssize_t k) noexcept nogil:
    return rows == 1 or (rows <= FW_DOT_COLS and k >= rows * max(2 * ops.lanes, DOT_DEPTH))


cdef inline bint suits_skipping(const fw_table* ops, const Product* p) noexcept nogil:
    cdef int densest = DENSEST_WITH_AVX512 if ops.lanes * ops.itemsize == 64 else DENSEST
    return (
        p.m >= FEWEST_SPARSE_ROWS and p.k >= SAMPLE_RUN
        and ceil_div(p.n, ops.lanes) >= PANEL_VECTORS - 1 and ops.itemsize in (p.a.col, p.a.row)
        and sample_nonzeros(ops, p) <= SAMPLE * densest // 8
    )


cdef int multiply_here(const fw_table* ops, Product* p) noexcept nogil:
    return multiply_by(choose_path(ops, p, False), ops, p)


cdef int multiply_by(Path path, const fw_table* ops, const Product* p) noexcept nogil:
    if path == TINY:
        return multiply_tiny(ops, p, 1, 0, 0, 0)
    if path == PACKED_ROW:
        return multiply_packed_row(ops, p)
    if path == SPARSE:
        return multiply_sparse(ops, p)
    if path == TILES:
        return multiply_tiles(ops, p) if p.c.col == ops.itemsize else multiply_turned(ops, p)
    if (multiply_dots if path == DOTS else multiply_row)(ops, p):
        return 1
    cdef Py_ssize_t i
    cdef char* c
    for i in range(p.m if p.addend.data else 0):
        c = moved(p.c, i, 0).data
        ops.map[<int>FW_ADD](p.n, c, False, moved(p.addend, i, 0).data, False, c)
    if p.activation:
        activate(p.activation, p.c, p.operand, p.m, p.n)
    return 0


cdef int multiply_tiny(
    const fw_table* ops, const Product* p, Py_ssize_t sheets, Py_ssize_t a_sheet,
    Py_ssize_t b_sheet, Py_ssize_t c_sheet,
) noexcept nogil:
    cdef fw_strip whole
    whole.rows, whole.depth, whole.cols = p.m, p.k, p.n
    whole.a, whole.a_row, whole.a_depth = p.a.data, p.a.row, p.a.col
    whole.b, whole.b_depth = p.b.data, p.b.row
    whole.c, whole.c_row = p.c.data, p.c.row
    for _ in range(sheets):
        ops.tiny(&whole)
        whole.a, whole.b, whole.c = whole.a + a_sheet, whole.b + b_sheet, whole.c + c_sheet
    return 0


cdef int multiply_turned(const fw_table* ops, const Product* p) noexcept nogil:
    """The tile writes rows, so a c that is held by columns goes through a copy."""
    cdef Py_ssize_t i, j, size = ops.itemsize
    cdef Product by_rows = p[0]
    by_rows.c = Plane(scratch(OWN_WORK, p.m * p.n * size), p.n * size, size)
    if by_rows.c.data == NULL or multiply_tiles(ops, &by_rows):
        return 1
    for j in range(p.n):
        for i in range(p.m):
            write(moved(p.c, i, j).data, size, read(moved(by_rows.c, i, j).data, size))
    return 0


cdef int multiply_packed_row(const fw_table* ops, const Product* p) noexcept nogil:
    cdef fw_strip row
    row.depth, row.cols, row.a, row.c, row.addend = p.k, p.n, p.a.data, p.c.data, p.addend.data
    row.b, row.b_panel = p.b.data, p.b.col * ops.tile_cols
    row.b_is_bfloat16 = p.b_packing == BFLOAT16
    ops.packed_row(&row, depth_of_blocks(p.k))
    if p.activation:
        activate(p.activation, p.c, p.operand, 1, p.n)
    return 0


cdef int multiply_row(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t col = 0
    while col < p.n:
        ops.combine(
            min(FW_COMBINE_WIDTH, p.n - col), p.k, moved(p.b, 0, col).data, p.b.row, NULL, p.a.data,
            moved(p.c, 0, col).data,
        )
        col += FW_COMBINE_WIDTH
    return 0


cdef int multiply_dots(const fw_table* ops, const Product* p) noexcept nogil:
    cdef Py_ssize_t i, j, col = 0, size = ops.itemsize, width = round_up(p.k, ops.lanes)
    cdef fw_band columns = fw_band(0, p.k, NULL, p.b.col, NULL, 0)
    cdef fw_band rows = fw_band(p.m, p.k, p.a.data, p.a.row, NULL, 0)
    cdef double[FW_DOT_ROWS][FW_DOT_COLS] totals
    cdef char* packed
    if p.a.col != size:
        rows.x = packed = scratch(PACKING, p.m * width * size)
        if packed == NULL:
            return 1
        rows.x_row = width * size
        ops.pack(p.m, p.k, width, p.a.data, p.a.row, p.a.col, packed)
    while col < p.n:
        columns.rows, columns.x = min(FW_DOT_ROWS, p.n - col), p.b.data + col * p.b.col
        ops.dots(&columns, &rows, totals)
        for i in range(p.m):
            for j in range(columns.rows):
                write(p.c.data + i * p.c.row + (col + j) * p.c.col, size, totals[j][i])
        col += columns.rows
    return 0
