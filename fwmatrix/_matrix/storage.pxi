# A Matrix's memory: its own, from the pool, or another's.

cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object BLANK = object()  # tells __cinit__ that the caller will fill in the fields
cdef str ONE_LIST = "A Matrix takes all its rows in one list, as in Matrix([[1, 2], [3, 4]])"
cdef Py_ssize_t[AXES] ONES = [1, 1, 1, 1, 1, 1]

# Acquiring a memoryview costs more than a small product, and so does counting its users. So a
# Matrix's are slices of None, which are not counted, pointed at memory that the Matrix keeps alive.
cdef float[:, :, :] FLOAT32_VIEW = None
cdef double[:, :, :] FLOAT64_VIEW = None

cdef Spares spare_matrices
keep_spares(&spare_matrices, Matrix, retire_matrix)


cdef inline Matrix blank():
    """A root with no memory, whose layout is not initialised."""
    if spare_matrices.count:
        return <Matrix>take_spare(&spare_matrices, sizeof(Matrix))
    return Matrix.__new__(Matrix, BLANK)


cdef void retire_matrix(PyObject* item) noexcept:
    revive(item)
    make_blank(<Matrix>item)
    put_spare(&spare_matrices, item)


cdef inline void make_blank(Matrix m) noexcept:
    if m.owner is not None:
        m.owner = None
    elif m.grid.data != NULL:
        release(m.grid.data, count(m) * m.grid.itemsize)
    if m.tag is not None:
        m.tag = None
    m.grid.data, m.is_view, m.read_only = NULL, False, False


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
        m.f64._data = grid.data
        for axis in range(3):
            m.f64.shape[axis], m.f64.strides[axis] = grid.shape[axis], grid.strides[axis]
    else:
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
    layout.itemsize, layout.ndim = itemsize, shape.ndim
    memcpy(layout.shape, shape.lengths, sizeof(layout.shape))
    close_up(layout)


cdef inline void close_up(Layout* layout) noexcept:
    """Gives it contiguous strides."""
    cdef int axis
    for axis in range(SHEETS):
        layout.strides[axis] = 0
    layout.strides[COLUMNS] = layout.itemsize
    layout.strides[ROWS] = layout.itemsize * max(layout.shape[COLUMNS], 1)
    layout.strides[SHEETS] = layout.strides[ROWS] * max(layout.shape[ROWS], 1)
    for axis in range(SHEETS - 1, AXES - 1 - layout.ndim, -1):
        layout.strides[axis] = layout.strides[axis + 1] * max(layout.shape[axis + 1], 1)


cdef inline Py_ssize_t elements_in(const Layout* layout) noexcept:
    cdef Py_ssize_t total = 1
    cdef int axis
    for axis in range(AXES):
        total *= layout.shape[axis]
    return total


cdef inline tuple as_tuple(Shape shape):
    cdef int axis
    return tuple([shape.lengths[axis] for axis in range(AXES - shape.ndim, AXES)])


cdef inline Py_ssize_t check_size(int ndim, const Py_ssize_t* lengths) except -1:
    """Returns the number of elements. No size or offset can then overflow, even with an axis of
    length 0 left out."""
    if ndim <= 2 and <size_t>(lengths[ROWS] | lengths[COLUMNS]) < 1 << 29:
        return lengths[ROWS] * lengths[COLUMNS]
    return checked_size(ndim, lengths)


cdef Py_ssize_t checked_size(int ndim, const Py_ssize_t* lengths) except -1:
    cdef double reach = 1
    cdef size_t size = 1
    cdef bint is_negative = False
    cdef int axis
    for axis in range(AXES - ndim, AXES):
        is_negative |= lengths[axis] < 0
        reach, size = reach * max(lengths[axis], 1), size * lengths[axis]
    if not is_negative and reach <= 2.0 ** 59:
        return size
    shape = tuple([lengths[axis] for axis in range(AXES - ndim, AXES)])
    if is_negative:
        raise ValueError(f"the shape {shape} has a negative length")
    raise ValueError(f"a Matrix of shape {shape} is too large")


cdef int check_few_if_empty(Matrix m) except -1:
    cdef Py_ssize_t lines = 1
    cdef int axis
    for axis in range(COLUMNS if count(m) == 0 else 0):
        lines *= m.layout.shape[axis]
        if lines > MOST_EMPTY_ROWS:
            raise ValueError(f"shape {m.shape} has too many empty rows to go through one by one")
    return 0


cdef inline Matrix unallocated(int ndim, const Py_ssize_t* lengths):
    """Its layout's shape can still be changed."""
    cdef Matrix m = blank()
    m.layout.ndim = ndim
    memcpy(m.layout.shape, lengths, sizeof(m.layout.shape))
    return m


cdef inline int allocate_for(Matrix m, bint is_f64) except -1:
    """For its layout's shape. The memory is contiguous, and not initialised."""
    m.layout.itemsize = 8 if is_f64 else 4
    cdef Py_ssize_t size = check_size(m.layout.ndim, m.layout.shape) * m.layout.itemsize
    close_up(&m.layout)
    m.layout.data = allocate(size)
    if m.layout.data == NULL:
        shape = as_tuple(shape_of(m))
        raise MemoryError(f"no memory for a Matrix of shape {shape}: {size / 1e9:.3g} GB")
    describe(m)
    return 0


cdef Matrix of_shape(Shape shape, bint is_f64):
    cdef Matrix m = unallocated(shape.ndim, shape.lengths)
    allocate_for(m, is_f64)
    return m


cdef Matrix new_matrix(int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols, bint is_f64):
    """For up to three axes."""
    if ndim > 3:
        raise ValueError(f"this operation takes up to three axes, not {ndim}")
    cdef Matrix m = unallocated(ndim, ONES)
    m.layout.shape[SHEETS], m.layout.shape[ROWS], m.layout.shape[COLUMNS] = sheets, rows, cols
    allocate_for(m, is_f64)
    return m


cdef Matrix like(Matrix m):
    return with_width(m, cols(m), m.is_f64)


cdef Matrix with_width(Matrix m, Py_ssize_t width, bint is_f64):
    """A new Matrix whose shape is m's, but for the last axis."""
    cdef Matrix new = unallocated(m.ndim, m.layout.shape)
    new.layout.shape[COLUMNS] = width
    allocate_for(new, is_f64)
    return new


cdef inline Matrix undescribed_view(Matrix m, const Layout* layout):
    cdef Matrix view = blank()
    view.owner, view.is_view, view.read_only = root_of(m), True, m.read_only
    memcpy(&view.layout, layout, sizeof(Layout))
    return view


cdef Matrix view_of(Matrix m, const Layout* layout):
    cdef Matrix view = undescribed_view(m, layout)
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
            raise TypeError(f"{dtype!r:.40} is not a dtype. {ONE_LIST}")
        dtype = np.dtype(dtype)
        if dtype != FLOAT32 and dtype != FLOAT64:
            raise ValueError(f"a Matrix holds float32 or float64, not {dtype}")
        return dtype == FLOAT64
    return dtype is FLOAT64
