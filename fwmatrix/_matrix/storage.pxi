# Making a Matrix: in pooled memory, over other memory, or from the user's data.

cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object BLANK = object()  # tells __cinit__ that the caller will fill in the fields
cdef tuple ONLY_BLANK = (BLANK,)

# Acquiring a memoryview costs more than a small product. So one of each dtype is acquired here,
# and every Matrix holds a copy of it, pointed at its own memory.
cdef float[:, :, :] FLOAT32_VIEW = np.empty((1, 1, 1), FLOAT32)
cdef double[:, :, :] FLOAT64_VIEW = np.empty((1, 1, 1), FLOAT64)

cdef enum:
    LAZY_ZEROS = 1 << 24  # elements; beyond that, untouched pages should stay unallocated
    MOST_EMPTY_ROWS = 1 << 23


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
    """An empty Matrix takes no memory, however many rows it has. Work for each row would."""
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
    if dtype is not FLOAT32 and dtype is not FLOAT64:
        dtype = np.dtype(dtype)
        if dtype != FLOAT32 and dtype != FLOAT64:
            raise ValueError(f"a Matrix holds float32 or float64, not {dtype}")
        return dtype == FLOAT64
    return dtype is FLOAT64


cdef tuple read_shape(tuple args):
    """The shape in f(2, 3) or f((2, 3))."""
    if len(args) == 1 and isinstance(args[0], (tuple, list)):
        args = tuple(args[0])
    try:
        shape = tuple([operator.index(length) for length in args])
    except TypeError:
        raise TypeError(f"a shape is one to three integers, not {args!r:.60}") from None
    if not 1 <= len(shape) <= 3:
        raise ValueError(f"a Matrix has one to three axes; the shape {shape} has {len(shape)}")
    if max(shape) > PY_SSIZE_T_MAX:
        raise ValueError(f"a Matrix of shape {shape} is too large")
    return shape


cdef Matrix of_shape(tuple shape, bint is_f64):
    if min(shape) < 0:
        raise ValueError(f"the shape {shape} has a negative length")
    padded = (1, 1, *shape)[len(shape) - 1:]
    return new_matrix(len(shape), padded[0], padded[1], padded[2], is_f64)


cdef Matrix filled(tuple shape, double value, bint is_f64):
    cdef Matrix m = of_shape(shape, is_f64)
    assign(m, scalar(value, is_f64))
    return m


cdef Matrix zeros(tuple shape, bint is_f64):
    if LAZY_ZEROS < math.prod(shape) < 2 ** 59 and min(shape) > 0:
        return share(np.zeros(shape, FLOAT64 if is_f64 else FLOAT32))
    return filled(shape, 0, is_f64)


cdef bint can_share(array) except -1:
    return (array.dtype == FLOAT64 or array.dtype == FLOAT32) and array.flags.aligned


cdef Matrix share(array):
    """Over a plain ndarray of up to three axes that can_share."""
    cdef Matrix m = blank()
    cdef Py_buffer buffer
    cdef int axis, ndim
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef Grid grid = contiguous_grid(<char*>buffer.buf, 1, 1, 1, buffer.itemsize)
    m.read_only, ndim = buffer.readonly, min(buffer.ndim, 3)
    for axis in range(ndim):
        grid.shape[3 - ndim + axis] = buffer.shape[axis]
        grid.strides[3 - ndim + axis] = buffer.strides[axis]
        # Kernels take it that an output's elements are distinct.
        if buffer.strides[axis] == 0 and buffer.shape[axis] > 1 and buffer.len:
            m.read_only = True
    PyBuffer_Release(&buffer)
    check_size(ndim, grid.shape[0], grid.shape[1], grid.shape[2])

    # Going back and forth must not build a chain of owners, whose release would recurse.
    root = array
    while isinstance(root, np.ndarray) and root.base is not None:
        root = root.base
    if type(root) is memoryview:
        root = root.obj
    m.owner, m.is_shared = memory_of(root) if type(root) is Matrix else array, True
    point_at(m, &grid, ndim)
    return m


cdef bint holds_float32(array) except -1:
    return array.dtype.kind == "f" and array.dtype.itemsize == 4


cdef Matrix from_array(array, bint is_f64):
    """Of a real array, whose memory it shares if it can."""
    if array.dtype != (FLOAT64 if is_f64 else FLOAT32) or not array.flags.aligned:
        array = array.astype(FLOAT64 if is_f64 else FLOAT32)
    return share(array)


cdef Matrix as_matrix(data):
    """To be read only: it may share the memory of `data`."""
    if type(data) is Matrix:
        return <Matrix>data
    if any_tape and is_nest(data) and holds_values(data):
        return assembled(data)
    array = real_array(data)
    if array.ndim == 0:
        raise TypeError(f"expected a Matrix, nested lists or an array, not the number {data!r}")
    return from_array(array, not holds_float32(array))


cdef Matrix as_operand(other, Matrix partner):
    """In a dtype that makes the wider of the two the one that NumPy would promote to."""
    if type(other) is Matrix:
        return <Matrix>other
    if type(other) is float or type(other) is int:
        return scalar(other, partner.is_f64)
    if type(other) is Number:
        return cast(matrix_of(other), partner.is_f64)
    if any_tape and is_nest(other) and holds_values(other):
        return assembled(other)
    array = real_array(other)
    if array.ndim == 0 and not isinstance(other, (np.ndarray, np.generic)):
        return scalar(array, partner.is_f64)
    return from_array(array, np.promote_types(array.dtype, FLOAT32).itemsize > 4)


cdef bint is_operand(other) except -1:
    """Operators leave anything else to the other side."""
    return type(other) is Matrix or isinstance(
        other, (float, int, list, tuple, np.ndarray, np.generic, numbers.Number, range)
    ) or hasattr(other, "__array__")


cdef Matrix read_only_alias(Matrix m):
    """For NumPy to read, where no gradient is lost by that."""
    cdef Matrix twin = alias(m)
    twin.read_only = True
    return twin


cdef int export(Matrix m, Py_buffer* buffer, int flags) except -1:
    if flags & PyBUF_WRITABLE and m.read_only:
        raise BufferError("the Matrix is read-only")
    check_exit(m)
    if not m.read_only:
        memory_of(m).is_shared = True
        preserve_saved(m)
    buffer.buf, buffer.itemsize = m.grid.data, m.grid.itemsize
    buffer.len, buffer.readonly, buffer.ndim = count(m) * m.grid.itemsize, m.read_only, m.ndim
    buffer.shape, buffer.strides = &m.grid.shape[3 - m.ndim], &m.grid.strides[3 - m.ndim]
    buffer.suboffsets = buffer.internal = NULL
    buffer.format = NULL
    if flags & PyBUF_FORMAT:
        buffer.format = <char*>"d" if m.is_f64 else <char*>"f"

    cdef char order = 0
    if flags & PyBUF_STRIDES != PyBUF_STRIDES or flags & PyBUF_C_CONTIGUOUS == PyBUF_C_CONTIGUOUS:
        order = b"C"
    elif flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS:
        order = b"F"
    elif flags & PyBUF_ANY_CONTIGUOUS == PyBUF_ANY_CONTIGUOUS:
        order = b"A"
    if order and not PyBuffer_IsContiguous(buffer, order):
        raise BufferError("the Matrix is not contiguous in the order asked for; use a copy")
    if flags & PyBUF_STRIDES != PyBUF_STRIDES:
        buffer.strides = NULL
    if not flags & PyBUF_ND:
        buffer.shape, buffer.ndim = NULL, 1
    buffer.obj = m
    return 0
