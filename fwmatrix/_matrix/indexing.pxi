# A[...] and take.

cdef enum:
    # From select: the key holds a list or an array, so it picks elements that no view can show.
    # NumPy does the rarer kinds for us.
    SCATTERED = AXES + 1

cdef slice EVERYTHING = slice(None)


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
    return isinstance(item, list) or (cnp.PyArray_Check(item) and cnp.PyArray_NDIM(item) > 0)


cdef int select(Matrix m, key, Layout* layout) except -1:
    """Sets layout to what key picks out, and returns how many axes that has, or SCATTERED."""
    cdef tuple items = tuple(key) if isinstance(key, tuple) else (key,)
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
    if kept + m.ndim - used > AXES:
        raise IndexError("a Matrix has at most six axes")

    cdef const Layout* old = &m.layout
    layout[0] = old[0]
    layout.ndim, layout.shape = kept + m.ndim - used, stack_shape(0, 1, 1, 1).lengths
    cdef int axis = AXES - m.ndim, place = AXES - layout.ndim
    for item in items:
        if item is None:
            layout.strides[place] = old.itemsize
            place += 1
        elif item is Ellipsis:
            for _ in range(m.ndim - used):
                layout.shape[place], layout.strides[place] = old.shape[axis], old.strides[axis]
                place, axis = place + 1, axis + 1
        elif type(item) is slice:
            stride = old.strides[axis]
            PySlice_GetIndicesEx(item, old.shape[axis], &start, &stop, &step, &length)
            layout.data += start * stride if length else 0
            layout.shape[place] = length
            layout.strides[place] = stride * step if length > 1 else stride
            place, axis = place + 1, axis + 1
        else:
            start = position(read_index(item), old.shape[axis], axis - (AXES - m.ndim))
            layout.data += start * old.strides[axis]
            axis += 1
    for axis in range(axis, AXES):
        layout.shape[axis], layout.strides[axis] = old.shape[axis], old.strides[axis]
    return layout.ndim


cdef Matrix taken(Matrix m, indices, int axis):
    cdef Indices wanted = read_indices(indices, "index")
    if wanted.shape is not None:
        raise ValueError(f"take needs a flat list of indices, not one of shape {wanted.shape}")
    return taken_at(m, wanted, axis)


cdef Matrix taken_at(Matrix m, Indices wanted, int axis):
    cdef Py_ssize_t* places = wanted.data
    cdef Py_ssize_t i, length = m.layout.shape[axis], total = wanted.count, outside = 0
    for i in range(total):  # with no branch, so that it is vectorised
        outside |= places[i] | <Py_ssize_t>(<size_t>length - 1 - <size_t>places[i])
    for i in range(total if outside < 0 else 0):
        places[i] = position(places[i], length, axis - (AXES - m.ndim))
    cdef Shape shape = shape_of(m)
    shape.lengths[axis] = wanted.count
    cdef Matrix out = of_shape(shape, m.is_f64), source = m, target = out
    cdef int seen = axis - SHEETS  # by the kernel
    if m.ndim > 3 and axis == COLUMNS:
        source = as_stack(alias(m))
    elif m.ndim > 3:
        source, target, seen = around(m, axis), around(out, axis), 1
    if m.is_f64:
        gather.take(source.f64, wanted.data, seen, target.f64)
    else:
        gather.take(source.f32, wanted.data, seen, target.f32)
    cdef Step step = record(take_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = wanted, axis
    return out


cdef bint are_places(item, Py_ssize_t length) except -1:
    """Whether it is a plain list of integers that an axis of that length has, or such an array."""
    if type(item) is list:
        return all([type(each) is int and -length <= each < length for each in <list>item])
    return (
        type(item) is cnp.ndarray and cnp.PyArray_NDIM(item) == 1
        and cnp.PyArray_TYPE(item) == cnp.NPY_INTP
    )


cdef int axis_to_take(Matrix m, tuple items) except -2:
    """The axis, if the last item is places along it and the others are `:`; or -1."""
    cdef int axis = COLUMNS - m.ndim + len(items)
    if not 0 < len(items) <= m.ndim or not are_places(items[len(items) - 1], m.layout.shape[axis]):
        return -1
    for item in items[:len(items) - 1]:
        if type(item) is not slice or item != EVERYTHING:
            return -1
    return axis


cdef Matrix paired(Matrix m, row_places, col_places):
    """m[row_places, col_places], or None unless it is a contiguous matrix and they pair off."""
    if not (
        m.ndim == 2 and is_contiguous(m) and are_places(row_places, rows(m))
        and are_places(col_places, cols(m)) and len(row_places) == len(col_places)
    ):
        return None
    cdef Indices wanted = read_indices(row_places, "index")
    cdef Indices along = read_indices(col_places, "index")
    cdef Py_ssize_t i
    for i in range(min(wanted.count, along.count)):
        wanted.data[i] = (
            position(wanted.data[i], rows(m), 0) * cols(m) + position(along.data[i], cols(m), 1)
        )
    return taken_at(flattened(m), wanted, COLUMNS)


cdef Matrix gathered(Matrix m, key):
    """m[key], for a key that is SCATTERED."""
    cdef tuple items = key if type(key) is tuple else (key,)
    cdef int axis = axis_to_take(m, items)
    if axis >= 0:
        return taken(m, items[len(items) - 1], axis)
    cdef Matrix out = paired(m, items[0], items[1]) if len(items) == 2 and not any_tape else None
    if out is not None:
        return out
    out = compressed(m, key) if is_mask_for(m, key) else as_matrix(array_over(m)[key])
    cdef Step step = record(gather_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = deepcopy(key)
    return out


cdef int scatter(Matrix m, key, Matrix values) except -1:
    """m[key] = values, for a key that is SCATTERED."""
    prepare_write(m)
    values = copied(values, m.is_f64) if overlap(values, m) else cast(values, m.is_f64)
    if count(values) == 1 and values.ndim < 2 and is_mask_for(m, key):
        choose_into(m, over(key), values, m)
    else:
        array_over(m, True)[key] = array_over(values)
    return record_change(scatter_rule, m, values, key) if any_tape else 0
