# Sums, products, means, lengths and extremes.


cdef Shape reduced_shape(Matrix m, int axis, bint keep) noexcept:
    cdef Layout layout = m.layout
    layout.shape[axis] = 1
    if not keep:
        drop_axis(&layout, axis)
    return shape_at(&layout)


cdef Matrix reduce_axis(Reduction kind, Matrix m, int axis, Shape shape):
    """The result gets that shape."""
    cdef Matrix x = along(m, axis), out = of_shape(shape, m.is_f64)
    if not is_dense_along(x, COLUMNS) and (kind == LENGTH or not is_dense_along(x, ROWS)):
        x = unrecorded_copy(x)
    if m.is_f64:
        reduce.reduce(kind, x.f64, out.f64)
    else:
        reduce.reduce(kind, x.f32, out.f32)
    return out


cdef Matrix summed_rows(Matrix table, int ndim):
    """The sum of a matrix's rows, as one row of `ndim` axes."""
    return reduce_axis(SUM, table, ROWS, stack_shape(ndim, 1, 1, cols(table)))


cdef list read_axes(Matrix m, axis):
    """From the last to the first, so that dropping one leaves the others' places known."""
    if axis is None:
        return [5, 4, 3, 2, 1, 0][:m.ndim]
    if not isinstance(axis, tuple):
        return [read_axis(m, axis)]
    axes = [read_axis(m, each) for each in axis]
    if len(set(axes)) < len(axes):
        raise ValueError(f"axis {axis} names an axis twice")
    return sorted(axes, reverse=True)


cdef int check_not_empty(Matrix m, Py_ssize_t length) except -1:
    if length == 0:
        raise ValueError(f"an empty axis has no largest or smallest element: shape {m.shape}")
    return 0


cdef Py_ssize_t terms_of(Matrix m, list axes) except -1:
    """How many elements go into each result."""
    cdef Py_ssize_t terms = 1
    for axis in axes:
        terms *= m.layout.shape[<int>axis]
    return terms


cdef Matrix reduced(Reduction kind, Matrix m, list axes, bint keep, double divisor=1):
    cdef Matrix out = m if axes else unrecorded_copy(m)
    cdef Shape single = stack_shape(m.ndim if keep else 0, 1, 1, 1)
    cdef int axis, dropped = 0
    if kind == LARGEST or kind == SMALLEST:
        check_not_empty(m, terms_of(m, axes))
    if len(axes) == m.ndim and is_contiguous(m):
        if kind == LENGTH:
            out = filled(single, whole_length(m), m.is_f64)
        else:
            out = reduce_axis(kind, flattened(m), COLUMNS, single)
    else:
        for axis in axes:
            out = reduce_axis(kind, out, axis + dropped, reduced_shape(out, axis + dropped, keep))
            dropped += not keep
    if divisor != 1:
        map_into(out, FW_DIVIDE, out, scalar(divisor, m.is_f64))
    if any_tape:
        record_reduction(out, kind, m, axes, divisor)
    return out


cdef double whole_length(Matrix m) except? -1:
    """Of a contiguous m, on all the threads."""
    cdef double squares = reduce.sum_of_squares(m.f64) if m.is_f64 else reduce.sum_of_squares(m.f32)
    cdef const fw_table* ops = table_for(m.grid.itemsize)
    return reduce.length_of(ops, count(m), m.grid.data, squares)


def length(Matrix m not None, axis, bint keepdims):
    """The root of the sum of the squares, which are added in float64, and never overflow."""
    cdef list axes = read_axes(m, axis)
    if len(axes) > 1 and not (len(axes) == m.ndim and is_contiguous(m)):  # so as to round once
        return result(cast(reduced(LENGTH, cast(m, True), axes, keepdims), m.is_f64))
    return result(reduced(LENGTH, m, axes, keepdims))


cdef Matrix running_sums(Matrix m, int axis):
    m = contiguous(m, m.is_f64)
    cdef Matrix out = like(m), x = along(m, axis), sums = along(out, axis)
    if count(m) and m.is_f64:
        reduce.accumulate(x.f64, sums.f64)
    elif count(m):
        reduce.accumulate(x.f32, sums.f32)
    cdef Step step = record(running_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = axis
    return out


cdef Matrix averaged(Matrix m, list axes, bint keep, double ddof):
    return reduced(SUM, m, axes, keep, max(terms_of(m, axes) - ddof, 0))


cdef Matrix variance(Matrix m, list axes, bint keep, double ddof):
    cdef Matrix deviations = mapped(FW_SUBTRACT, m, averaged(m, axes, True, 0))
    # What rounding left of the mean; it matters when the mean is far larger than the spread.
    map_in_place(FW_SUBTRACT, deviations, averaged(deviations, axes, True, 0))
    return averaged(map_in_place(FW_MULTIPLY, deviations, deviations), axes, keep, ddof)


cdef object located(Reduction kind, Matrix m, axis):
    if axis is None:
        m, axis = flattened(alias(m)), 0
    cdef int place = read_axis(m, axis)
    cdef Matrix x = along(m, place)
    check_not_empty(m, cols(x))
    x = with_rows(x, x.is_f64)
    cdef cnp.ndarray found = new_array(reduced_shape(m, place, False), cnp.NPY_INTP)
    cdef Py_ssize_t* places = <Py_ssize_t*>cnp.PyArray_DATA(found)
    if x.is_f64:
        reduce.locate(kind, x.f64, places)
    else:
        reduce.locate(kind, x.f32, places)
    return found if m.ndim > 1 else <object>places[0]
