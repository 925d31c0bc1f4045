# Element-wise operations and products.

cdef enum:
    FEW_TO_TRANSPOSE = 2048  # elements; more are left in the order that they came in, as by NumPy


cdef inline bint widen(Py_ssize_t* lengths, Matrix m, int axes) noexcept:
    """Broadcasts them with m's, along the first so many axes. Returns whether they fit."""
    cdef Py_ssize_t length
    cdef int axis
    for axis in range(AXES - m.ndim, axes):
        length = m.layout.shape[axis]
        if length != lengths[axis] and length != 1:
            if lengths[axis] != 1:
                return False
            lengths[axis] = length
    return True


cdef int misfit(Matrix a, Matrix b) except -1:
    raise ValueError(f"shapes {a.shape} and {b.shape} cannot be broadcast together")


cdef inline Shape broadcast(Matrix a, Matrix b) except *:
    cdef Shape shape = shape_of(a)
    shape.ndim = max(a.ndim, b.ndim)
    if not widen(shape.lengths, b, AXES):
        misfit(a, b)
    return shape


cdef inline Matrix unallocated_for(Matrix a, Matrix b, int axes):
    """In the shape that they broadcast to, along the first so many axes."""
    cdef Matrix out = unallocated(max(a.ndim, b.ndim), a.layout.shape)
    if not widen(out.layout.shape, b, axes):
        misfit(a, b)
    return out


cdef inline int map_into(Matrix out, fw_map_op op, Matrix a, Matrix b) except -1:
    if elementwise.apply_at_once(op, &a.grid, &b.grid, &out.grid):
        return 0
    return map_by_plan(out, op, a, b)


cdef int map_by_plan(Matrix out, fw_map_op op, Matrix a, Matrix b) except -1:
    if out.ndim > 3:
        for out, a, b in in_blocks((out, a, b)):
            map_into(out, op, a, b)
        return 0
    if out.is_f64:
        return elementwise.apply(op, a.f64, b.f64, out.f64)
    return elementwise.apply(op, a.f32, b.f32, out.f32)


cdef Matrix mapped(fw_map_op op, Matrix a, Matrix b):
    """op(a, b); an operation with one operand is given it twice."""
    return mapped_with(NULL, op, a, b)


cdef inline Matrix mapped_with(Rule rule, fw_map_op op, Matrix a, Matrix b):
    """With a gradient rule other than the operation's own, unless it is NULL."""
    cdef Matrix out = unallocated_for(a, b, AXES)
    allocate_for(out, a.is_f64 or b.is_f64)
    if count(out) > FEW_TO_TRANSPOSE and is_transposed(a, out) and (
        count(b) == 1 or is_transposed(b, out)
    ):
        order_like(out, a)
    if a.is_f64 == b.is_f64:
        map_into(out, op, a, b)
    else:
        map_into(out, op, cast(a, True), cast(b, True))
    cdef Step step
    if any_tape and (step := record_map(out, op, a, b)) is not None and rule != NULL:
        step.rule = rule
    return out


cdef inline bint is_transposed(Matrix m, Matrix out) noexcept:
    return m.layout.strides[COLUMNS] > m.layout.itemsize and same_shape(m, out)


cdef Matrix map_in_place(fw_map_op op, Matrix a, Matrix b):
    prepare_write(a)
    if b.ndim > a.ndim or not fits_into(b, a):
        raise ValueError(f"shape {b.shape} cannot be broadcast to {a.shape}, which is fixed")
    if any_tape or (b.is_f64 and not a.is_f64):  # rounded once, at the end
        assign(a, mapped(op, a, b))
    else:
        map_into(a, op, a, safe_to_read(cast(b, a.is_f64), a))
    return a


cdef Matrix raised(Matrix base, Matrix exponent):
    cdef double value = read(exponent.grid.data, exponent.grid.itemsize) if not exponent.ndim else 0
    if value not in (2, 0.5, -1, 1) or exponent.tag is not None:  # a tape may follow it
        return mapped(FW_POWER, base, exponent)
    if value == 1:
        return copied(base, base.is_f64 or exponent.is_f64)
    base = cast(base, base.is_f64 or exponent.is_f64)
    if value == -1:
        return mapped(FW_DIVIDE, scalar(1, base.is_f64), base)
    return mapped(FW_MULTIPLY if value == 2 else FW_SQRT, base, base)


cdef Matrix rounded(Matrix m, decimals):
    """As NumPy does it: scaled by a power of ten, rounded to even, and scaled back."""
    cdef Py_ssize_t places = read_offset(decimals)
    cdef Matrix scale = scalar(pow(10, fabs(places)), m.is_f64)
    if places >= 0:
        return mapped(FW_ROUND_BY, m, scale) if places else mapped(FW_ROUND, m, m)
    scale = mapped(FW_MINIMUM, scale, scalar(DBL_MAX if m.is_f64 else FLT_MAX, m.is_f64))
    m = mapped(FW_DIVIDE, m, scale)
    return mapped(FW_MULTIPLY, mapped(FW_ROUND, m, m), scale)


cdef Matrix divisor(Matrix m):
    if m.ndim:
        raise TypeError(
            "cannot divide by a Matrix: A.divide(B) and B.power(-1) are element-wise, and "
            "A * B.inv() multiplies by the inverse"
        )
    return m


cdef bint are_close(Matrix a, Matrix b, double rtol, double atol, bint equal_nan) except -1:
    cdef bint is_f64 = a.is_f64 or b.is_f64
    cdef Shape shape
    if not (same_shape(a, b) and a.is_f64 == b.is_f64 and a.is_stack and b.is_stack):
        shape = broadcast(a, b)
        a, b = [as_stack(stretched(cast(alias(m), is_f64), shape)) for m in (a, b)]
    if is_f64:
        return elementwise.all_close(a.f64, b.f64, rtol, atol, equal_nan)
    return elementwise.all_close(a.f32, b.f32, rtol, atol, equal_nan)


cdef int multiply_into(Matrix out, Matrix a, Matrix b, Matrix addend, int turns=0) except -1:
    """out = a b + addend, in shapes that fit and one dtype. addend is one row or None; or out, if
    that has up to three axes. `turns` says which are transposed first, and spares making views."""
    cdef bint add = addend is not None
    if count(out) == 0:
        return 0
    if count(a) == 0:
        return copy_elements(out, addend if add else scalar(0, out.is_f64))
    if out.ndim > 3:
        for out, a, b in in_blocks((out, a, b), 2):
            multiply_into(out, a, b, addend, turns)
        return 0
    if not add:
        addend = out
    if out.is_f64:
        return product.multiply(a.f64, b.f64, addend.f64, add, out.f64, turns)
    return product.multiply(a.f32, b.f32, addend.f32, add, out.f32, turns)


cdef inline bint multiply_if_tiny(Matrix out, Matrix a, Matrix b, bint add, int turns) noexcept:
    """out = a b, or out += a b, for a contiguous out. Returns False if it has done nothing."""
    return (
        a.is_f64 == b.is_f64 == out.is_f64
        and product.multiply_at_once(&a.grid, &b.grid, add, &out.grid, turns)
    )


cdef inline int write_product(Matrix out, Matrix a, Matrix b, int turns) except -1:
    """Into a new Matrix, whose dtype is the wider of theirs."""
    if multiply_if_tiny(out, a, b, False, turns):
        return 0
    cdef Matrix left = cast(a, out.is_f64), right = cast(b, out.is_f64)
    if sheets(a) > 1 and b.ndim == 2 and not turns & TURN_A and is_contiguous(a):
        return multiply_into(as_table(out), as_table(left), right, None, turns)  # packs b once
    return multiply_into(out, left, right, None, turns)


cdef Matrix product_of(Matrix a, Matrix b, int ndim=2, int turns=0):
    """Where the inner lengths agree, and a vector is a row. So is the result, if `ndim` is 1."""
    cdef Matrix out = unallocated_for(a, b, ROWS)
    out.layout.ndim = out.layout.ndim if out.layout.ndim > 2 else min(ndim, 2)
    out.layout.shape[ROWS] = cols(a) if turns & TURN_A else rows(a)
    out.layout.shape[COLUMNS] = rows(b) if turns & TURN_B else cols(b)
    allocate_for(out, a.is_f64 or b.is_f64)
    write_product(out, a, b, turns)
    if any_tape:
        record_product(product_rule, out, a, b, turns)
    return out


cdef Matrix times_column(Matrix a, Matrix v):
    """For an `a` of up to two axes."""
    cdef Matrix out = new_matrix(a.ndim - 1, 1, 1, rows(a), a.is_f64 or v.is_f64)
    write_product(out, a, v, TURN_B | TURN_OUT)
    if any_tape:
        record_product(column_rule, out, a, v, 0)
    return out


cdef Matrix matmul(Matrix a, Matrix b):
    if a.ndim == 0 or b.ndim == 0:
        raise TypeError("@ is the matrix product; use * to scale a Matrix by a number")
    cdef Py_ssize_t inner = cols(b) if b.ndim == 1 else rows(b)
    if cols(a) != inner:
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: the inner lengths, {cols(a)} and "
            f"{inner}, differ"
        )
    if b.ndim == 1 and a.ndim > 2:
        return without_axis(product_of(a, transposed(b)), COLUMNS)
    if b.ndim == 1:
        return times_column(a, b)
    if a.ndim == 1 and b.ndim > 2:
        return without_axis(product_of(a, b), ROWS)
    return product_of(a, b, a.ndim)


cdef inline Matrix times(Matrix a, Matrix b):
    """a * b"""
    if a.ndim == 0 or b.ndim == 0:
        return mapped(FW_MULTIPLY, a, b)
    if a.ndim == 1 and b.ndim == 1:
        raise TypeError(
            "* between two vectors is ambiguous: use v @ w for the dot product, v.hadamard(w) "
            "for the element-wise product, or fwmatrix.outer(v, w)"
        )
    return matmul(a, b)


cdef Matrix replace_with_product(Matrix a, Matrix new, Matrix b):
    prepare_write(a)
    if not same_shape(a, new):
        raise ValueError(
            f"the product of {a.shape} and {b.shape} has shape {new.shape}, so it cannot be "
            "stored in place; write A = A * B"
        )
    assign(a, new)
    return a


cdef object whole_exponent(exponent):
    if isinstance(exponent, (float, np.floating)) and exponent.is_integer():
        return int(exponent)
    try:
        return operator.index(exponent)
    except TypeError:
        raise TypeError(
            f"** is the matrix power and needs an integer, not {exponent!r:.60}; A.power(p) is "
            "element-wise"
        ) from None


cdef Matrix matrix_power(Matrix m, exponent):
    remaining = whole_exponent(exponent)
    if m.ndim < 2 or rows(m) != cols(m):
        raise ValueError(
            f"** is the matrix power and needs a square matrix, not shape {m.shape}; A.power(p) "
            "is element-wise"
        )
    if remaining < 0:
        m, remaining = m.inv(), -remaining
    if remaining == 0:
        return with_ones(shape_of(m), 0, m.is_f64)
    if remaining == 1:
        return copied(m, m.is_f64)
    cdef Matrix total = None
    while remaining:
        if remaining & 1:
            total = m if total is None else matmul(total, m)
        remaining >>= 1
        if remaining:
            m = matmul(m, m)
    return total
