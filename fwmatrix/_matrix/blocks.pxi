# From a Matrix's six axes to a kernel's three.

cdef enum:
    MOST_OPERANDS = 4


cdef Matrix as_stack(Matrix m):
    """With its leading axes merged into one: a view if it `is_stack`."""
    if m.ndim <= 3:
        return m
    m = m if m.is_stack else copied(m, m.is_f64)
    cdef Layout layout = m.layout
    layout.ndim, layout.strides[SHEETS] = 3, m.grid.strides[0]
    layout.shape = stack_shape(3, sheets(m), rows(m), cols(m)).lengths
    return view_of(m, &layout)


cdef Matrix around(Matrix m, int axis):
    """As (the axes before that one, itself, those after it), and unknown to any tape."""
    cdef Shape shape = stack_shape(3, 1, 1, 1)
    cdef int each
    for each in range(AXES):
        shape.lengths[ROWS + (each > axis) - (each < axis)] *= m.layout.shape[each]
    return reshaped(alias(m), shape)


cdef Matrix along(Matrix m, int axis):
    """With that axis last, and the others in order, as a kernel that works on rows needs it."""
    if axis == COLUMNS:
        return m if m.ndim <= 3 else as_table(alias(m))
    if m.ndim > 3:
        m, axis = around(m, axis), ROWS
    cdef Layout layout = m.layout
    for axis in range(axis, COLUMNS):
        swap_axes(&layout, axis, axis + 1)
    layout.ndim = 3
    return view_of(m, &layout)


def in_blocks(tuple operands, int whole=0):
    """Yields views of three axes that together cover the operands, which broadcast to the first.

    The last `whole` axes stay as they are. Of the others, those that can be merged are, and the
    loop goes over the shortest.
    """
    cdef Layout[MOST_OPERANDS] layouts
    cdef Py_ssize_t n = len(operands), block, i
    cdef int axis, free = AXES - whole
    if count(operands[0]) == 0:
        return
    for i in range(n):
        layouts[i] = (<Matrix>operands[i]).layout
        for axis in range(free):
            layouts[i].strides[axis] *= layouts[i].shape[axis] != 1
            layouts[i].shape[axis] = layouts[0].shape[axis]
    merge_axes(layouts, n, free)
    for block in range(layouts[0].shape[0] * layouts[0].shape[1] * layouts[0].shape[2]):
        yield [block_of(operands[i], layouts[i], block, free) for i in range(n)]


cdef void merge_axes(Layout* layouts, Py_ssize_t n, int free) noexcept:
    cdef int axis, inner = free - 1
    cdef Py_ssize_t i
    for axis in range(free - 2, -1, -1):
        if layouts[0].shape[axis] == 1:
            continue
        for i in range(n):
            if layouts[i].strides[axis] != layouts[i].strides[inner] * layouts[i].shape[inner]:
                inner -= layouts[0].shape[inner] != 1
                swap_in_all(layouts, n, axis, inner)
                break
        else:
            for i in range(n):
                layouts[i].shape[inner] *= layouts[i].shape[axis]
                layouts[i].shape[axis] = 1
    if layouts[0].shape[SHEETS - 1] == 1:
        return
    for inner in range(min(free - 1, ROWS), SHEETS - 1, -1):
        for axis in range(inner):
            if layouts[0].shape[axis] > layouts[0].shape[inner]:
                swap_in_all(layouts, n, axis, inner)


cdef inline void swap_in_all(Layout* layouts, Py_ssize_t n, int first, int second) noexcept:
    cdef Py_ssize_t i
    for i in range(n):
        swap_axes(&layouts[i], first, second)


cdef Matrix block_of(Matrix m, Layout layout, Py_ssize_t block, int free):
    cdef int axis
    for axis in range(SHEETS - 1, -1, -1):
        layout.data += block % layout.shape[axis] * layout.strides[axis]
        block, layout.shape[axis] = block // layout.shape[axis], 1
    for axis in range(SHEETS, free):
        if layout.strides[axis] == 0:  # so that a kernel knows it is broadcast
            layout.shape[axis] = 1
    layout.ndim = 3
    return view_of(m, &layout)
