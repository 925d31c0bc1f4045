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


cdef Matrix diagonal_of(Matrix m):
    cdef Grid grid = m.grid
    grid.shape[2], grid.strides[2] = min(rows(m), cols(m)), grid.strides[1] + grid.strides[2]
    grid.shape[1], grid.strides[1] = sheets(m), grid.strides[0]
    grid.shape[0] = 1
    return view_of(m, &grid, m.ndim - 1)


cdef int grid_axis(Matrix m, axis) except -1:
    """The grid's number for the user's axis."""
    number = operator.index(axis)
    if not -m.ndim <= number < m.ndim:
        raise np.exceptions.AxisError(f"a Matrix of shape {m.shape} has no axis {number}")
    return 3 - m.ndim + number % m.ndim


cdef object reshaped(Matrix m, tuple shape):
    known = math.prod([length for length in shape if length != -1])
    target = shape
    if shape.count(-1) == 1 and known > 0:
        target = tuple([count(m) // known if length == -1 else length for length in shape])
    if min(target) < 0 or math.prod(target) != count(m):
        raise ValueError(f"cannot reshape {m.shape} into {shape}")
    cdef Matrix guess
    if not is_contiguous(m):  # NumPy knows when that can still be a view
        guess = share(np.asarray(read_only_alias(m)).reshape(target))
        if guess.grid.data == m.grid.data:
            return view_of(m, &guess.grid, guess.ndim)
    padded = (1, 1, *target)[len(target) - 1:]
    check_size(len(target), padded[0], padded[1], padded[2])
    return regrouped(m, len(target), padded[0], padded[1], padded[2])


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


cdef Matrix joined(list parts, axis):
    if not parts:
        raise ValueError("there is nothing to concatenate")
    cdef Matrix first = parts[0], part
    cdef int along = grid_axis(first, axis)
    cdef Py_ssize_t start = 0, place = along - (3 - first.ndim)
    shape = first.shape
    before, after = shape[:place], shape[place + 1:]
    for part in parts:
        shape = part.shape
        if part.ndim != first.ndim or shape[:place] != before or shape[place + 1:] != after:
            raise ValueError(f"cannot concatenate {first.shape} and {shape} along axis {axis}")
    total = sum([part.shape[place] for part in parts])
    is_f64 = any([part.is_f64 for part in parts])
    cdef Matrix out = of_shape(read_shape((*before, total, *after)), is_f64)
    for part in parts:
        copy_elements(section(out, along, start, part.grid.shape[along]), part)
        start += part.grid.shape[along]
    cdef Step step = record(join_rule, out, tuple(parts)) if any_tape else None
    if step is not None:
        step.settings = along, [part.grid.shape[along] for part in parts]
    return out
