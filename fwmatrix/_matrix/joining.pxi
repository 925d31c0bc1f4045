# One Matrix out of several.


def concatenate(matrices, axis=0):
    """Join matrices along an axis that they have."""
    return joined([as_matrix(m) for m in matrices], axis)


def stack(matrices, axis=0):
    """Join vectors or matrices of one shape along a new axis.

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
    if first.ndim == 3:
        raise ValueError(f"a Matrix has at most three axes, and shape {first.shape} has them all")
    number = operator.index(axis)
    if not -first.ndim - 1 <= number <= first.ndim:
        raise np.exceptions.AxisError(number, first.ndim + 1)
    cdef int along = 2 - first.ndim + number % (first.ndim + 1)
    return joined([with_new_axis(part, along) for part in parts], number)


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
            if rows(part) != rows(row[0]) or sheets(part) != sheets(first):
                raise ValueError(f"in row {number}, a block of shape {part.shape} does not line up")
            left += min(cols(part), PY_SSIZE_T_MAX - left)
            has_arrays |= part.ndim > 0
            is_f64 |= part.ndim > 0 and part.is_f64
        if left != width:
            raise ValueError(f"row {number} of the blocks is {left} wide, but row 0 is {width}")
        top += min(rows(row[0]), PY_SSIZE_T_MAX - top)
    out = new_matrix(ndim, sheets(first), top, width, is_f64 or not has_arrays)
    top = 0
    for row in table:
        left = 0
        for part in row:
            assign(section(section(out, 1, top, rows(part)), 2, left, cols(part)), part)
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
        tuple([<object>left.grid.shape[i] * right.grid.shape[i] for i in range(3)])
    )
    shape.ndim = max(left.ndim, right.ndim)
    if size_of(shape) == 0:
        return of_shape(shape, left.is_f64 or right.is_f64)
    if shape.ndim == 3:
        left, right = view_of(left, &left.grid, 3), view_of(right, &right.grid, 3)
        return stack([kron(one, other) for one in left for other in right])
    # Row i of a with each element repeated, times row k of b repeated whole, is row (i, k).
    cdef Matrix spread = repeated(with_new_axis(view_of(left, &left.grid, 2), 2), 2, cols(right))
    cdef Matrix cycled = repeated(with_new_axis(view_of(right, &right.grid, 2), 1), 1, cols(left))
    out = mapped(
        FW_MULTIPLY, regrouped(spread, 3, rows(left), 1, shape.lengths[2]),
        regrouped(cycled, 2, 1, rows(right), shape.lengths[2]),
    )
    return regrouped(out, shape.ndim, 1, shape.lengths[1], shape.lengths[2])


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
    cdef int along = grid_axis(first, axis), other
    cdef Shape shape = shape_of(first)
    cdef Py_ssize_t start = 0
    cdef bint is_f64 = False
    for part in parts:
        for other in range(3):
            if part.ndim != first.ndim or (
                other != along and part.grid.shape[other] != shape.lengths[other]
            ):
                raise ValueError(
                    f"cannot concatenate {first.shape} and {part.shape} along axis {axis}"
                )
        start += min(part.grid.shape[along], PY_SSIZE_T_MAX - start)
        is_f64 |= part.is_f64
    shape.lengths[along], start = start, 0
    cdef Matrix out = of_shape(shape, is_f64)
    for part in parts:
        copy_elements(section(out, along, start, part.grid.shape[along]), part)
        start += part.grid.shape[along]
    cdef Step step = record(join_rule, out, tuple(parts)) if any_tape else None
    if step is not None:
        step.settings = along, [part.grid.shape[along] for part in parts]
    return out
