# Shapes as users give them, and matrices that are made from a few numbers.

cdef enum:
    LAZY_ZEROS = 1 << 24  # elements; beyond that, untouched pages should stay unallocated


cdef Shape read_shape(tuple args) except *:
    """The shape in f(2, 3) or f((2, 3)). Its lengths may be negative."""
    cdef Shape shape = stack_shape(0, 1, 1, 1)
    cdef int axis
    if len(args) == 1 and isinstance(args[0], (tuple, list)):
        args = tuple(args[0])
    for length in args:
        if not PyIndex_Check(length):
            raise TypeError(f"a shape is one to six integers, not {args!r:.60}")
    if not 1 <= len(args) <= AXES:
        raise ValueError(f"a Matrix has one to six axes; the shape {args} has {len(args)}")
    shape.ndim = len(args)
    try:
        for axis in range(shape.ndim):
            shape.lengths[AXES - shape.ndim + axis] = args[axis]
    except OverflowError:
        raise ValueError(f"a Matrix of shape {args} is too large") from None
    return shape


cdef inline double size_of(Shape shape) noexcept:
    """Or -1, if a length is negative."""
    cdef double size = 1
    cdef int axis
    for axis in range(AXES - shape.ndim, AXES):
        if shape.lengths[axis] < 0:
            return -1
        size *= shape.lengths[axis]
    return size


cdef Matrix filled(Shape shape, double value, bint is_f64):
    cdef Matrix m = of_shape(shape, is_f64)
    elementwise.fill(&m.grid, value)
    return m


cdef Matrix zeros(Shape shape, bint is_f64):
    if LAZY_ZEROS < size_of(shape) < 2.0 ** 59:
        return share(np.zeros(as_tuple(shape), FLOAT64 if is_f64 else FLOAT32))
    return filled(shape, 0, is_f64)


cdef Matrix with_ones(Shape shape, Py_ssize_t offset, bint is_f64):
    """Zeros, with ones on a diagonal of each matrix."""
    cdef Matrix m = zeros(shape, is_f64), diagonal = diagonal_of(as_stack(m), offset)
    elementwise.fill(&diagonal.grid, 1)
    return m


cdef Matrix counted(start, stop, step, bint is_f64):
    """As NumPy's arange, in float64."""
    cdef double first = start, last = stop, stride = step
    if not (isfinite(first) and isfinite(last) and isfinite(stride)) or stride == 0:
        raise ValueError(f"cannot count from {start} to {stop} in steps of {step}")
    cdef double length = ceil((last - first) / stride)
    if length == 0 and last != first and (last > first) == (stride > 0):  # it underflowed
        length = 1
    length = min(max(length, 0), 2.0 ** 60)
    cdef Matrix m = new_matrix(1, 1, 1, <Py_ssize_t>length, is_f64)
    elementwise.count_up(&m.grid, first, (first + stride) - first)
    return m


cdef Matrix spaced(double start, double stop, number, bint endpoint, bint is_f64):
    cdef Matrix m = of_shape(read_shape((operator.index(number),)), is_f64)
    if not isfinite(stop - start):
        raise ValueError(f"cannot space numbers evenly from {start} to {stop}")
    elementwise.count_up(&m.grid, start, (stop - start) / max(cols(m) - endpoint, 1))
    if endpoint and cols(m) > 1:
        write(m.grid.data + (cols(m) - 1) * m.grid.itemsize, m.grid.itemsize, stop)
    return m
