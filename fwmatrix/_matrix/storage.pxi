# A Matrix's memory: its own, from the pool, or another's.

cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object BLANK = object()  # tells __cinit__ that the caller will fill in the fields
cdef tuple ONLY_BLANK = (BLANK,)

# Acquiring a memoryview costs more than a small product. So one of each dtype is acquired here,
# and every Matrix holds a copy of it, pointed at its own memory.
cdef float[:, :, :] FLOAT32_VIEW = np.empty((1, 1, 1), FLOAT32)
cdef double[:, :, :] FLOAT64_VIEW = np.empty((1, 1, 1), FLOAT64)


cdef inline Matrix blank():
    """Matrix.__new__(Matrix, BLANK), without making a tuple each time."""
    return <Matrix>(<PyTypeObject*>Matrix).tp_new(Matrix, <PyObject*>ONLY_BLANK, NULL)


cdef inline void point_at(Matrix m, const Grid* grid, int ndim) noexcept:
    cdef int axis
    m.grid, m.ndim, m.is_f64 = grid[0], ndim, grid.itemsize == 8
    if m.is_f64:
        m.f64 = FLOAT64_VIEW
        m.f64._data = grid.data
        for axis in range(3):
            m.f64.shape[axis], m.f64.strides[axis] = grid.shape[axis], grid.strides[axis]
    else:
        m.f32 = FLOAT32_VIEW
        m.f32._data = grid.data
        for axis in range(3):
            m.f32.shape[axis], m.f32.strides[axis] = grid.shape[axis], grid.strides[axis]


cdef inline Grid contiguous_grid(
    char* data, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t itemsize
) noexcept:
    cdef Grid grid
    grid.data, grid.itemsize = data, itemsize
    grid.shape[0], grid.shape[1], grid.shape[2] = sheets, rows, cols
    grid.strides[2] = itemsize
    grid.strides[1] = itemsize * max(cols, 1)
    grid.strides[0] = grid.strides[1] * max(rows, 1)
    return grid


cdef inline int check_size(
    int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols
) except -1:
    """So that no size or offset can overflow, even with an axis of length 0 left out."""
    if <double>max(sheets, 1) * max(rows, 1) * max(cols, 1) > 2.0 ** 59:
        raise ValueError(f"a Matrix of shape {(sheets, rows, cols)[3 - ndim:]} is too large")
    return 0


cdef int check_few_if_empty(Matrix m) except -1:
    if count(m) == 0 and sheets(m) * max(rows(m), 1) > MOST_EMPTY_ROWS:
        raise ValueError(f"shape {m.shape} has too many empty rows to go through one by one")
    return 0


cdef inline int allocate_for(
    Matrix m, int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64
) except -1:
    check_size(ndim, sheets, rows, cols)
    cdef Py_ssize_t itemsize = 8 if is_f64 else 4, size = sheets * rows * cols * itemsize
    cdef Grid grid = contiguous_grid(allocate(size), sheets, rows, cols, itemsize)
    if grid.data == NULL:
        shape = (sheets, rows, cols)[3 - ndim:]
        raise MemoryError(f"no memory for a Matrix of shape {shape}: {size / 1e9:.3g} GB")
    point_at(m, &grid, ndim)
    return 0


cdef Matrix new_matrix(int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64):
    """Contiguous, and not initialised."""
    cdef Matrix m = blank()
    allocate_for(m, ndim, sheets, rows, cols, is_f64)
    return m


cdef Matrix like(Matrix m):
    return new_matrix(m.ndim, sheets(m), rows(m), cols(m), m.is_f64)


cdef Matrix view_of(Matrix m, const Grid* grid, int ndim):
    cdef Matrix view = blank()
    view.owner, view.is_view, view.read_only = root_of(m), True, m.read_only
    point_at(view, grid, ndim)
    return view


cdef inline Matrix memory_of(Matrix m):
    """The Matrix that allocated its memory, or first shared it."""
    while type(m.owner) is Matrix:
        m = <Matrix>m.owner
    return m


cdef Matrix alias(Matrix m):
    """The same elements as a root of their own, of which no tape knows."""
    cdef Matrix twin = blank()
    twin.owner, twin.read_only = memory_of(m), m.read_only
    point_at(twin, &m.grid, m.ndim)
    return twin


cdef Matrix stand_in_for(Py_ssize_t rows, Py_ssize_t cols, Matrix memory):
    """A root of that shape, for a tape to follow. It must never be read, or reach Python."""
    cdef Matrix m = blank()
    cdef Grid grid = contiguous_grid(memory.grid.data, 1, rows, cols, memory.grid.itemsize)
    m.owner = memory
    point_at(m, &grid, 2)
    return m


cdef Matrix scalar(double value, bint is_f64):
    cdef Matrix m = new_matrix(0, 1, 1, 1, is_f64)
    write(m.grid.data, m.grid.itemsize, value)
    return m


cdef object result(Matrix m):
    """What Python gets: a number where no axis is left."""
    if m.ndim:
        return m
    return as_number(m) if any_tape else read(m.grid.data, m.grid.itemsize)


cdef bint names_f64(dtype) except -1:
    if type(dtype) is str and dtype in ("float64", "float32"):
        return dtype == "float64"
    if dtype is not FLOAT32 and dtype is not FLOAT64:
        dtype = np.dtype(dtype)
        if dtype != FLOAT32 and dtype != FLOAT64:
            raise ValueError(f"a Matrix holds float32 or float64, not {dtype}")
        return dtype == FLOAT64
    return dtype is FLOAT64
