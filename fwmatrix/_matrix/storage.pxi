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


cdef inline void describe(Matrix m) noexcept:
    """Fills in what follows from its layout."""
    cdef Grid* grid = &m.grid
    cdef int axis
    m.ndim, m.is_f64 = m.layout.ndim, m.layout.itemsize == 8
    grid.data, grid.itemsize = m.layout.data, m.layout.itemsize
    for axis in range(3):
        grid.shape[axis] = m.layout.shape[SHEETS + axis]
        grid.strides[axis] = m.layout.strides[SHEETS + axis]
    m.is_stack = m.ndim <= 3 or merge_leading_axes(&m.layout, grid)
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


cdef bint merge_leading_axes(const Layout* layout, Grid* grid) noexcept:
    """Into the grid's first. Returns whether one stride goes through them all."""
    cdef bint is_even = True
    cdef int axis
    for axis in range(SHEETS - 1, -1, -1):
        if grid.shape[0] == 1:
            grid.strides[0] = layout.strides[axis]
        elif layout.shape[axis] != 1 and layout.strides[axis] != grid.strides[0] * grid.shape[0]:
            is_even = False
        grid.shape[0] *= layout.shape[axis]
    grid.strides[0] *= is_even
    return is_even or element_count(grid) == 0


cdef inline void lay_out(Layout* layout, const Shape* shape, Py_ssize_t itemsize) noexcept:
    """Contiguously. It leaves `data` alone."""
    cdef Py_ssize_t stride = itemsize
    cdef int axis
    layout.itemsize, layout.ndim = itemsize, shape.ndim
    memcpy(layout.shape, shape.lengths, sizeof(layout.shape))
    for axis in range(COLUMNS, ROWS - 1, -1):
        layout.strides[axis] = stride
        stride *= max(shape.lengths[axis], 1)
    for axis in range(SHEETS, AXES - 1 - max(shape.ndim, 3), -1):
        layout.strides[axis] = stride
        stride *= max(shape.lengths[axis], 1)


cdef inline Py_ssize_t elements_in(const Layout* layout) noexcept:
    cdef Py_ssize_t total = 1
    cdef int axis
    for axis in range(AXES):
        total *= layout.shape[axis]
    return total


cdef inline tuple as_tuple(Shape shape):
    cdef int axis
    return tuple([shape.lengths[axis] for axis in range(AXES - shape.ndim, AXES)])


cdef inline Py_ssize_t check_size(const Shape* shape) except -1:
    """Returns its number of elements. No size or offset can then overflow, even with an axis of
    length 0 left out."""
    cdef const Py_ssize_t* n = shape.lengths
    if shape.ndim <= 2 and <size_t>(n[ROWS] | n[COLUMNS]) < 1 << 29:
        return n[ROWS] * n[COLUMNS]
    return checked_size(shape)


cdef Py_ssize_t checked_size(const Shape* shape) except -1:
    cdef double reach = 1
    cdef size_t size = 1
    cdef int axis
    for axis in range(AXES - shape.ndim, AXES):
        if shape.lengths[axis] < 0:
            raise ValueError(f"the shape {as_tuple(shape[0])} has a negative length")
        reach, size = reach * max(shape.lengths[axis], 1), size * shape.lengths[axis]
    if reach > 2.0 ** 59:
        raise ValueError(f"a Matrix of shape {as_tuple(shape[0])} is too large")
    return size


cdef int check_few_if_empty(Matrix m) except -1:
    cdef Py_ssize_t lines = 1
    cdef int axis
    for axis in range(COLUMNS if count(m) == 0 else 0):
        lines *= m.layout.shape[axis]
        if lines > MOST_EMPTY_ROWS:
            raise ValueError(f"shape {m.shape} has too many empty rows to go through one by one")
    return 0


cdef inline int allocate_for(Matrix m, const Shape* shape, bint is_f64) except -1:
    cdef Py_ssize_t itemsize = 8 if is_f64 else 4, size = check_size(shape) * itemsize
    lay_out(&m.layout, shape, itemsize)
    m.layout.data = allocate(size)
    if m.layout.data == NULL:
        raise MemoryError(
            f"no memory for a Matrix of shape {as_tuple(shape[0])}: {size / 1e9:.3g} GB"
        )
    describe(m)
    return 0


cdef Matrix of_shape(Shape shape, bint is_f64):
    """Contiguous, and not initialised."""
    cdef Matrix m = blank()
    allocate_for(m, &shape, is_f64)
    return m


cdef Matrix new_matrix(int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64):
    """The same, for up to three axes."""
    if ndim > 3:
        raise ValueError(f"this operation takes up to three axes, not {ndim}")
    return of_shape(stack_shape(ndim, sheets, rows, cols), is_f64)


cdef Matrix like(Matrix m):
    return of_shape(shape_of(m), m.is_f64)


cdef Matrix with_width(Matrix m, Py_ssize_t width, bint is_f64):
    """A new Matrix whose shape is m's, but for the last axis."""
    cdef Shape shape = shape_of(m)
    shape.lengths[COLUMNS] = width
    return of_shape(shape, is_f64)


cdef Matrix view_of(Matrix m, const Layout* layout):
    cdef Matrix view = blank()
    view.owner, view.is_view, view.read_only = root_of(m), True, m.read_only
    view.layout = layout[0]
    describe(view)
    return view


cdef inline Matrix memory_of(Matrix m):
    """The Matrix that allocated its memory, or first shared it."""
    while type(m.owner) is Matrix:
        m = <Matrix>m.owner
    return m


cdef Matrix alias(Matrix m):
    """The same elements as a root of their own, of which no tape knows."""
    cdef Matrix twin = blank()
    twin.owner, twin.read_only, twin.layout = memory_of(m), m.read_only, m.layout
    describe(twin)
    return twin


cdef Matrix stand_in_for(Py_ssize_t rows, Py_ssize_t cols, Matrix memory):
    """A root of that shape, for a tape to follow. It must never be read, or reach Python."""
    cdef Matrix m = blank()
    cdef Shape shape = stack_shape(2, 1, rows, cols)
    m.owner, m.layout.data = memory, memory.layout.data
    lay_out(&m.layout, &shape, memory.layout.itemsize)
    describe(m)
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
        if isinstance(dtype, (list, tuple, float, int, cnp.ndarray, Matrix)):
            raise TypeError(
                f"{dtype!r:.40} is not a dtype. A Matrix takes all its rows in one list, as in "
                "Matrix([[1, 2], [3, 4]])"
            )
        dtype = np.dtype(dtype)
        if dtype != FLOAT32 and dtype != FLOAT64:
            raise ValueError(f"a Matrix holds float32 or float64, not {dtype}")
        return dtype == FLOAT64
    return dtype is FLOAT64
