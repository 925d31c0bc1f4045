# One Matrix out of several.


def concatenate(matrices, axis=0):
    """Join matrices along an axis that they have."""
    return joined([as_matrix(m) for m in matrices], axis)


def stack(matrices, axis=0):
    """Join matrices of one shape along a new axis.

    >>> stack([[1, 2], [3, 4]], axis=1).tolist()
    [[1.0, 3.0], [2.0, 4.0]]
    """
    cdef list parts = [as_operand(m, scalar(0, True)) for m in matrices]
    if not parts:
        raise ValueError("there is nothing to stack")
    cdef Matrix first = parts[0], part
    for part in parts:
        if not same_shape(first, part):
            raise ValueError(f"cannot stack shapes {first.shape} and {part.shape}, which differ")
    if first.ndim == AXES:
        raise ValueError(f"a Matrix has at most six axes, and shape {first.shape} has them all")
    number = operator.index(axis)
    if not -first.ndim - 1 <= number <= first.ndim:
        raise np.exceptions.AxisError(number, first.ndim + 1)
    cdef int place = COLUMNS - first.ndim + number % (first.ndim + 1)
    return joined([with_new_axis(part, place) for part in parts], number)


def block(blocks):
    """The matrix made of a list of rows of blocks, or the row made of a list of blocks.

    A vector counts as a row, and a number as a 1 x 1 block. Stacks are joined matrix by matrix.

    >>> block([[Matrix.identity(2), Matrix([[5], [6]])], [0, 0, 1]]).tolist()
    [[1.0, 0.0, 5.0], [0.0, 1.0, 6.0], [0.0, 0.0, 1.0]]
    """
    if not isinstance(blocks, list):
        raise TypeError(f"block takes a list of lists of blocks, not a {type(blocks).__name__}")
    cdef bint has_rows = any([isinstance(row, list) for row in blocks])
    cdef list table = blocks if has_rows else [blocks]
    if not all([isinstance(row, list) and row for row in table]):
        raise ValueError("each row of blocks must be a list, and none may be empty")
    cdef Matrix part
    cdef int ndim = 1 + has_rows
    table = [[as_block(item) for item in row] for row in table]
    for row in table:
        for part in row:
            ndim = max(ndim, part.ndim)
    return tiled(table, ndim)


cdef Matrix as_block(item):
    if isinstance(item, (list, tuple)):
        raise ValueError("a list within a list of blocks is ambiguous; make it a Matrix")
    return as_operand(item, scalar(0, True))


cdef Matrix tiled(list table, int ndim):
    """Each block is copied once, straight to its place."""
    cdef Matrix first = table[0][0], part, out
    cdef Py_ssize_t top = 0, left, width = sum([cols(part) for part in table[0]])
    cdef bint is_f64 = False, has_arrays = False
    for number, row in enumerate(table):
        left = 0
        for part in row:
            if rows(part) != rows(row[0]) or not same_lengths(&part.layout, &first.layout, ROWS):
                raise ValueError(f"in row {number}, a block of shape {part.shape} does not line up")
            left += min(cols(part), PY_SSIZE_T_MAX - left)
            has_arrays |= part.ndim > 0
            is_f64 |= part.ndim > 0 and part.is_f64
        if left != width:
            raise ValueError(f"row {number} of the blocks is {left} wide, but row 0 is {width}")
        top += min(rows(row[0]), PY_SSIZE_T_MAX - top)
    cdef Shape shape = shape_of(first)
    shape.ndim, shape.lengths[ROWS], shape.lengths[COLUMNS] = ndim, top, width
    out = of_shape(shape, is_f64 or not has_arrays)
    top = 0
    for row in table:
        left = 0
        for part in row:
            assign(section(section(out, ROWS, top, rows(part)), COLUMNS, left, cols(part)), part)
            left += cols(part)
        top += rows(row[0])
    return out


def outer(v, w):
    """The matrix of every v[i] w[j]. As in NumPy, both are flattened first."""
    return mapped(FW_MULTIPLY, transposed(flattened(as_matrix(v))), flattened(as_matrix(w)))


def kron(a, b):
    """The Kronecker product: a block a[i, j] b for each element of a.

    >>> kron([[1, 2]], Matrix.identity(2)).tolist()
    [[1.0, 0.0, 2.0, 0.0], [0.0, 1.0, 0.0, 2.0]]
    """
    cdef Matrix left = as_matrix(a), right = as_matrix(b), out
    cdef int i
    cdef Shape shape = read_shape(
        tuple([<object>left.layout.shape[i] * right.layout.shape[i] for i in range(AXES)])
    )
    shape.ndim = max(left.ndim, right.ndim)
    if size_of(shape) == 0:
        return of_shape(shape, left.is_f64 or right.is_f64)
    left, right = with_ndim(left, max(shape.ndim, 2)), with_ndim(right, max(shape.ndim, 2))
    if shape.ndim > 2:
        return stack([kron(one, other) for one in left for other in right])
    # Row i of a with each element repeated, times row k of b repeated whole, is row (i, k).
    cdef Matrix spread = repeated(with_new_axis(left, COLUMNS), COLUMNS, cols(right))
    cdef Matrix cycled = repeated(with_new_axis(right, ROWS), ROWS, cols(left))
    out = mapped(
        FW_MULTIPLY, regrouped(spread, stack_shape(3, rows(left), 1, shape.lengths[COLUMNS])),
        regrouped(cycled, stack_shape(2, 1, rows(right), shape.lengths[COLUMNS])),
    )
    return regrouped(out, shape)


cdef Matrix repeated(Matrix m, int axis, Py_ssize_t times):
    """A copy, in which an axis of length 1 has that length."""
    cdef Shape shape = shape_of(m)
    shape.lengths[axis] = times
    cdef Matrix out = of_shape(shape, m.is_f64)
    assign(out, m)
    return out


cdef Matrix joined(list parts, axis):
    if not parts:
        raise ValueError("there is nothing to concatenate")
    cdef Matrix first = parts[0], part
    cdef int place = read_axis(first, axis), other
    cdef Shape shape = shape_of(first)
    cdef Py_ssize_t start = 0
    cdef bint is_f64 = False
    for part in parts:
        for other in range(AXES - first.ndim, AXES):
            if part.ndim != first.ndim or (
                other != place and part.layout.shape[other] != shape.lengths[other]
            ):
                raise ValueError(
                    f"cannot concatenate {first.shape} and {part.shape} along axis {axis}"
                )
        start += min(part.layout.shape[place], PY_SSIZE_T_MAX - start)
        is_f64 |= part.is_f64
    shape.lengths[place], start = start, 0
    cdef Matrix out = of_shape(shape, is_f64)
    for part in parts:
        copy_elements(section(out, place, start, part.layout.shape[place]), part)
        start += part.layout.shape[place]
    cdef Step step = record(join_rule, out, tuple(parts)) if any_tape else None
    if step is not None:
        step.settings = place, [part.layout.shape[place] for part in parts]
    return out
