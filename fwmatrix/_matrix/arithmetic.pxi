# Element-wise operations and products.


cdef inline Py_ssize_t broadcast(Matrix a, Matrix b, int axis) except -1:
    cdef Py_ssize_t first = a.grid.shape[axis], second = b.grid.shape[axis]
    if first != second and first != 1 and second != 1:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be broadcast together")
    return second if first == 1 else first


cdef inline int map_into(Matrix out, fw_map_op op, Matrix a, Matrix b) except -1:
    if out.is_f64:
        return elementwise.apply(op, a.f64, b.f64, out.f64)
    return elementwise.apply(op, a.f32, b.f32, out.f32)


cdef Matrix mapped(fw_map_op op, Matrix a, Matrix b):
    """op(a, b); an operation with one operand is given it twice."""
    return mapped_with(NULL, op, a, b)


cdef inline Matrix mapped_with(Rule rule, fw_map_op op, Matrix a, Matrix b):
    """With a gradient rule other than the operation's own, unless it is NULL."""
    cdef Matrix out = new_matrix(
        max(a.ndim, b.ndim), broadcast(a, b, 0), broadcast(a, b, 1), broadcast(a, b, 2),
        a.is_f64 or b.is_f64,
    )
    map_into(out, op, cast(a, out.is_f64), cast(b, out.is_f64))
    cdef Step step = record_map(out, op, a, b) if any_tape else None
    if step is not None and rule != NULL:
        step.rule = rule
    return out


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


cdef Matrix stretched(Matrix m, Matrix other):
    """A view of m in the shape that it broadcasts to with other."""
    cdef Grid grid = m.grid
    cdef int axis
    for axis in range(3):
        if grid.shape[axis] == 1:
            grid.shape[axis], grid.strides[axis] = broadcast(m, other, axis), 0
        broadcast(m, other, axis)
    return view_of(m, &grid, max(m.ndim, other.ndim))


cdef bint are_close(Matrix a, Matrix b, double rtol, double atol, bint equal_nan) except -1:
    cdef bint is_f64 = a.is_f64 or b.is_f64
    a, b = stretched(cast(a, is_f64), b), stretched(cast(b, is_f64), a)
    if is_f64:
        return elementwise.all_close(a.f64, b.f64, rtol, atol, equal_nan)
    return elementwise.all_close(a.f32, b.f32, rtol, atol, equal_nan)


cdef int multiply_into(Matrix out, Matrix a, Matrix b, Matrix addend) except -1:
    """out = a b + addend, on grids that fit, in one dtype. addend is one row, out or None."""
    cdef bint add = addend is not None
    if count(out) == 0:
        return 0
    if cols(a) == 0:
        return copy_elements(out, addend if add else scalar(0, out.is_f64))
    if not add:
        addend = out
    if out.is_f64:
        return product.multiply(a.f64, b.f64, addend.f64, add, out.f64)
    return product.multiply(a.f32, b.f32, addend.f32, add, out.f32)


cdef Matrix product_of(Matrix a, Matrix b):
    """Of grids whose inner lengths agree. A vector is a row."""
    cdef Matrix out = new_matrix(
        max(a.ndim, b.ndim, 2), broadcast(a, b, 0), rows(a), cols(b), a.is_f64 or b.is_f64
    )
    if b.ndim == 2 and sheets(a) > 1 and is_contiguous(a):  # one tall product packs b once
        multiply_into(as_table(out), as_table(cast(a, out.is_f64)), cast(b, out.is_f64), None)
    else:
        multiply_into(out, cast(a, out.is_f64), cast(b, out.is_f64), None)
    if any_tape:
        record_product(out, a, b)
    return out


cdef Matrix matmul(Matrix a, Matrix b):
    if a.ndim == 0 or b.ndim == 0:
        raise TypeError("@ is the matrix product; use * to scale a Matrix by a number")
    cdef Matrix right = transposed(b) if b.ndim == 1 else b
    if cols(a) != rows(right):
        raise ValueError(
            f"cannot multiply shapes {a.shape} and {b.shape}: the inner lengths, {cols(a)} and "
            f"{rows(right)}, differ"
        )
    cdef Matrix out = product_of(a, right)
    if a.ndim > 1 and b.ndim > 1:
        return out
    return regrouped(out, a.ndim + b.ndim - 2, 1, sheets(out), rows(out) * cols(out))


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
