"""LU, Cholesky and triangular solves, in place, on one matrix.

Each is cut in halves down to a panel, so nearly all of a large one's arithmetic is in products.
L is held negated, and a solve negates its result, so that those products only ever add. A small
matrix is a single panel. The cuts go by the shape alone, and so do the bits.
"""

from fwmatrix._kernels.blocking cimport Product, moved, plain_product
from fwmatrix._kernels.grid cimport boundary, ceil_div
from fwmatrix._kernels.product cimport multiply_within
from fwmatrix._runtime.core cimport (
    FW_NEGATE, FW_TRIANGLE_ROWS, allocate, fw_band, fw_panel, release, run, share, threads_for
)

cdef enum:
    CHOLESKY_COLS = 128  # updated at once; what lies above the diagonal among them is wasted work
    SMALL_WORK = 1 << 16  # bytes; a stack of such matrices is cut finer, for balance
    PARTS_PER_THREAD = 8


cdef struct Solve:
    const fw_table* ops
    Triangle t
    Plane x
    Py_ssize_t cols


cdef struct Stack:
    MatrixTask task
    const void* job
    Py_ssize_t sheets, parts, work_bytes
    char* work


cdef int factor_lu(
    const fw_table* ops, Py_ssize_t m, Py_ssize_t n, Plane a, Py_ssize_t* order, Py_ssize_t* swaps
) noexcept nogil:
    """Rows `order` of the padded m x n matrix are L U. It is left with -L and U."""
    cdef Py_ssize_t i, done = round_up(m, FW_PANEL_BYTES // ops.itemsize)
    for i in range(m):
        order[i] = i
    swaps[0] = 0
    if lu_columns(ops, m, a, 0, min(m, n), order, swaps):
        return 1
    return done < n and substitute(ops, Triangle(m, a, True, True), moved(a, 0, done), n - done)


cdef int lu_columns(
    const fw_table* ops, Py_ssize_t m, Plane a, Py_ssize_t first, Py_ssize_t stop,
    Py_ssize_t* order, Py_ssize_t* swaps,
) noexcept nogil:
    cdef Py_ssize_t width = FW_PANEL_BYTES // ops.itemsize
    cdef Plane corner = moved(a, first, first)
    cdef fw_panel panel
    if stop - first <= width:
        panel = fw_panel(m - first, stop - first, first, corner.data, a.row, order + first)
        swaps[0] += ops.lu_panel(&panel)
        return 0
    cdef Py_ssize_t half = round_up((stop - first) // 2, width), middle = first + half
    cdef Py_ssize_t cols = round_up(stop - middle, width)
    cdef Plane right = moved(corner, 0, half)
    return (
        lu_columns(ops, m, a, first, middle, order, swaps)
        or substitute(ops, Triangle(half, corner, True, True), right, cols)
        or add_product(
            ops, m - middle, cols, half, moved(corner, half, 0), right, moved(right, half, 0)
        )
        or lu_columns(ops, m, a, middle, stop, order, swaps)
    )


cdef int factor_cholesky(const fw_table* ops, Py_ssize_t n, Plane a) noexcept nogil:
    """The lower triangle of a padded float64 matrix becomes -L. The upper one is spoiled."""
    return cholesky_columns(ops, n, a, n)


cdef int cholesky_columns(
    const fw_table* ops, Py_ssize_t m, Plane a, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t width = FW_PANEL_BYTES // sizeof(double)
    cdef fw_panel panel
    if cols <= width:
        panel = fw_panel(m, cols, 0, a.data, a.row, NULL)
        ops.cholesky_panel(&panel)
        return 0
    cdef Py_ssize_t half = round_up(cols // 2, width), col = half, count
    if cholesky_columns(ops, m, a, half):
        return 1
    while col < cols:
        count = min(CHOLESKY_COLS, cols - col)
        mirror_negated(ops, moved(a, col, 0), count, half, moved(a, 0, col))
        if add_product(
            ops, m - col, count, half, moved(a, col, 0), moved(a, 0, col), moved(a, col, col)
        ):
            return 1
        col += count
    return cholesky_columns(ops, m - half, moved(a, half, half), cols - half)


cdef inline void mirror_negated(
    const fw_table* ops, Plane source, Py_ssize_t rows, Py_ssize_t cols, Plane out
) noexcept nogil:
    """out = -source'"""
    ops.pack(cols, rows, out.row // out.col, source.data, source.col, source.row, out.data)
    for _ in range(cols):
        ops.map[<int>FW_NEGATE](rows, out.data, False, out.data, False, out.data)
        out.data += out.row


cdef int substitute(const fw_table* ops, Triangle t, Plane x, Py_ssize_t cols) noexcept nogil:
    """x becomes -inverse(t) x. Its rows are contiguous."""
    if cols * ops.itemsize <= SLAB_BYTES:
        return substitute_slab(ops, t, x, cols)
    cdef Solve job = Solve(ops, t, x, cols)
    cdef double cycles = <double>t.n * t.n * cols / (2 * ops.lanes)
    return share(slabs_task, &job, ceil_div(cols * ops.itemsize, SLAB_BYTES), cycles)


cdef int slabs_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Solve* job = <const Solve*>context
    cdef Py_ssize_t slab, width = SLAB_BYTES // job.ops.itemsize
    for slab in range(first, stop):
        if substitute_slab(
            job.ops, job.t, moved(job.x, 0, slab * width), min(width, job.cols - slab * width)
        ):
            return 1
    return 0


cdef int substitute_slab(const fw_table* ops, Triangle t, Plane x, Py_ssize_t cols) noexcept nogil:
    cdef Plane p = t.plane
    cdef fw_band band
    if t.n <= FW_TRIANGLE_ROWS:
        if not t.is_lower:  # it is a lower one, read backwards
            p = Plane(moved(p, t.n - 1, t.n - 1).data, -p.row, -p.col)
            x = Plane(moved(x, t.n - 1, 0).data, -x.row, x.col)
        band = fw_band(t.n, cols, x.data, x.row, x.data, x.row)
        ops.substitute(&band, p.data, p.row, p.col, t.is_unit)
        return 0
    cdef Py_ssize_t half = round_up(t.n // 2, FW_TRIANGLE_ROWS)
    cdef Py_ssize_t early = 0 if t.is_lower else half, late = half - early  # their first rows
    cdef Triangle first = t, second = t
    first.n, first.plane = half if t.is_lower else t.n - half, moved(p, early, early)
    second.n, second.plane = t.n - first.n, moved(p, late, late)
    return (
        substitute_slab(ops, first, moved(x, early, 0), cols)
        or add_product(
            ops, second.n, cols, first.n, moved(p, late, early), moved(x, early, 0),
            moved(x, late, 0),
        )
        or substitute_slab(ops, second, moved(x, late, 0), cols)
    )


cdef inline int add_product(
    const fw_table* ops, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, Plane a, Plane b, Plane c
) noexcept nogil:
    cdef Product p = plain_product(m, n, k, a, b, c)
    p.addend = c
    return multiply_within(ops, &p)


cdef int run_stack(
    MatrixTask task, const void* job, Py_ssize_t sheets, Py_ssize_t work_bytes, double cycles
) except -1:
    """Shares out the matrices, each of which takes `cycles`. A single one has all the threads."""
    cdef Py_ssize_t parts = threads_for(sheets * cycles) if sheets > 1 else 1
    cdef Stack stack = Stack(task, job, sheets, 0, round_up(work_bytes, FW_PANEL_BYTES), NULL)
    stack.parts = min(sheets, parts * (PARTS_PER_THREAD if work_bytes <= SMALL_WORK else 1))
    stack.work = allocate(stack.parts * stack.work_bytes)
    if stack.work == NULL:
        raise MemoryError("no memory to factor the matrix in")
    try:
        return run(stack_task, &stack, stack.parts, sheets * cycles)
    finally:
        release(stack.work, stack.parts * stack.work_bytes)


cdef int stack_task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Stack* stack = <const Stack*>context
    cdef Py_ssize_t sheet
    for sheet in range(
        boundary(first, stack.parts, stack.sheets, 1), boundary(stop, stack.parts, stack.sheets, 1)
    ):
        if stack.task(stack.job, sheet, stack.work + first * stack.work_bytes):
            return 1
    return 0
