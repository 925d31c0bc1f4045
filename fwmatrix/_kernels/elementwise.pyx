"""Element-wise operations over any strides, with broadcasting."""

from libc.math cimport fabs, isfinite
from libc.string cimport memmove

from fwmatrix._kernels.grid cimport Grid, ceil_div, distance, element_count, grid_of, row_count
from fwmatrix._runtime.core cimport (
    FW_ADD, FW_COS, FW_EXP, FW_POWER, FW_RELU, FW_RELU2, FW_RELU_GRAD, FW_SIN, fw_map, run,
    table_for
)

cdef enum:
    # The elements in one item. Strided rows go in short pieces, and neighbouring rows follow one
    # another, so that the cache lines that one row fetches are still there for the next.
    RUN = 4096
    STRIDED_RUN = 64
    # A row shorter than this is not worth a call, if another axis can take its place.
    SHORT_ROW = 8

cdef enum:
    A, B, OUT


cdef struct Walk:
    fw_map function  # NULL for a copy
    Grid[3] grids
    Py_ssize_t run


cdef int apply(
    fw_map_op op, floating[:, :, :] a, floating[:, :, :] b, floating[:, :, :] out
) except -1:
    """out = op(a, b). An operand may be out itself, but may not overlap it otherwise."""
    cdef Walk walk
    cdef Py_ssize_t n = out.shape[1] * out.shape[2]
    walk.function = table_for(sizeof(floating)).map[<int>op]
    if 0 < n <= RUN and is_one_run(a, n) and is_one_run(b, n) and is_one_run(out, n):
        walk.function(n, a._data, False, b._data, False, out._data)  # planning would cost more
        return 0
    walk.grids[A], walk.grids[B], walk.grids[OUT] = grid_of(a), grid_of(b), grid_of(out)
    return start(&walk, cycles_per_byte(op))


cdef inline bint is_one_run(floating[:, :, :] x, Py_ssize_t n) noexcept nogil:
    return (
        x.shape[0] == 1 and x.shape[1] * x.shape[2] == n and x.strides[2] == sizeof(floating)
        and x.strides[1] == x.shape[2] * x.strides[2]
    )


cdef int copy(source_type[:, :, :] source, floating[:, :, :] out) except -1:
    cdef Walk walk
    walk.function = NULL
    walk.grids[A] = walk.grids[B] = grid_of(source)
    walk.grids[OUT] = grid_of(out)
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
    if op in (FW_POWER, FW_SIN, FW_COS):
        return 6
    if op < FW_EXP or op in (FW_RELU, FW_RELU2) or FW_ADD <= op <= FW_RELU_GRAD:
        return 0.1
    return 0.5


cdef int start(Walk* walk, double cycles) except -1:
    cdef Grid* out = &walk.grids[OUT]
    cdef Py_ssize_t elements = element_count(out)
    cdef int each
    if elements == 0:
        return 0
    simplify(walk.grids)
    walk.run = RUN
    for each in range(3):
        if not in_place(&walk.grids[each]):
            walk.run = STRIDED_RUN
            cycles += 0.3
    cdef Py_ssize_t pieces = 1 if out.shape[2] <= walk.run else ceil_div(out.shape[2], walk.run)
    return run(walk_task, walk, row_count(out) * pieces, cycles * elements * out.itemsize)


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
    if out.shape[2] < SHORT_ROW and out.shape[1] >= STRIDED_RUN:
        swap_axes(grids, 1, 2)


cdef int walk_task(const void* job, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Walk* walk = <const Walk*>job
    cdef const Grid* out = &walk.grids[OUT]
    cdef Py_ssize_t sheet = 0, row = 0, col = 0
    cdef char* places[3]
    cdef int each
    if first:
        row = first % out.shape[1]
        sheet = first // out.shape[1] % out.shape[0]
        col = first // row_count(out) * walk.run
    for _ in range(stop - first):
        for each in range(3):
            places[each] = (
                walk.grids[each].data + sheet * walk.grids[each].strides[0]
                + row * walk.grids[each].strides[1] + col * walk.grids[each].strides[2]
            )
        do_piece(walk, places, min(walk.run, out.shape[2] - col))
        row += 1
        if row == out.shape[1]:
            row, sheet = 0, sheet + 1
            if sheet == out.shape[0]:
                sheet, col = 0, col + walk.run
    return 0


cdef inline void do_piece(const Walk* walk, char** places, Py_ssize_t n) noexcept nogil:
    cdef const Grid* grids = &walk.grids[0]
    cdef Py_ssize_t size = grids[OUT].itemsize, out_stride = grids[OUT].strides[2]
    cdef double[3][STRIDED_RUN] buffers
    cdef int each
    if walk.function == NULL:
        move(n, places[A], grids[A].strides[2], grids[A].itemsize, places[OUT], out_stride, size)
        return
    for each in range(2):
        if not in_place(&grids[each]):
            move(n, places[each], grids[each].strides[2], size, <char*>buffers[each], size, size)
            places[each] = <char*>buffers[each]
    cdef char* result = places[OUT] if in_place(&grids[OUT]) else <char*>buffers[OUT]
    walk.function(
        n, places[A], grids[A].strides[2] == 0, places[B], grids[B].strides[2] == 0, result
    )
    if result != places[OUT]:
        move(n, result, size, size, places[OUT], out_stride, size)


cdef void move(
    Py_ssize_t n, char* source, Py_ssize_t source_stride, Py_ssize_t source_size,
    char* out, Py_ssize_t out_stride, Py_ssize_t out_size,
) noexcept nogil:
    if source_size == out_size == source_stride == out_stride:
        memmove(out, source, n * out_size)
    elif source_size == 4 and out_size == 4:
        convert(n, <float*>source, source_stride // 4, <float*>out, out_stride // 4)
    elif source_size == 4:
        convert(n, <float*>source, source_stride // 4, <double*>out, out_stride // 8)
    elif out_size == 4:
        convert(n, <double*>source, source_stride // 8, <float*>out, out_stride // 4)
    else:
        convert(n, <double*>source, source_stride // 8, <double*>out, out_stride // 8)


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
