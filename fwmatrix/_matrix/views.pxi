# The same elements, seen in another way.


cdef Matrix regrouped(Matrix m, Shape shape):
    """In another shape: a view if m is contiguous."""
    m = contiguous(m, m.is_f64)
    cdef Layout layout = m.layout
    lay_out(&layout, &shape, layout.itemsize)
    return view_of(m, &layout)


cdef Matrix flattened(Matrix m):
    return m if m.ndim == 1 else regrouped(m, stack_shape(1, 1, 1, count(m)))


cdef Matrix with_ndim(Matrix m, int ndim):
    """With more or fewer leading axes of length 1."""
    if m.ndim == ndim:
        return m
    cdef Layout layout = m.layout
    layout.ndim = ndim
    return view_of(m, &layout)


cdef Matrix as_table(Matrix m):
    """All of a stack's rows in one matrix: a view if they are evenly spaced."""
    m = as_stack(m)
    if sheets(m) == 1:
        return m
    cdef Layout layout = m.layout
    if rows(m) == 1:
        layout.strides[ROWS] = layout.strides[SHEETS]
    elif layout.strides[SHEETS] != rows(m) * layout.strides[ROWS]:
        return regrouped(m, stack_shape(2, 1, sheets(m) * rows(m), cols(m)))
    layout.ndim, layout.shape[SHEETS], layout.shape[ROWS] = 2, 1, sheets(m) * rows(m)
    return view_of(m, &layout)


cdef inline void swap_axes(Layout* layout, int i, int j) noexcept:
    layout.shape[i], layout.shape[j] = layout.shape[j], layout.shape[i]
    layout.strides[i], layout.strides[j] = layout.strides[j], layout.strides[i]


cdef Matrix swapped(Matrix m, int i, int j):
    cdef Matrix view = undescribed_view(m, &m.layout)
    swap_axes(&view.layout, i, j)
    view.layout.ndim = max(m.ndim, AXES - min(i, j))
    describe(view)
    return view


cdef Matrix transposed(Matrix m):
    """A vector, which is held as a row, becomes a column."""
    return swapped(m, ROWS, COLUMNS)


cdef Matrix section(Matrix m, int axis, Py_ssize_t start, Py_ssize_t length):
    cdef Layout layout = m.layout
    layout.data += start * layout.strides[axis]
    layout.shape[axis] = length
    return view_of(m, &layout)


cdef Matrix reversed_along(Matrix m, int axis):
    cdef Layout layout = m.layout
    layout.data += max(layout.shape[axis] - 1, 0) * layout.strides[axis]
    layout.strides[axis] *= -1
    return view_of(m, &layout)


cdef Matrix stretched(Matrix m, Shape shape):
    """In a shape that it broadcasts to. It must not be written, or recorded."""
    cdef Layout layout = m.layout
    cdef int axis
    for axis in range(AXES):
        layout.strides[axis] *= layout.shape[axis] == shape.lengths[axis]
    layout.ndim, layout.shape = shape.ndim, shape.lengths
    return view_of(m, &layout)


cdef Matrix permuted(Matrix m, tuple axes):
    """As NumPy's transpose."""
    if len(axes) == 1 and (axes[0] is None or isinstance(axes[0], (tuple, list))):
        axes = tuple(axes[0] or ())
    cdef Layout layout = m.layout
    cdef int place, axis, first = AXES - m.ndim, seen = 0
    for place in range(first, AXES if len(axes) in (0, m.ndim) else 0):
        axis = read_axis(m, axes[place - first]) if axes else COLUMNS + first - place
        layout.shape[place], layout.strides[place] = m.layout.shape[axis], m.layout.strides[axis]
        seen |= 1 << axis
    if seen != (1 << AXES) - (1 << first):
        raise ValueError(f"{axes} does not name each axis of shape {m.shape} once")
    return view_of(m, &layout)


cdef Matrix with_new_axis(Matrix m, int axis):
    """Of length 1, for an m of fewer than six axes."""
    cdef Layout layout = m.layout
    cdef int i
    for i in range(axis):
        swap_axes(&layout, i, i + 1)
    layout.ndim += 1
    return view_of(m, &layout)


cdef inline void drop_axis(Layout* layout, int axis) noexcept:
    cdef int i
    layout.shape[axis] = 1
    for i in range(axis, 0, -1):
        swap_axes(layout, i, i - 1)
    layout.ndim -= 1


cdef Matrix without_axis(Matrix m, int axis):
    """Which has length 1."""
    cdef Layout layout = m.layout
    drop_axis(&layout, axis)
    return view_of(m, &layout)


cdef Py_ssize_t read_offset(offset) except? -1:
    """An integer, such as a diagonal's number, cut to just beyond what any Matrix has."""
    cdef Py_ssize_t limit = <Py_ssize_t>1 << 60
    return min(max(clipped_index(offset, NULL), -limit), limit)


cdef Matrix diagonal_of(Matrix m, Py_ssize_t offset):
    """Of each matrix; an offset above 0 lies above the main one."""
    cdef Layout layout = m.layout
    cdef Py_ssize_t row = max(-offset, 0), col = max(offset, 0)
    layout.shape[COLUMNS] = max(min(rows(m) - row, cols(m) - col), 0)
    if layout.shape[COLUMNS]:
        layout.data += row * layout.strides[ROWS] + col * layout.strides[COLUMNS]
    layout.strides[COLUMNS] += layout.strides[ROWS]
    drop_axis(&layout, ROWS)
    return view_of(m, &layout)


cdef int read_axis(Matrix m, axis) except -1:
    """The place of the user's axis among all six."""
    cdef Py_ssize_t number = clipped_index(axis, NULL)
    if not -m.ndim <= number < m.ndim:
        raise np.exceptions.AxisError(f"a Matrix of shape {m.shape} has no axis {axis}")
    return AXES + number if number < 0 else AXES - m.ndim + number


cdef Matrix reshaped(Matrix m, Shape given):
    cdef Shape shape = given
    cdef Layout layout = m.layout
    cdef double known
    cdef int axis
    for axis in range(AXES - shape.ndim, AXES):
        if shape.lengths[axis] == -1:
            shape.lengths[axis] = 1
            known = size_of(shape)
            shape.lengths[axis] = <Py_ssize_t>(count(m) / known + 0.5) if known > 0 else -1
            break
    cdef bint may_fit = 0 <= size_of(shape) <= 2.0 * count(m)
    if may_fit:
        check_size(shape.ndim, shape.lengths)
        lay_out(&layout, &shape, layout.itemsize)
    if not may_fit or elements_in(&layout) != count(m):
        raise ValueError(f"cannot reshape {m.shape} into {as_tuple(given)}")
    if is_contiguous(m) or find_strides(&m.layout, &layout):
        return view_of(m, &layout)
    return regrouped(m, shape)


cdef bint find_strides(const Layout* old, Layout* new) noexcept:
    """Sets the strides that show the same elements in the new shape, if there are any."""
    cdef Py_ssize_t left = 1, stride = old.itemsize  # of the evenly spaced run that is being cut up
    cdef int axis, unused = COLUMNS
    for axis in range(COLUMNS, COLUMNS - new.ndim, -1):
        while left % new.shape[axis]:
            if left == 1:
                stride = old.strides[unused]
            elif old.shape[unused] > 1 and old.strides[unused] != left * stride:
                return False
            left, unused = left * old.shape[unused], unused - 1
        new.strides[axis] = stride
        left, stride = left // new.shape[axis], stride * new.shape[axis]
    return True
