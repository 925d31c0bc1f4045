# The ways in and out: NumPy's arrays, nested lists and buffers.

cdef object FLOAT32_SCALAR = np.float32, FLOAT64_SCALAR = np.float64


cdef inline bint can_share(cnp.ndarray array) noexcept:
    return (
        cnp.PyArray_TYPE(array) in (cnp.NPY_DOUBLE, cnp.NPY_FLOAT)
        and cnp.PyArray_ISBEHAVED_RO(array)  # aligned, and in native byte order
    )


cdef inline bint is_plain_array(data) noexcept:
    return type(data) is cnp.ndarray and cnp.PyArray_NDIM(data) <= AXES and can_share(data)


cdef inline bint holds_integers(data) noexcept:
    return (
        type(data) is cnp.ndarray and cnp.PyArray_NDIM(data) <= AXES
        and (cnp.PyArray_ISINTEGER(data) or cnp.PyArray_ISBOOL(data))
    )


cdef Matrix over(cnp.ndarray array):
    """Of any array of up to six axes. Only one that can_share may reach Python, through `share`."""
    cdef Matrix m = unallocated(cnp.PyArray_NDIM(array), ONES)
    cdef Layout* layout = &m.layout
    cdef int axis, first = AXES - layout.ndim
    for axis in range(first, AXES):
        layout.shape[axis] = cnp.PyArray_DIM(array, axis - first)
    cdef Py_ssize_t size = check_size(layout.ndim, layout.shape)
    m.owner, layout.data = array, cnp.PyArray_BYTES(array)
    layout.itemsize = cnp.PyArray_ITEMSIZE(array)
    close_up(layout)
    for axis in range(first, AXES if size else 0):
        if layout.shape[axis] != 1:  # or its stride may be anything
            layout.strides[axis] = cnp.PyArray_STRIDE(array, axis - first)
    describe(m)
    return m


cdef Matrix share(cnp.ndarray array):
    cdef Matrix m = over(array)
    cdef int axis
    m.read_only = not cnp.PyArray_ISWRITEABLE(array)
    for axis in range(AXES - m.ndim, AXES):
        if m.layout.strides[axis] == 0:  # kernels take it that an output's elements are distinct
            m.read_only = True

    # Going back and forth must not build a chain of owners, whose release would recurse.
    root = <object>array
    while cnp.PyArray_Check(root) and cnp.PyArray_BASE(root) != NULL:
        root = <object>cnp.PyArray_BASE(root)
    if type(root) is memoryview:
        root = root.obj
    m.owner = memory_of(root) if type(root) is Matrix else array
    return m


cdef object array_over(Matrix m, bint writable=False):
    """For our own calls to NumPy. No tape is told, so it must not reach the user."""
    cdef cnp.ndarray array = cnp.PyArray_New(
        cnp.ndarray, m.ndim, <cnp.npy_intp*>&m.layout.shape[AXES - m.ndim],
        cnp.NPY_DOUBLE if m.is_f64 else cnp.NPY_FLOAT,
        <cnp.npy_intp*>&m.layout.strides[AXES - m.ndim], m.grid.data, 0,
        cnp.NPY_ARRAY_WRITEABLE if writable else 0, None,
    )
    cnp.set_array_base(array, m)
    return array


cdef cnp.ndarray new_array(Shape shape, int kind, array_type=np.ndarray):
    check_size(shape.ndim, shape.lengths)
    cdef cnp.npy_intp* lengths = <cnp.npy_intp*>&shape.lengths[AXES - shape.ndim]
    return cnp.PyArray_New(array_type, shape.ndim, lengths, kind, NULL, NULL, 0, 0, None)


cdef Matrix from_array(array, bint is_f64):
    """Of a real array, whose memory it shares if it can."""
    if not can_share(array) or (cnp.PyArray_ITEMSIZE(array) == 8) != is_f64:
        array = cnp.PyArray_Cast(array, cnp.NPY_DOUBLE if is_f64 else cnp.NPY_FLOAT)
    return share(array)


cdef Matrix from_lists(list data):
    """Of one list of Python's floats and ints, or of a list of such rows; otherwise None."""
    if not data or type(data[0]) not in (list, float, int):
        return None
    cdef bint is_vector = type(data[0]) is not list
    cdef list table = [data] if is_vector else data
    cdef Py_ssize_t width = len(<list>table[0])
    for row in table:
        if type(row) is not list or len(<list>row) != width:
            return None
    cdef Matrix m = new_matrix(2 - is_vector, 1, len(table), width, True)
    cdef double* place = <double*>m.grid.data
    cdef int overflow = 0
    for row in table:  # no code of the user's runs meanwhile, so the lengths hold
        for item in <list>row:
            if type(item) is float:
                place[0] = item
            elif type(item) is int:
                place[0] = PyLong_AsLongLongAndOverflow(item, &overflow)
            if overflow or (type(item) is not float and type(item) is not int):
                return None
            place += 1
    return m


cdef list to_lists(const Layout* layout, const char* data, int axis):
    cdef list items = PyList_New(layout.shape[axis])
    cdef Py_ssize_t i
    for i in range(layout.shape[axis]):
        if axis == COLUMNS:
            item = read(data, layout.itemsize)
        else:
            item = to_lists(layout, data, axis + 1)
        Py_INCREF(item)
        PyList_SET_ITEM(items, i, item)
        data += layout.strides[axis]
    return items


cdef Matrix as_matrix(data):
    """To be read only: it may share the memory of `data`."""
    if type(data) is Matrix:
        return <Matrix>data
    cdef Matrix m = quickly_read(data)
    if m is not None and m.ndim:
        return m
    array = data if holds_integers(data) else real_array(data)
    if array.ndim == 0:
        raise TypeError(f"expected a Matrix, nested lists or an array, not the number {data!r}")
    return from_array(array, not (array.dtype.kind == "f" and array.dtype.itemsize == 4))


cdef Matrix as_operand(other, Matrix partner):
    """In a dtype that makes the wider of the two the one that NumPy would promote to."""
    if type(other) is Matrix:
        return <Matrix>other
    if type(other) is float or type(other) is int:
        return scalar(other, partner.is_f64)
    if type(other) is Number:
        return cast(matrix_of(other), partner.is_f64)
    if type(other) is FLOAT64_SCALAR or type(other) is FLOAT32_SCALAR:
        return scalar(other, type(other) is FLOAT64_SCALAR)
    cdef Matrix m = quickly_read(other)
    if m is not None:
        return m
    array = other if holds_integers(other) else real_array(other)
    if array.ndim == 0 and not isinstance(other, (np.ndarray, np.generic)):
        return scalar(array, partner.is_f64)
    return from_array(array, cnp.PyArray_CanCastSafely(cnp.PyArray_TYPE(array), cnp.NPY_FLOAT) == 0)


cdef inline Matrix quickly_read(data):
    """The usual data, which needs no check; recorded values; and Parameters. Otherwise None."""
    if is_plain_array(data):
        return share(data)
    if any_tape and is_nest(data) and holds_values(data):
        return assembled(data)
    if type(data) is list:
        return from_lists(data)
    return <Matrix?>data.__matrix__() if stands_for_matrix(data) else None


cdef bint is_operand(other) except -1:
    """Operators leave anything else to the other side."""
    return type(other) is Matrix or isinstance(other, (float, int, list, tuple, cnp.ndarray)) or (
        isinstance(other, (np.generic, numbers.Number, range)) or hasattr(other, "__array__")
    )


cdef dict REFLECTIONS = {
    np.add: "__radd__", np.subtract: "__rsub__", np.multiply: "__rmul__", np.matmul: "__rmatmul__",
    np.divide: "__rtruediv__", np.power: "__rpow__", np.equal: "__eq__", np.not_equal: "__ne__",
    np.less: "__gt__", np.less_equal: "__ge__", np.greater: "__lt__", np.greater_equal: "__le__",
}


cdef object apply_ufunc(own, ufunc, str method, tuple inputs, dict options):
    """NumPy's result, for a Matrix or a recorded number. But `array + own` also comes here, as
    np.add(array, own), and is ours to do; `array += own` comes with an `out`."""
    left = inputs[0]
    cdef bint is_operator = method == "__call__" and isinstance(left, (cnp.ndarray, np.generic))
    if is_operator and ufunc is np.multiply and left.ndim and type(inputs[1]) is Matrix:
        if not options or options.get("out", [None])[0] is left:
            raise TypeError(
                "an array times a Matrix is ambiguous: array @ A is the matrix product, and "
                "A.hadamard(array) the element-wise one"
            )
    if is_operator and not options and ufunc in REFLECTIONS and left.dtype.kind in "biuf":
        # For an array on the left of a Matrix, / and ** can only be NumPy's.
        if type(own) is Number or not (ufunc is np.power or (ufunc is np.divide and left.ndim)):
            return getattr(own, REFLECTIONS[ufunc])(left if left.ndim else left[()])
    options = {name: with_arrays(value, (Matrix, Number)) for name, value in options.items()}
    return getattr(ufunc, method)(*with_arrays(inputs, (Matrix, Number)), **options)


cdef inline bint is_complex(data) noexcept:
    return cnp.PyArray_Check(data) and cnp.PyArray_ISCOMPLEX(data)


cdef Matrix read_only_alias(Matrix m):
    """For NumPy to read, where no gradient is lost by that."""
    cdef Matrix twin = alias(m)
    twin.read_only = True
    return twin


cdef int export(Matrix m, Py_buffer* buffer, int flags) except -1:
    if flags & PyBUF_WRITABLE and m.read_only:
        raise BufferError("the Matrix is read-only")
    check_exit(m, NUMPY)
    if not m.read_only:
        preserve_saved(m)
    buffer.buf, buffer.itemsize = m.grid.data, m.grid.itemsize
    buffer.len, buffer.readonly, buffer.ndim = count(m) * m.grid.itemsize, m.read_only, m.ndim
    buffer.shape = &m.layout.shape[AXES - m.ndim]
    buffer.strides = &m.layout.strides[AXES - m.ndim]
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
    count_export(m, buffer, 1)
    return 0


cdef void count_export(Matrix m, const Py_buffer* buffer, int change) noexcept:
    cdef Matrix memory = memory_of(m)
    memory.exports += 0 if buffer.readonly else change
