"""Element-wise operations over any strides, with broadcasting."""

from libc.math cimport fabs, isfinite, signbit
from libc.string cimport memcmp, memmove, memset

from fwmatrix._kernels.blocking cimport Plane
from fwmatrix._kernels.grid cimport (
    ceil_div, distance, element_count, for_broadcast, grid_of, read, write
)
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_EXP, FW_FLOOR, FW_IS_GREATER, FW_POWER, FW_RELU, FW_RELU2, FW_RELU_GRAD,
    fw_map, run, table_for
)

cdef enum:
    # The elements in one item. Strided operands go in tiles instead, which are first copied into
    # rows: a tile uses whole cache lines, along whichever axis they run.
    RUN = 4096
    TILE_BYTES = 128  # of a column
    TILE_COLS = 128
    TILE_DOUBLES = 2048  # as many bytes
    TINY_ELEMENTS = 64  # so few are gathered one by one, with no plan
    FEW_ELEMENTS = 32  # fewer do not repay transposing a square of vectors
    # A row shorter than this is not worth a call, if another axis can take its place.
    SHORT_ROW = 8

cdef enum:
    A, B, OUT


cdef struct Walk:
    fw_map function  # NULL for a copy
    Grid[3] grids
    Py_ssize_t rows, cols, bands  # in an item; and how many items go down a matrix


cdef int apply(
    fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] out
) except -1:
    """out = op(a, b). An operand may be out itself, but may not overlap it otherwise."""
    cdef Walk walk
    walk.function = table_for(sizeof(floating)).map[<int>op]
    walk.grids[A], walk.grids[B], walk.grids[OUT] = grid_of(a), grid_of(b), grid_of(out)
    return start(&walk, cycles_per_byte(op))


cdef bint apply_at_once(fw_map_op op, const Grid* a, const Grid* b, const Grid* out) noexcept nogil:
    """Does a small job of `apply` or `test`, and returns whether it was one. Planning would cost
    more. out must be one run, and so must each operand, unless it is one number or all are tiny."""
    cdef Py_ssize_t n = out.shape[1] * out.shape[2]
    if not (0 < n <= RUN and is_one_run(out, n)):
        return False
    cdef double[TINY_ELEMENTS] a_room, b_room
    cdef bint a_is_fixed = a.shape[1] * a.shape[2] == 1, b_is_fixed = b.shape[1] * b.shape[2] == 1
    cdef const char* x = a.data if a_is_fixed or is_one_run(a, n) else as_run(a, out, a_room)
    cdef const char* y = x
    if b != a:
        y = b.data if b_is_fixed or is_one_run(b, n) else as_run(b, out, b_room)
    if x == NULL or y == NULL:
        return False
    table_for(a.itemsize).map[<int>op](n, x, a_is_fixed, y, b_is_fixed, out.data)
    return True


cdef inline bint is_one_run(const Grid* x, Py_ssize_t n) noexcept nogil:
    return (
        x.shape[0] == 1 and x.shape[1] * x.shape[2] == n
        and (x.shape[2] == 1 or x.strides[2] == x.itemsize)
        and (x.shape[1] == 1 or x.strides[1] == x.shape[2] * x.itemsize)
    )


cdef char* as_run(const Grid* x, const Grid* out, void* room) noexcept nogil:
    """A copy in `room`, broadcast to the shape of one matrix; or NULL, unless that is tiny."""
    cdef Py_ssize_t i, j, rows = out.shape[1], cols = out.shape[2]
    cdef Py_ssize_t row = x.strides[1] * (x.shape[1] > 1), col = x.strides[2] * (x.shape[2] > 1)
    if rows * cols > TINY_ELEMENTS:
        return NULL
    for i in range(rows):
        if x.itemsize == 8:
            for j in range(cols):
                (<double*>room)[i * cols + j] = (<double*>(x.data + i * row + j * col))[0]
        else:
            for j in range(cols):
                (<float*>room)[i * cols + j] = (<float*>(x.data + i * row + j * col))[0]
    return <char*>room


cdef int test(fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, const Grid* mask) except -1:
    """mask = op(a, b), where the mask is contiguous bytes."""
    cdef Walk walk
    walk.grids[A], walk.grids[B] = grid_of(a), grid_of(b)
    if apply_at_once(op, &walk.grids[A], &walk.grids[B], mask):
        return 0
    walk.function = table_for(sizeof(floating)).map[<int>op]
    walk.grids[OUT] = for_broadcast(mask[0])
    return start(&walk, cycles_per_byte(op))


cdef int fill(const Grid* out, double value) except -1:
    cdef Walk walk
    cdef double source
    cdef Py_ssize_t n = element_count(out), size = out.itemsize
    write(<char*>&source, size, value)
    if 0 < n <= RUN and (n == out.shape[2] or (
        out.strides[2] == size and out.strides[1] == out.shape[2] * size and out.shape[0] == 1
    )):
        move(n, <char*>&source, 0, size, out.data, out.strides[2], size)
        return 0
    walk.function = NULL
    walk.grids[A] = walk.grids[B] = Grid(<char*>&source, out.itemsize, [1, 1, 1], [0, 0, 0])
    walk.grids[OUT] = for_broadcast(out[0])
    return start(&walk, cycles_per_byte(FW_ADD) / 2)


cdef void count_up(const Grid* out, double start, double step) noexcept nogil:
    """out[i] = start + i step, for a contiguous vector."""
    if out.itemsize == 4:
        count_into(<float*>out.data, out.shape[2], start, step)
    else:
        count_into(<double*>out.data, out.shape[2], start, step)


cdef inline void count_into(floating* out, Py_ssize_t n, double start, double step) noexcept nogil:
    cdef Py_ssize_t first = 0
    cdef int i  # a vector of these converts to floats in one instruction
    while first < n:
        for i in range(<int>min(RUN, n - first)):
            out[first + i] = <floating>((<double>first + i) * step + start)
        first += RUN


cdef int copy(source_type[:, :, :] source, floating[:, :, :] out) except -1:
    cdef Walk walk
    cdef Py_ssize_t n = out.shape[1] * out.shape[2]
    cdef Py_ssize_t size = sizeof(floating), source_size = sizeof(source_type)
    cdef double[TINY_ELEMENTS] room
    cdef Grid* given = &walk.grids[A]
    cdef Grid* target = &walk.grids[OUT]
    cdef char* elements
    given[0], target[0] = grid_of(source), grid_of(out)
    if 0 < n <= RUN and is_one_run(target, n):
        elements = given.data if is_one_run(given, n) else as_run(given, target, room)
        if elements != NULL:
            move(n, elements, source_size, source_size, out._data, size, size)
            return 0
    if 0 < n == out.shape[2] == source.shape[2] <= RUN and out.shape[0] == 1:
        move(n, source._data, source.strides[2], source_size, out._data, out.strides[2], size)
        return 0
    walk.function, walk.grids[B] = NULL, given[0]
    return start(&walk, cycles_per_byte(FW_ADD))


cdef bint all_close(
    floating[:, :, :] a, floating[:, :, :] b, double rtol, double atol, bint equal_nan
) noexcept nogil:
    """|a - b| <= atol + rtol |b| everywhere, for operands of one shape."""
    cdef Py_ssize_t i, j, k
    cdef double x, y
    for i in range(a.shape[0] if a.shape[1] and a.shape[2] else 0):
        for j in range(a.shape[1]):
            for k in range(a.shape[2]):
                x, y = a[i, j, k], b[i, j, k]
                if x == y or (equal_nan and x != x and y != y):
                    continue
                if not (isfinite(x) and isfinite(y) and fabs(x - y) <= atol + rtol * fabs(y)):
                    return False
    return True


cdef inline double cycles_per_byte(fw_map_op op) noexcept nogil:
    if op == FW_POWER:
        return 1.5
    if (
        op < FW_EXP or op in (FW_RELU, FW_RELU2) or FW_FLOOR <= op <= FW_RELU_GRAD
        or op >= FW_IS_GREATER
    ):
        return 0.1
    return 0.5


cdef int start(Walk* walk, double cycles) except -1:
    cdef Grid* out = &walk.grids[OUT]
    cdef Py_ssize_t elements = element_count(out)
    cdef int each
    if elements == 0:
        return 0
    simplify(walk.grids)
    walk.rows, walk.cols = 1, RUN
    for each in range(3):
        if not in_place(&walk.grids[each]):
            walk.rows, walk.cols = TILE_BYTES // <int>walk.grids[A].itemsize, TILE_COLS
            cycles += 0.15
    walk.bands = parts_of(out.shape[1], walk.rows)
    cycles *= elements * max(out.itemsize, walk.grids[A].itemsize)
    cdef Py_ssize_t items = out.shape[0] * walk.bands * parts_of(out.shape[2], walk.cols)
    return run(walk_task, walk, items, cycles)


cdef inline Py_ssize_t parts_of(Py_ssize_t total, Py_ssize_t part) noexcept nogil:
    """A division would be much of a small job."""
    return 1 if total <= part else total if part == 1 else ceil_div(total, part)


cdef inline bint in_place(const Grid* grid) noexcept nogil:
    return grid.strides[2] == grid.itemsize or grid.strides[2] == 0


cdef inline void swap_axes(Grid* grids, int i, int j) noexcept nogil:
    cdef int each
    for each in range(3):
        grids[each].shape[i], grids[each].shape[j] = grids[each].shape[j], grids[each].shape[i]
        grids[each].strides[i], grids[each].strides[j] = (
            grids[each].strides[j], grids[each].strides[i]
        )


cdef inline void order_axes(Grid* grids, int outer, int inner) noexcept nogil:
    cdef Grid* out = &grids[OUT]
    if out.shape[outer] > 1 and (
        out.shape[inner] == 1 or distance(out.strides[outer]) < distance(out.strides[inner])
    ):
        swap_axes(grids, outer, inner)


cdef void simplify(Grid* grids) noexcept nogil:
    """Make the rows as long as they can be, along the output's smallest stride."""
    cdef Grid* out = &grids[OUT]
    cdef int each, axis
    order_axes(grids, 0, 1)
    order_axes(grids, 1, 2)
    order_axes(grids, 0, 1)
    for axis in range(1, -1, -1):
        for each in range(3):
            if out.shape[axis] > 1 and (
                grids[each].strides[axis] != grids[each].strides[2] * out.shape[2]
            ):
                break
        else:
            out.shape[2] *= out.shape[axis]
            out.shape[axis] = 1
    if out.shape[2] < SHORT_ROW and out.shape[1] >= 8 * SHORT_ROW and out.itemsize > 1:
        swap_axes(grids, 1, 2)


cdef int walk_task(const void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Walk* walk = <const Walk*>job
    cdef const Grid* out = &walk.grids[OUT]
    cdef const Grid* grid
    cdef Py_ssize_t sheet = 0, row = 0, col = 0, cols, pieces
    cdef Plane[3] planes
    cdef int each
    if first:
        pieces = ceil_div(out.shape[2], walk.cols)
        col, row = first % pieces * walk.cols, first // pieces % walk.bands * walk.rows
        sheet = first // (pieces * walk.bands)
    for _ in range(stop - first):
        for each in range(3):
            grid = &walk.grids[each]
            planes[each] = Plane(
                grid.data + sheet * grid.strides[0] + row * grid.strides[1] + col * grid.strides[2],
                grid.strides[1], grid.strides[2],
            )
        cols = min(walk.cols, out.shape[2] - col)
        if walk.rows == 1:
            do_row(walk, planes, cols)
        else:
            do_tile(walk, planes, min(walk.rows, out.shape[1] - row), cols)
        col += walk.cols
        if col >= out.shape[2]:
            col, row = 0, row + walk.rows
            if row >= out.shape[1]:
                row, sheet = 0, sheet + 1
    return 0


cdef void do_tile(const Walk* walk, Plane* planes, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef double[2][TILE_DOUBLES] copies
    cdef Py_ssize_t size = walk.grids[A].itemsize
    cdef bint is_unary = memcmp(&planes[A], &planes[B], sizeof(Plane)) == 0
    cdef int each
    for each in range(2 - is_unary):
        # A copy moves other strides itself.
        if not in_place(&walk.grids[each]) and (walk.function != NULL or planes[each].row == size):
            pack(rows, cols, planes[each], size, <char*>copies[each])
            planes[each] = Plane(<char*>copies[each], cols * size, size)
    if is_unary:
        planes[B] = planes[A]
    if (
        planes[A].row == cols * planes[A].col and planes[B].row == cols * planes[B].col
        and planes[OUT].row == cols * planes[OUT].col and in_place(&walk.grids[OUT])
    ):
        rows, cols = 1, rows * cols
    for _ in range(rows):
        do_row(walk, planes, cols)
        for each in range(3):
            planes[each].data += planes[each].row


cdef inline void pack(
    Py_ssize_t rows, Py_ssize_t cols, Plane x, Py_ssize_t size, char* out
) noexcept nogil:
    cdef Py_ssize_t i
    if rows * cols > FEW_ELEMENTS:
        table_for(size).pack(rows, cols, cols, x.data, x.row, x.col, out)
        return
    for i in range(rows):
        move(cols, x.data + i * x.row, x.col, size, out + i * cols * size, size, size)


cdef inline void do_row(const Walk* walk, const Plane* planes, Py_ssize_t n) noexcept nogil:
    cdef Plane a = planes[A], b = planes[B], out = planes[OUT]
    cdef Py_ssize_t size = walk.grids[OUT].itemsize
    cdef double[TILE_COLS] results
    if walk.function == NULL:
        move(n, a.data, a.col, walk.grids[A].itemsize, out.data, out.col, size)
    elif in_place(&walk.grids[OUT]):
        walk.function(n, a.data, a.col == 0, b.data, b.col == 0, out.data)
    else:
        walk.function(n, a.data, a.col == 0, b.data, b.col == 0, results)
        move(n, <char*>results, size, size, out.data, out.col, size)


cdef void move(
    Py_ssize_t n, char* source, Py_ssize_t source_stride, Py_ssize_t source_size,
    char* out, Py_ssize_t out_stride, Py_ssize_t out_size,
) noexcept nogil:
    if source_size == out_size == source_stride == out_stride:
        memmove(out, source, n * out_size)
    elif source_stride == 0 and out_stride == out_size and is_zero(source, source_size):
        memset(out, 0, n * out_size)
    elif source_size == 4 and out_size == 4:
        convert(n, <float*>source, source_stride // 4, <float*>out, out_stride // 4)
    elif source_size == 4:
        convert(n, <float*>source, source_stride // 4, <double*>out, out_stride // 8)
    elif out_size == 4:
        convert(n, <double*>source, source_stride // 8, <float*>out, out_stride // 4)
    else:
        convert(n, <double*>source, source_stride // 8, <double*>out, out_stride // 8)


cdef inline bint is_zero(const char* x, Py_ssize_t size) noexcept nogil:
    return read(x, size) == 0 and not signbit(read(x, size))


cdef inline void convert(
    Py_ssize_t n, source_type* source, Py_ssize_t source_step, floating* out, Py_ssize_t out_step
) noexcept nogil:
    cdef Py_ssize_t i
    cdef floating value = <floating>source[0]
    # The first two cases are spelled out so that the compiler vectorises them.
    if source_step == 0 and out_step == 1:
        for i in range(n):
            out[i] = value
    elif source_step == 1 and out_step == 1:
        for i in range(n):
            out[i] = <floating>source[i]
    else:
        for i in range(n):
            out[i * out_step] = <floating>source[i * source_step]
