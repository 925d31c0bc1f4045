# The gradient rules of Matrix's operations. A rule takes its Step and d, the gradient of the
# result, and returns one for each operand, or None. The walk undoes broadcasting and casts.
# At a tie or a kink, the choice is PyTorch's.


cdef inline Matrix times_each(Matrix a, Matrix b):
    return mapped(FW_MULTIPLY, a, b)


cdef inline Matrix only_where(Matrix positive, Matrix d):
    """d, and 0 where `positive` is not above 0, even if d is infinite there."""
    return mapped(FW_RELU_GRAD, d, positive)


# Element-wise operations


cdef Step record_map(Matrix out, fw_map_op op, Matrix a, Matrix b):
    if op == FW_SIGN or FW_FLOOR <= op <= FW_ROUND_BY:  # a constant, wherever it has a slope
        return None
    cdef bint is_binary = FW_ADD <= op <= FW_MINIMUM
    cdef Rule rule = binary_rule if is_binary else relu_rule if op == FW_RELU else unary_rule
    cdef Step step = record(rule, out, (a, b) if is_binary else (a,))
    if step is None:
        return None
    step.settings = op
    if op in (FW_SQRT, FW_EXP, FW_TANH, FW_RELU):
        step.save((out,))
    elif op == FW_MULTIPLY:
        step.save((a if step.wants(1) else None, b if step.wants(0) else None))
    elif op not in (FW_ADD, FW_SUBTRACT, FW_NEGATE):
        step.save((a, b) if is_binary else (a,))
    return step


cdef tuple unary_rule(Step step, Matrix d):
    cdef fw_map_op op = step.settings
    return (-d if op == FW_NEGATE else unary_gradient(op, d, step.value(0)),)


cdef Matrix unary_gradient(fw_map_op op, Matrix d, Matrix x):
    """x is the operand; for a root, an exponential and tanh, it is the result."""
    if op == FW_ABS:
        return times_each(d, x.sign())
    if op == FW_SQRT:
        return mapped(FW_DIVIDE, d, mapped(FW_ADD, x, x))
    if op == FW_EXP:
        return times_each(d, x)
    if op == FW_LOG:
        return mapped(FW_DIVIDE, d, x)
    if op == FW_LOG1P:
        return mapped(FW_DIVIDE, d, x + 1)
    if op == FW_ERF:
        return times_each(d, (-times_each(x, x)).exp() * M_2_SQRTPI)
    if op == FW_SIN:
        return times_each(d, x.cos())
    if op == FW_COS:
        return times_each(d, -x.sin())
    return mapped(GRADIENT_MAPS[op], d, x)


cdef dict GRADIENT_MAPS = {
    FW_TANH: FW_TANH_GRAD, FW_RELU2: FW_RELU2_GRAD, FW_GELU: FW_GELU_GRAD,
    FW_GELU_TANH: FW_GELU_TANH_GRAD, FW_SIGMOID: FW_SIGMOID_GRAD, FW_SILU: FW_SILU_GRAD,
}


cdef tuple relu_rule(Step step, Matrix d):
    """Apart from the others, so that a product can recognise it and do its work."""
    return (only_where(step.value(0), d),)


cdef tuple deviation_rule(Step step, Matrix d):
    """The square root in `std`, whose slope is taken as 0 where nothing varies."""
    return (only_where(step.value(0), unary_gradient(FW_SQRT, d, step.value(0))),)


cdef tuple binary_rule(Step step, Matrix d):
    cdef fw_map_op op = step.settings
    if op == FW_ADD:
        return d, d
    if op == FW_SUBTRACT:
        return d, -d if step.wants(1) else None
    cdef Matrix a = step.value(0), b = step.value(1)
    return (
        left_gradient(op, d, a, b) if step.wants(0) else None,
        right_gradient(op, d, a, b) if step.wants(1) else None,
    )


cdef Matrix left_gradient(fw_map_op op, Matrix d, Matrix a, Matrix b):
    if op == FW_MULTIPLY:
        return times_each(d, b)
    if op == FW_DIVIDE:
        return mapped(FW_DIVIDE, d, b)
    if op == FW_POWER:
        return only_where(abs(b), times_each(d, times_each(b, mapped(FW_POWER, a, b - 1))))
    return times_each(d, 1 - loses(op, a, b) - mapped(FW_EQUAL, a, b) * 0.5)  # a tie is shared


cdef Matrix right_gradient(fw_map_op op, Matrix d, Matrix a, Matrix b):
    if op == FW_DIVIDE:
        return times_each(-d, mapped(FW_DIVIDE, mapped(FW_DIVIDE, a, b), b))
    if op == FW_POWER:  # 0 ** b is flat from b = 0 on
        slope = times_each(mapped(FW_POWER, a, b), a.log())
        return only_where(abs(a) - b.minimum(0), times_each(d, slope))
    return left_gradient(op, d, b, a)


cdef inline Matrix loses(fw_map_op op, Matrix a, Matrix b):
    """1 where the maximum or minimum is b's and not a's, and 0 elsewhere."""
    return mapped(FW_GREATER, b, a) if op == FW_MAXIMUM else mapped(FW_GREATER, a, b)


cdef tuple clip_rule(Step step, Matrix d):
    """As for a maximum or minimum, but an element that lies on the bound keeps all its gradient."""
    cdef Matrix clipped = loses(step.settings, step.value(0), step.value(1))
    return only_where(1 - clipped, d), only_where(clipped, d)


# Products and reductions


cdef int record_product(Matrix out, Matrix a, Matrix b) except -1:
    cdef Step step = record(product_rule, out, (a, b))
    if step is not None:
        step.save((a if step.wants(1) else None, b if step.wants(0) else None))
    return 0


cdef tuple product_rule(Step step, Matrix d):
    """d_a = d b', and d_b = a' d."""
    cdef Matrix a = step.value(0), b = step.value(1)
    d_a = None if b is None else product_of(d, transposed(b))
    if a is not None and (<Edge>step.inputs[1]).grid.shape[0] == 1:  # one b for a whole stack
        a, d = as_table(a), as_table(d)
    return d_a, None if a is None else product_of(transposed(a), d)


cdef int record_reduction(Matrix out, Reduction kind, Matrix m, list axes, divisor) except -1:
    cdef Rule rule = (
        sum_rule if kind == SUM else prod_rule if kind == PRODUCT
        else length_rule if kind == LENGTH else extreme_rule
    )
    cdef Step step = record(rule, out, (m,))
    if step is not None:
        step.settings = axes, divisor
        step.save(() if kind == SUM else (m, out))
    return 0


cdef Matrix with_axes_kept(Step step, Matrix reduction):
    cdef Grid grid = (<Edge>step.inputs[0]).grid
    for axis in step.settings[0]:
        grid.shape[<int>axis] = 1
    return regrouped(reduction, 3, grid.shape[0], grid.shape[1], grid.shape[2])


cdef tuple sum_rule(Step step, Matrix d):
    """Every term gets d; in a mean, over the divisor."""
    divisor = step.settings[1]
    d = with_axes_kept(step, d if divisor == 1 else d / divisor)
    cdef Grid grid = d.grid
    for axis in step.settings[0]:
        grid.shape[<int>axis] = (<Edge>step.inputs[0]).grid.shape[<int>axis]
        grid.strides[<int>axis] = 0
    return (view_of(d, &grid, 3),)


cdef tuple extreme_rule(Step step, Matrix d):
    """The elements that equal the extreme share d."""
    cdef Matrix hits = mapped(FW_EQUAL, step.value(0), with_axes_kept(step, step.value(1)))
    cdef Matrix ties = reduced(SUM, hits, step.settings[0], True)
    return (times_each(hits, mapped(FW_DIVIDE, with_axes_kept(step, d), ties)),)


cdef tuple prod_rule(Step step, Matrix d):
    """Each element gets the product of the others, which a zero among them makes 0."""
    axes = step.settings[0]
    cdef Matrix x = step.value(0), is_zero = mapped(FW_EQUAL, x, scalar(0, x.is_f64))
    cdef Matrix nonzero = x + is_zero, others_zero = reduced(SUM, is_zero, axes, True) - is_zero
    cdef Matrix others = mapped(FW_DIVIDE, reduced(PRODUCT, nonzero, axes, True), nonzero)
    return (only_where(1 - others_zero, times_each(with_axes_kept(step, d), others)),)


cdef tuple length_rule(Step step, Matrix d):
    """x over its length; where that is 0, so is the gradient."""
    cdef Matrix size = with_axes_kept(step, step.value(1))
    cdef Matrix direction = mapped(FW_DIVIDE, step.value(0), size)
    return (only_where(size, times_each(with_axes_kept(step, d), direction)),)


cdef tuple running_rule(Step step, Matrix d):
    """The running sums of d, from the far end."""
    cdef int axis = step.settings
    return (reversed_along(running_sums(reversed_along(d, axis), axis), axis),)


# Copies, gathers and writes


cdef tuple copy_rule(Step step, Matrix d):
    return (d,)


cdef tuple where_rule(Step step, Matrix d):
    cdef Matrix zero = scalar(0, d.is_f64)
    return (
        chosen(step.settings, d, zero) if step.wants(0) else None,
        chosen(step.settings, zero, d) if step.wants(1) else None,
    )


cdef tuple triangle_rule(Step step, Matrix d):
    offset, lower = step.settings
    return (triangle(d, offset, lower),)


cdef tuple join_rule(Step step, Matrix d):
    axis, lengths = step.settings
    starts = itertools.accumulate(lengths, initial=0)
    return tuple([section(d, axis, start, length) for start, length in zip(starts, lengths)])


cdef tuple take_rule(Step step, Matrix d):
    cdef Indices wanted
    cdef int axis
    cdef Py_ssize_t i
    cdef Matrix total = gradient_at(step.inputs[0])
    wanted, axis = step.settings
    for i in range(wanted.count):
        add_into(section(total, axis, wanted.data[i], 1), section(d, axis, i, 1))
    return ()


cdef tuple gather_rule(Step step, Matrix d):
    np.add.at(np.asarray(gradient_at(step.inputs[0])), step.settings, np.asarray(d))
    return ()


cdef int record_write(Matrix target, Matrix source) except -1:
    if not target.is_view:  # nothing is left of what it held
        record(copy_rule, target, (source,))
        return 0
    cdef Matrix root = root_of(target)
    cdef Step step = record(write_rule, root, (source, root))
    if step is not None:
        step.settings = new_edge(new_step(NULL, root, None), target)
    return 0


cdef tuple write_rule(Step step, Matrix d):
    """The source gets the gradient of the elements written, and the root's last state the rest."""
    cdef Matrix written = same_view(d, step.settings), d_source = unrecorded_copy(written)
    copy_elements(written, scalar(0, d.is_f64))
    return d_source, d
