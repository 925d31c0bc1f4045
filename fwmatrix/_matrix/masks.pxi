# Masks, which are NumPy's arrays of booleans, and choosing elements by them.


cdef object tested(fw_map_op op, Matrix a, Matrix b, array_type=np.ndarray):
    """The mask op(a, b); a test of one operand is given it twice. It loses no gradient."""
    cdef Shape shape = broadcast(a, b)
    cdef cnp.ndarray mask = new_array(shape, cnp.NPY_BOOL, array_type)
    if a.is_f64 != b.is_f64:
        a, b = cast(alias(a), True), cast(alias(b), True)
    if cnp.PyArray_NDIM(mask) > 3:  # the kernel needs a contiguous mask, so its axes stay in order
        a, b = [as_stack(stretched(alias(m), leading_as(m, shape))) for m in (a, b)]
    cdef Py_ssize_t height = shape.lengths[ROWS], width = shape.lengths[COLUMNS]
    cdef Grid grid = Grid(
        cnp.PyArray_BYTES(mask), 1, [max(sheets(a), sheets(b)), height, width],
        [height * width, width, 1],
    )
    if cnp.PyArray_SIZE(mask) and a.is_f64:
        elementwise.test(op, a.f64, b.f64, &grid)
    elif cnp.PyArray_SIZE(mask):
        elementwise.test(op, a.f32, b.f32, &grid)
    return mask


cdef inline Shape leading_as(Matrix m, Shape shape) noexcept:
    shape.lengths[ROWS], shape.lengths[COLUMNS] = rows(m), cols(m)
    return shape


cdef object compared(Matrix m, other, bint asks_equal):
    """m == other, or m != other."""
    if not is_operand(other):
        return NotImplemented
    cdef Matrix given
    if is_complex(other):  # NaN equals nothing
        other = np.where(other.imag == 0, other.real, np.nan)
    try:
        given = as_operand(other, m)
    except (TypeError, ValueError, OverflowError):  # no Matrix could hold it
        if hasattr(other, "__array__") and not isinstance(other, np.generic):
            raise
        return not asks_equal
    cdef Shape shape = shape_of(m)
    if not widen(shape.lengths, given, AXES):
        return not asks_equal
    cdef cnp.ndarray mask = tested(FW_IS_EQUAL, m, given, Equality)
    cdef char* flags = cnp.PyArray_BYTES(mask)
    cdef Py_ssize_t i
    for i in range(0 if asks_equal else cnp.PyArray_SIZE(mask)):
        flags[i] = not flags[i]
    mask.question = asks_equal, same_shape(m, given)
    return mask


cdef inline bint has_byte(cnp.ndarray mask, bint value) noexcept:
    """For a mask that `tested` made."""
    return memchr(cnp.PyArray_DATA(mask), value, cnp.PyArray_SIZE(mask)) != NULL


cdef inline bint is_mask(data) noexcept:
    return cnp.PyArray_Check(data) and cnp.PyArray_TYPE(data) == cnp.NPY_BOOL


cdef inline bint is_plain_mask(data) noexcept:
    return is_mask(data) and (type(data) is cnp.ndarray or type(data) is Equality)


cdef bint is_mask_for(Matrix m, key) noexcept:
    """Whether it is a plain mask of m's own shape."""
    cdef int axis
    if not is_plain_mask(key) or cnp.PyArray_NDIM(key) != m.ndim:
        return False
    for axis in range(m.ndim):
        if cnp.PyArray_DIM(key, axis) != m.layout.shape[AXES - m.ndim + axis]:
            return False
    return True


cdef bint holds_booleans(data) except -1:
    """Whether it is a mask in any form, such as a list, a DataFrame or a tensor."""
    if type(data) is list or type(data) is tuple:
        for _ in range(AXES):
            data = data[0] if isinstance(data, (list, tuple)) and data else data
        return type(data) is bool or type(data) is np.bool_ or is_mask(data)
    if not cnp.PyArray_Check(data) and not stands_for_matrix(data):
        data = real_array(data)
    return is_mask(data) and cnp.PyArray_NDIM(data) > 0


cdef Matrix as_factor(other, Matrix partner):
    """`as_operand`, for `*`."""
    if type(other) is Matrix:
        return <Matrix>other
    if type(other) is not float and not is_real(other) and holds_booleans(other):
        raise TypeError(
            "* is the matrix product, which is seldom meant with a mask: A.hadamard(mask) or "
            "fwmatrix.where(mask, A, 0) applies it, and A @ mask is the product"
        )
    return as_operand(other, partner)


def where(condition, x, y):
    """x where the condition holds, and y elsewhere. All three broadcast.

    >>> A = Matrix([-1, 2])
    >>> where(A > 0, A, 0).tolist()
    [0.0, 2.0]
    """
    if type(condition) is bool:
        raise TypeError(
            f"the condition must be a mask, not just {condition}. == gives one bool for a list, or "
            "for shapes that do not broadcast; to choose by a number, use `if`"
        )
    if not (is_plain_mask(condition) and condition.ndim <= AXES):
        condition = np.asarray(real_array(plain_copy(condition)) != 0)
    cdef Matrix yes, no
    if type(x) in (float, int, Number):  # it takes the other's dtype
        no = as_operand(y, scalar(0, True))
        yes = as_operand(x, no)
    else:
        yes = as_operand(x, scalar(0, True))
        no = as_operand(y, yes)
    return result(chosen(condition, yes, no))


cdef Matrix chosen(cnp.ndarray mask, Matrix yes, Matrix no):
    cdef Matrix flags = over(mask)
    cdef Shape shape = broadcast(yes, no)
    shape.ndim = max(shape.ndim, flags.ndim)
    if not widen(shape.lengths, flags, AXES):
        raise ValueError(
            f"a mask of shape {flags.shape} cannot be broadcast with shapes {yes.shape} and "
            f"{no.shape}"
        )
    cdef Matrix out = of_shape(shape, yes.is_f64 or no.is_f64)
    choose_into(out, flags, cast(yes, out.is_f64), cast(no, out.is_f64))
    cdef Step step = record(where_rule, out, (yes, no)) if any_tape else None
    if step is not None:
        step.settings = np.array(mask)
    return out


cdef int choose_into(Matrix out, Matrix mask, Matrix yes, Matrix no) except -1:
    if out.ndim > 3:
        for out, mask, yes, no in in_blocks((out, mask, yes, no)):
            choose_into(out, mask, yes, no)
        return 0
    if out.is_f64:
        return masks.choose(mask.grid, yes.f64, no.f64, out.f64)
    return masks.choose(mask.grid, yes.f32, no.f32, out.f32)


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
    cdef Py_ssize_t k = read_offset(offset)
    cdef Matrix out = like(m) if m.ndim > 1 else new_matrix(2, 1, cols(m), cols(m), m.is_f64)
    copy_elements(out, m)
    if count(out) and out.is_f64:
        masks.keep_triangle(out.f64, k, lower)
    elif count(out):
        masks.keep_triangle(out.f32, k, lower)
    cdef Step step = record(triangle_rule, out, (m,)) if any_tape else None
    if step is not None:
        step.settings = k, lower
    return out
