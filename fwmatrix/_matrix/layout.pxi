# How elements lie in memory, and copying and assigning them.


cdef bint is_contiguous(Matrix m) noexcept:
    cdef Py_ssize_t expected = m.layout.itemsize
    cdef int axis
    for axis in range(COLUMNS, COLUMNS - m.ndim, -1):
        if m.layout.shape[axis] != 1 and m.layout.strides[axis] != expected:
            return count(m) == 0
        expected *= m.layout.shape[axis]
    return True


cdef inline bint is_dense_along(Matrix m, int axis) noexcept:
    return m.layout.shape[axis] < 2 or m.layout.strides[axis] == m.layout.itemsize


cdef bint same_strides(const Layout* a, const Layout* b) noexcept:
    """Of two layouts of one shape."""
    cdef int axis
    for axis in range(AXES - a.ndim, AXES):
        if a.shape[axis] > 1 and a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef (char*, char*) extent(const Layout* layout) noexcept:
    cdef Py_ssize_t low = 0, high = layout.itemsize, reach
    cdef int axis
    for axis in range(AXES - layout.ndim, AXES):
        reach = (layout.shape[axis] - 1) * layout.strides[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return layout.data + low, layout.data + high


cdef bint overlap(Matrix a, Matrix b) noexcept:
    """Whether they might share memory."""
    if (a is not b and a.owner is None and b.owner is None) or count(a) == 0 or count(b) == 0:
        return False
    cdef (char*, char*) first = extent(&a.layout), second = extent(&b.layout)
    return first[0] < second[1] and second[0] < first[1]


cdef list axes_by_stride(Matrix m):
    """From the shortest stride to the longest."""
    cdef int axis
    strides = [(abs(m.layout.strides[axis]), axis) for axis in range(AXES - m.ndim, AXES)]
    return [pair[1] for pair in sorted(strides)]


cdef bint overlaps_itself(Matrix m) except -1:
    """Whether two of its elements might share memory, as in NumPy's sliding windows."""
    cdef Py_ssize_t reach = m.layout.itemsize, stride
    cdef int axis
    for axis in () if is_contiguous(m) else axes_by_stride(m):
        stride = abs(m.layout.strides[axis])
        if m.layout.shape[axis] > 1 and stride < reach:
            return True
        reach += (m.layout.shape[axis] - 1) * stride
    return False


cdef int order_like(Matrix new, Matrix m) except -1:
    """Puts the axes of a new Matrix in memory in the order of m's, which has its shape."""
    cdef Py_ssize_t stride = new.layout.itemsize
    cdef int axis
    for axis in axes_by_stride(m):
        new.layout.strides[axis] = stride
        stride *= max(new.layout.shape[axis], 1)
    describe(new)
    return 0


cdef Matrix safe_to_read(Matrix source, Matrix target):
    """`source`, copied if writing `target` element by element could change it too early."""
    if overlap(source, target) and memcmp(&source.layout, &target.layout, sizeof(Layout)):
        return unrecorded_copy(source)
    return source


cdef int copy_elements(Matrix target, Matrix source) except -1:
    if target.ndim > 3:
        for target, source in in_blocks((target, source)):
            copy_elements(target, source)
        return 0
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
    cdef Matrix out = with_width(m, cols(m), is_f64)
    copy_elements(out, m)
    if any_tape:
        record(copy_rule, out, (m,))
    return out


cdef Matrix cast(Matrix m, bint is_f64):
    return m if m.is_f64 == is_f64 else copied(m, is_f64)


cdef Matrix contiguous(Matrix m, bint is_f64):
    return m if m.is_f64 == is_f64 and is_contiguous(m) else copied(m, is_f64)


cdef Matrix with_rows(Matrix m, bint is_f64):
    """A stack with each row contiguous, wherever the rows are."""
    if m.is_f64 == is_f64 and m.is_stack and is_dense_along(m, COLUMNS):
        return m
    return copied(m, is_f64)


cdef inline bint fits_into(Matrix source, Matrix target) noexcept:
    cdef Py_ssize_t length
    cdef int axis
    for axis in range(AXES - source.ndim, AXES):
        length = source.layout.shape[axis]
        if length != 1 and length != target.layout.shape[axis]:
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
