# Sorting. NumPy's loops are the fastest for whole rows, so they are called on our memory.

TopK = collections.namedtuple("TopK", ["values", "indices"], module=__name__)


cdef Matrix in_order(Matrix m, axis):
    if axis is None:
        m, axis = flattened(m), 0
    cdef int place = read_axis(m, axis) - (AXES - m.ndim)
    if any_tape:
        return picked_along(m, order_of(m, place, True), place)
    cdef Matrix out = unrecorded_copy(m)
    cnp.PyArray_Sort(array_over(out, True), place, cnp.NPY_QUICKSORT)
    return out


cdef object order_of(Matrix m, axis, bint stable):
    if axis is None:
        m, axis = flattened(m), 0
    cdef int place = read_axis(m, axis) - (AXES - m.ndim)
    kind = cnp.NPY_MERGESORT if stable else cnp.NPY_QUICKSORT
    return cnp.PyArray_ArgSort(array_over(m), place, kind)


cdef Matrix picked_along(Matrix m, places, int axis):
    """NumPy's take_along_axis."""
    key = list(np.indices(places.shape, sparse=True))
    key[axis] = places
    return gathered(m, tuple(key))


cdef object largest_few(Matrix m, k, axis):
    cdef int place = read_axis(m, axis)
    cdef Matrix x = with_rows(along(alias(m), place), m.is_f64)
    if not 0 <= operator.index(k) <= cols(x):
        raise ValueError(f"k must be from 0 to the axis's length, {cols(x)}, not {k}")
    cdef Shape shape = shape_of(m)
    shape.lengths[place] = k
    cdef Matrix values = of_shape(shape, m.is_f64), rows_of_values = along(values, place)
    cdef cnp.ndarray indices = new_array(shape, cnp.NPY_INTP)
    cdef Matrix rows_of_indices = along(over(indices), place)
    if count(values) and m.is_f64:
        ranking.top(x.f64, rows_of_values.f64, &rows_of_indices.grid)
    elif count(values):
        ranking.top(x.f32, rows_of_values.f32, &rows_of_indices.grid)
    return TopK(picked_along(m, indices, place - (AXES - m.ndim)) if any_tape else values, indices)
