# Views, copies and assignment. An `axis` here is one of the grid's three.


cdef bint is_contiguous(Matrix m) noexcept:
    cdef Py_ssize_t expected = m.grid.itemsize
    cdef int axis
    for axis in range(2, -1, -1):
        if m.grid.shape[axis] != 1 and m.grid.strides[axis] != expected:
            return count(m) == 0
        expected *= m.grid.shape[axis]
    return True


cdef inline bint is_dense_along(Matrix m, int axis) noexcept:
    return m.grid.shape[axis] < 2 or m.grid.strides[axis] == m.grid.itemsize


cdef bint same_strides(const Grid* a, const Grid* b) noexcept:
    """Of two grids of one shape."""
    cdef int axis
    for axis in range(3):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef (char*, char*) extent(const Grid* grid) noexcept:
    cdef Py_ssize_t low = 0, high = grid.itemsize, reach
    cdef int axis
    for axis in range(3):
        reach = (grid.shape[axis] - 1) * grid.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return grid.data + low, grid.data + high


cdef bint overlap(Matrix a, Matrix b) noexcept:
    """Whether they might share memory."""
    if (a is not b and a.owner is None and b.owner is None) or count(a) == 0 or count(b) == 0:
        return False
    cdef (char*, char*) first = extent(&a.grid), second = extent(&b.grid)
    return first[0] < second[1] and second[0] < first[1]


cdef bint overlaps_itself(Matrix m) except -1:
    """Whether two of its elements might share memory, as in NumPy's sliding windows."""
    if is_contiguous(m):
        return False
    reach = m.grid.itemsize
    for stride, length in sorted([(abs(m.grid.strides[i]), m.grid.shape[i]) for i in range(3)]):
        if length > 1 and stride < reach:
            return True
        reach += (length - 1) * stride
    return False


cdef Matrix safe_to_read(Matrix source, Matrix target):
    """`source`, copied if writing `target` element by element could change it too early."""
    if overlap(source, target) and memcmp(&source.grid, &target.grid, sizeof(Grid)):
        return unrecorded_copy(source)
    return source


cdef int copy_elements(Matrix target, Matrix source) except -1:
    if source.is_f64 and target.is_f64:
        return elementwise.copy(source.f64, target.f64)
    if source.is_f64:
        return elementwise.copy(source.f64, target.f32)
    if target.is_f64:
        return elementwise.copy(source.f32, target.f64)
    return elementwise.copy(source.f32, target.f32)


cdef Matrix unrecorded_copy(Matrix m):
    cdef Matrix out = like(m)
    copy_elements(out, m)
    return out


cdef Matrix copied(Matrix m, bint is_f64):
    cdef Matrix out = new_matrix(m.ndim, sheets(m), rows(m), cols(m), is_f64)
    copy_elements(out, m)
    if any_tape:
        record(copy_rule, out, (m,))
    return out


cdef Matrix cast(Matrix m, bint is_f64):
    return m if m.is_f64 == is_f64 else copied(m, is_f64)


cdef Matrix contiguous(Matrix m, bint is_f64):
    return m if m.is_f64 == is_f64 and is_contiguous(m) else copied(m, is_f64)


cdef Matrix with_rows(Matrix m, bint is_f64):
    """With each row contiguous, wherever the rows are."""
    return m if m.is_f64 == is_f64 and is_dense_along(m, 2) else copied(m, is_f64)


cdef Matrix regrouped(Matrix m, int ndim, Py_ssize_t sheets, Py_ssize_t rows, Py_ssize_t cols):
    """The same elements in another shape: a view if m is contiguous."""
    m = contiguous(m, m.is_f64)
    cdef Grid grid = contiguous_grid(m.grid.data, sheets, rows, cols, m.grid.itemsize)
    return view_of(m, &grid, ndim)


cdef Matrix flattened(Matrix m):
    return m if m.ndim == 1 else regrouped(m, 1, 1, 1, count(m))


cdef Matrix as_table(Matrix m):
    """All of a stack's rows in one matrix: a view if they are evenly spaced."""
    cdef Grid grid = m.grid
    if sheets(m) == 1:
        return m
    if rows(m) == 1:
        grid.strides[1] = grid.strides[0]
    elif grid.strides[0] != rows(m) * grid.strides[1]:
        return regrouped(m, 2, 1, sheets(m) * rows(m), cols(m))
    grid.shape[0], grid.shape[1] = 1, sheets(m) * rows(m)
    return view_of(m, &grid, 2)


cdef inline void swap_axes(Grid* grid, int i, int j) noexcept:
    grid.shape[i], grid.shape[j] = grid.shape[j], grid.shape[i]
    grid.strides[i], grid.strides[j] = grid.strides[j], grid.strides[i]


cdef Matrix transposed(Matrix m):
    """A vector, which is held as a row, becomes a column."""
    cdef Grid grid = m.grid
    swap_axes(&grid, 1, 2)
    return view_of(m, &grid, max(m.ndim, 2))


cdef Matrix section(Matrix m, int axis, Py_ssize_t start, Py_ssize_t length):
    cdef Grid grid = m.grid
    grid.data += start * grid.strides[axis]
    grid.shape[axis] = length
    return view_of(m, &grid, m.ndim)


cdef Matrix reversed_along(Matrix m, int axis):
    cdef Grid grid = m.grid
    grid.data += max(grid.shape[axis] - 1, 0) * grid.strides[axis]
    grid.strides[axis] *= -1
    return view_of(m, &grid, m.ndim)


cdef Matrix permuted(Matrix m, tuple axes):
    """As NumPy's transpose."""
    if len(axes) == 1 and (axes[0] is None or isinstance(axes[0], (tuple, list))):
        axes = tuple(axes[0] or ())
    cdef Grid grid = m.grid
    cdef int place, axis, seen = 0
    for place in range(3 - m.ndim, 3 if len(axes) in (0, m.ndim) else 0):
        axis = grid_axis(m, axes[place - (3 - m.ndim)]) if axes else 5 - m.ndim - place
        grid.shape[place], grid.strides[place] = m.grid.shape[axis], m.grid.strides[axis]
        seen |= 1 << axis
    if seen != 8 - (1 << 3 - m.ndim):
        raise ValueError(f"{axes} does not name each axis of shape {m.shape} once")
    return view_of(m, &grid, m.ndim)


cdef Matrix with_new_axis(Matrix m, int axis):
    """Of length 1, for an m of fewer than three axes."""
    cdef Grid grid = m.grid
    cdef int i
    for i in range(axis):
        swap_axes(&grid, i, i + 1)
    return view_of(m, &grid, m.ndim + 1)


cdef Py_ssize_t read_offset(offset) except? -1:
    """An integer, such as a diagonal's number, cut to just beyond what any Matrix has."""
    cdef Py_ssize_t limit = <Py_ssize_t>1 << 60
    return min(max(clipped_index(offset, NULL), -limit), limit)


cdef Matrix diagonal_of(Matrix m, Py_ssize_t offset):
    """Of each matrix; an offset above 0 lies above the main one."""
    cdef Grid grid = m.grid
    cdef Py_ssize_t row = max(-offset, 0), col = max(offset, 0)
    grid.shape[2] = max(min(rows(m) - row, cols(m) - col), 0)
    if grid.shape[2]:
        grid.data += row * grid.strides[1] + col * grid.strides[2]
    grid.strides[2] += grid.strides[1]
    grid.shape[1], grid.strides[1] = sheets(m), grid.strides[0]
    grid.shape[0] = 1
    return view_of(m, &grid, m.ndim - 1)


cdef int grid_axis(Matrix m, axis) except -1:
    """The grid's number for the user's axis."""
    cdef Py_ssize_t number = clipped_index(axis, NULL)
    if not -m.ndim <= number < m.ndim:
        raise np.exceptions.AxisError(f"a Matrix of shape {m.shape} has no axis {axis}")
    return 3 + number if number < 0 else 3 - m.ndim + number


cdef object reshaped(Matrix m, Shape given):
    cdef Shape shape = given
    cdef int axis
    for axis in range(3):
        if shape.lengths[axis] == -1:
            shape.lengths[axis] = 1
            if size_of(shape) > 0 and not has_negative(shape):
                shape.lengths[axis] = <Py_ssize_t>(count(m) / size_of(shape) + 0.5)
            else:
                shape.lengths[axis] = -1
            break
    cdef Py_ssize_t[3] lengths = shape.lengths
    cdef bint may_fit = not has_negative(shape) and size_of(shape) <= 2.0 * count(m)
    if may_fit:
        check_size(shape.ndim, lengths[0], lengths[1], lengths[2])
    if not may_fit or lengths[0] * lengths[1] * lengths[2] != count(m):
        raise ValueError(f"cannot reshape {m.shape} into {as_tuple(given)}")
    cdef Grid grid = contiguous_grid(
        m.grid.data, lengths[0], lengths[1], lengths[2], m.grid.itemsize
    )
    if is_contiguous(m) or find_strides(&m.grid, &grid):
        return view_of(m, &grid, shape.ndim)
    return regrouped(m, shape.ndim, lengths[0], lengths[1], lengths[2])


cdef bint find_strides(const Grid* old, Grid* new) noexcept:
    """Sets the strides that show the same elements in the new shape, if there are any."""
    cdef Py_ssize_t left = 1, stride = old.itemsize  # of the evenly spaced run that is being cut up
    cdef int axis, unused = 2
    for axis in range(2, -1, -1):
        while left % new.shape[axis]:
            if left == 1:
                stride = old.strides[unused]
            elif old.shape[unused] > 1 and old.strides[unused] != left * stride:
                return False
            left, unused = left * old.shape[unused], unused - 1
        new.strides[axis] = stride
        left, stride = left // new.shape[axis], stride * new.shape[axis]
    return True


cdef inline bint fits_into(Matrix source, Matrix target) noexcept:
    cdef int axis
    for axis in range(3):
        if source.grid.shape[axis] != 1 and source.grid.shape[axis] != target.grid.shape[axis]:
            return False
    return True


cdef inline int prepare_write(Matrix m) except -1:
    if m.read_only:
        raise ValueError("the Matrix is read-only, as the memory under it is; use a copy")
    return preserve_saved(m)


cdef int assign(Matrix target, Matrix source) except -1:
    prepare_write(target)
    if not fits_into(source, target):
        raise ValueError(f"cannot assign shape {source.shape} to shape {target.shape}")
    copy_elements(target, safe_to_read(source, target))
    return record_write(target, source) if any_tape else 0
