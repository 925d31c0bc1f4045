# A[...] and take.

cdef enum:
    # From select: the key holds a list or an array, so it picks elements that no view can show.
    # NumPy does that for us; scikit-learn splits its data so.
    SCATTERED = 4


cdef inline Py_ssize_t position(Py_ssize_t index, Py_ssize_t length, int axis) except -1:
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of range for axis {axis}, of length {length}")
    return index + length if index < 0 else index


cdef Py_ssize_t read_index(item) except? -1:
    if type(item) is int or (
        PyIndex_Check(item) and not isinstance(item, (bool, np.bool_))
        and getattr(item, "ndim", 0) == 0
    ):
        return PyNumber_AsSsize_t(item, IndexError)
    raise TypeError(
        "a Matrix is indexed by integers, slices, ..., and lists or arrays of integers or "
        f"booleans, not by {type(item).__name__}"
    )


cdef bint is_array_index(item) except -1:
    return isinstance(item, list) or (isinstance(item, np.ndarray) and item.ndim > 0)


cdef int select(Matrix m, key, Grid* grid) except -1:
    """Sets grid to what key picks out, and returns how many axes that has, or SCATTERED."""
    cdef tuple items = tuple(key) if isinstance(key, tuple) else (key,)
    cdef Py_ssize_t[3] shape, strides
    cdef Py_ssize_t start, stop, step, length, stride, used = 0, kept = 0, ellipses = 0
    for item in items:
        if type(item) is not int and type(item) is not slice and is_array_index(item):
            return SCATTERED
        ellipses += item is Ellipsis
        used += item is not Ellipsis and item is not None
        kept += item is None or type(item) is slice
    if ellipses > 1:
        raise IndexError("an index can hold only one ...")
    if used > m.ndim:
        raise IndexError(f"{used} indices are too many for a Matrix of shape {m.shape}")
    if kept + m.ndim - used > 3:
        raise IndexError("a Matrix has at most three axes")

    cdef int axis = 3 - m.ndim, ndim = 0
    grid[0] = m.grid
    for item in items if ellipses or used == m.ndim else (*items, Ellipsis):
        if item is None:
            shape[ndim], strides[ndim] = 1, grid.itemsize
            ndim += 1
        elif item is Ellipsis:
            for _ in range(m.ndim - used):
                shape[ndim], strides[ndim] = grid.shape[axis], grid.strides[axis]
                ndim, axis = ndim + 1, axis + 1
        elif type(item) is slice:
            stride = grid.strides[axis]
            PySlice_GetIndicesEx(item, grid.shape[axis], &start, &stop, &step, &length)
            grid.data += start * stride if length else 0
            shape[ndim], strides[ndim] = length, stride * step if length > 1 else stride
            ndim, axis = ndim + 1, axis + 1
        else:
            start = position(read_index(item), grid.shape[axis], axis - (3 - m.ndim))
            grid.data += start * grid.strides[axis]
            axis += 1
    for axis in range(3):
        grid.shape[axis] = shape[axis + ndim - 3] if axis + ndim >= 3 else 1
        grid.strides[axis] = strides[axis + ndim - 3] if axis + ndim >= 3 else grid.itemsize
    return ndim


cdef Matrix taken(Matrix m, indices, int axis):
    cdef Indices chosen = read_indices(indices, "index")
    cdef Py_ssize_t i
    if chosen.shape is not None:
        raise ValueError(f"take needs a flat list of indices, not one of shape {chosen.shape}")
    for i in range(chosen.count):
        chosen.data[i] = position(chosen.data[i], m.grid.shape[axis], axis - (3 - m.ndim))
    cdef Grid grid = m.grid
    grid.shape[axis] = chosen.count
    cdef Matrix out = new_matrix(m.ndim, grid.shape[0], grid.shape[1], grid.shape[2], m.is_f64)
    for i in range(chosen.count):
        copy_elements(section(out, axis, i, 1), section(m, axis, chosen.data[i], 1))
    cdef Step step = record(take_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = chosen, axis
    return out


cdef Matrix gathered(Matrix m, key):
    """m[key], for a key that is SCATTERED."""
    cdef Matrix out = as_matrix(np.asarray(read_only_alias(m))[key])
    cdef Step step = record(gather_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = deepcopy(key)
    return out


cdef int scatter(Matrix m, key, Matrix values) except -1:
    """m[key] = values, for a key that is SCATTERED."""
    if not any_tape:
        np.asarray(m)[key] = result(copied(values, m.is_f64))
        return 0
    # As a gather from both, so that where a place is named twice, only the last value counts.
    places = np.arange(count(m)).reshape(m.shape)
    places[key] = count(m) + np.arange(count(values)).reshape(values.shape)
    return assign(m, gathered(joined([flattened(m), flattened(values)], 0), places))
