# Masks, which are NumPy's arrays of booleans, and choosing elements by them.


cdef object tested(fw_map_op op, Matrix a, Matrix b):
    """The mask op(a, b); a test of one operand is given it twice. It loses no gradient."""
    cdef Shape shape = Shape(
        max(a.ndim, b.ndim), [broadcast(a, b, 0), broadcast(a, b, 1), broadcast(a, b, 2)]
    )
    cdef cnp.ndarray mask = new_array(shape, cnp.NPY_BOOL)
    cdef Grid grid = grid_over(mask)
    if a.is_f64 != b.is_f64:
        a, b = cast(alias(a), True), cast(alias(b), True)
    if a.is_f64:
        elementwise.test(op, a.f64, b.f64, &grid)
    else:
        elementwise.test(op, a.f32, b.f32, &grid)
    return mask


cdef inline bint has_byte(cnp.ndarray mask, bint value) noexcept:
    """For a mask that `tested` made."""
    return memchr(cnp.PyArray_DATA(mask), value, cnp.PyArray_SIZE(mask)) != NULL


cdef inline bint is_mask(data) noexcept:
    return cnp.PyArray_Check(data) and cnp.PyArray_TYPE(data) == cnp.NPY_BOOL


cdef bint is_mask_for(Matrix m, key) noexcept:
    """Whether it is a plain mask of m's own shape."""
    cdef int axis
    if type(key) is not cnp.ndarray or not is_mask(key) or cnp.PyArray_NDIM(key) != m.ndim:
        return False
    for axis in range(m.ndim):
        if cnp.PyArray_DIM(key, axis) != m.grid.shape[3 - m.ndim + axis]:
            return False
    return True


cdef Matrix as_factor(other, Matrix partner):
    """`as_operand`, for `*`."""
    if type(other) is not Matrix and is_mask(other) and cnp.PyArray_NDIM(other):
        warnings.warn(
            "* is the matrix product, even with a boolean array; A.hadamard(mask) or "
            "fwmatrix.where(mask, A, 0) applies a mask, and A @ mask is the product",
            RuntimeWarning,
        )
    return as_operand(other, partner)


def where(condition, x, y):
    """x where the condition holds, and y elsewhere. All three broadcast.

    >>> A = Matrix([-1, 2])
    >>> where(A > 0, A, 0).tolist()
    [0.0, 2.0]
    """
    if not (type(condition) is cnp.ndarray and is_mask(condition) and condition.ndim <= 3):
        condition = np.asarray(real_array(detach(condition)) != 0)
    cdef Matrix yes, no
    if type(x) in (float, int, Number):  # it takes the other's dtype
        no = as_operand(y, scalar(0, True))
        yes = as_operand(x, no)
    else:
        yes = as_operand(x, scalar(0, True))
        no = as_operand(y, yes)
    return result(chosen(condition, yes, no))


cdef Matrix chosen(cnp.ndarray mask, Matrix yes, Matrix no):
    cdef Grid grid = grid_over(mask)
    cdef Shape shape
    cdef int axis
    shape.ndim = max(cnp.PyArray_NDIM(mask), yes.ndim, no.ndim)
    for axis in range(3):
        shape.lengths[axis] = broadcast(yes, no, axis)
        if shape.lengths[axis] == 1:
            shape.lengths[axis] = grid.shape[axis]
        elif grid.shape[axis] not in (1, shape.lengths[axis]):
            raise ValueError(
                f"a mask of shape {np.shape(mask)} cannot be broadcast with shapes {yes.shape} "
                f"and {no.shape}"
            )
    cdef Matrix out = of_shape(shape, yes.is_f64 or no.is_f64)
    choose_into(out, grid, cast(yes, out.is_f64), cast(no, out.is_f64))
    cdef Step step = record(where_rule, out, (yes, no)) if any_tape else None
    if step is not None:
        step.settings = mask.copy()
    return out


cdef int choose_into(Matrix out, Grid mask, Matrix yes, Matrix no) except -1:
    if out.is_f64:
        return masks.choose(mask, yes.f64, no.f64, out.f64)
    return masks.choose(mask, yes.f32, no.f32, out.f32)


cdef Matrix compressed(Matrix m, mask):
    """m[mask], for a mask of its shape; not recorded."""
    cdef cnp.ndarray flags = cnp.PyArray_GETCONTIGUOUS(mask)
    cdef const char* data = cnp.PyArray_BYTES(flags)
    cdef Matrix out = new_matrix(1, 1, 1, masks.count_true(data, count(m)), m.is_f64)
    if not is_contiguous(m):
        m = unrecorded_copy(m)
    if m.is_f64:
        masks.compress(data, m.f64, out.f64)
    else:
        masks.compress(data, m.f32, out.f32)
    return out


cdef Matrix triangle(Matrix m, offset, bint lower):
    """A copy with zeros above the diagonal `offset`, or below it. A vector is every row."""
    cdef Py_ssize_t height = cols(m) if m.ndim == 1 else rows(m), k = read_offset(offset)
    cdef Matrix out = new_matrix(max(m.ndim, 2), sheets(m), height, cols(m), m.is_f64)
    copy_elements(out, m)
    if count(out) and out.is_f64:
        masks.keep_triangle(out.f64, k, lower)
    elif count(out):
        masks.keep_triangle(out.f32, k, lower)
    cdef Step step = record(triangle_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = k, lower
    return out
