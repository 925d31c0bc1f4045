# The gradient rules of Matrix's operations. A rule takes its Step and d, the gradient of the
# result, and returns one for each operand, or None. The commonest rules `send` them instead, and
# return (). `send` undoes broadcasting and casts.
# A rule is written in operations that are themselves recorded, which gives every higher derivative.
# At a tie or a kink, the choice is PyTorch's.


cdef inline Matrix times_each(Matrix a, Matrix b):
    return mapped(FW_MULTIPLY, a, b)


cdef inline Matrix only_where(Matrix positive, Matrix d):
    """d, and 0 where `positive` is not above 0, even if d is infinite there."""
    return mapped(FW_RELU_GRAD, d, positive)


cdef inline Matrix nonzero(Matrix m):
    """With 1 for each 0, as a divisor."""
    return mapped(FW_ADD, m, mapped(FW_EQUAL, m, scalar(0, m.is_f64)))


cdef Matrix zero_where(mask, Matrix d):
    """As a choice, so that an outer tape knows those elements of d to be unused."""
    return chosen(np.asarray(mask), scalar(0, d.is_f64), d) if mask.any() else d


# Element-wise operations


cdef Step record_map(Matrix out, fw_map_op op, Matrix a, Matrix b):
    if op in (FW_SIGN, FW_GREATER, FW_EQUAL) or FW_FLOOR <= op <= FW_ROUND_BY:
        return None  # a constant, wherever it has a slope
    if op == FW_ADD or op == FW_SUBTRACT:
        return record_pair(add_rule if op == FW_ADD else subtract_rule, out, a, b)
    cdef Step step
    if op == FW_RELU_GRAD:
        step = record_pair(relu_rule, out, a, None)
    elif op >= FW_ADD:
        step = record_pair(curvature_rule if op >= FW_TANH_GRAD else binary_rule, out, a, b)
    else:
        step = record_pair(relu_rule if op == FW_RELU else unary_rule, out, a, None)
    if step is None:
        return None
    step.settings = op
    if op in (FW_SQRT, FW_EXP, FW_TANH, FW_RELU):
        step.save((out,))
    elif op == FW_RELU_GRAD:
        step.save((b,))
    elif op == FW_MULTIPLY:
        save_factors(step, a, b)
    elif op != FW_NEGATE:
        step.save((a, b) if op >= FW_ADD else (a,))
    return step


cdef tuple add_rule(Step step, Matrix d):
    if step.wants(0):
        send(step.first_input, d)
    if step.wants(1):
        send(step.second_input, d)
    return ()


cdef tuple subtract_rule(Step step, Matrix d):
    return d, mapped(FW_NEGATE, d, d) if step.wants(1) else None


cdef tuple unary_rule(Step step, Matrix d):
    cdef fw_map_op op = step.settings
    return (mapped(op, d, d) if op == FW_NEGATE else unary_gradient(op, d, step.value(0)),)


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


cdef tuple curvature_rule(Step step, Matrix d):
    """For one of the GRADIENT_MAPS, e f'(x)."""
    cdef fw_map_op op = step.settings
    cdef Matrix e = step.value(0), x = step.value(1)
    return (
        mapped(op, d, x) if step.wants(0) else None,
        times_each(times_each(d, e), curvature(op, x)) if step.wants(1) else None,
    )


cdef Matrix curvature(fw_map_op op, Matrix x):
    """The slope of f' in x, which for tanh is its result."""
    if op == FW_TANH_GRAD:
        return x * -2
    if op == FW_RELU2_GRAD:
        return mapped(FW_GREATER, x, scalar(0, x.is_f64)) * 2
    cdef Matrix squares = times_each(x, x), s, t, slope
    if op == FW_GELU_GRAD:  # the normal density, times 2 - x^2
        return times_each((squares * -0.5).exp(), 2 - squares) * (M_2_SQRTPI * M_SQRT1_2 / 2)
    if op == FW_GELU_TANH_GRAD:  # with t = tanh(u): (1 - t^2) (u' + x (u'' / 2 - t u'^2))
        root = M_2_PI ** 0.5
        t = (times_each(x, 1 + 0.044715 * squares) * root).tanh()
        slope = (1 + 3 * 0.044715 * squares) * root
        s = x * (3 * 0.044715 * root) - times_each(t, times_each(slope, slope))
        return times_each(1 - times_each(t, t), slope + times_each(x, s))
    s, t = mapped(FW_SIGMOID, x, x), -x
    t = mapped(FW_SIGMOID, t, t)  # 1 - s, with all its digits
    slope = t - s if op == FW_SIGMOID_GRAD else 2 + times_each(x, t - s)
    return times_each(times_each(s, t), slope)


cdef tuple relu_rule(Step step, Matrix d):
    """Apart from the others, so that a product can recognise it and do its work."""
    return (only_where(step.value(0), d),)


cdef tuple deviation_rule(Step step, Matrix d):
    """The square root in `std`, whose slope is taken as 0 where nothing varies."""
    return (only_where(step.value(0), unary_gradient(FW_SQRT, d, nonzero(step.value(0)))),)


cdef tuple binary_rule(Step step, Matrix d):
    cdef fw_map_op op = step.settings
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
    if op == FW_POWER:  # 0 ** 0 is flat in its base
        d = times_each(d, times_each(b, a.power(b - 1)))
        return zero_where(b.equal(0) & ~(abs(a) > 0), d) if 0 in b else d
    cdef Matrix share = 1 - loses(op, a, b) - mapped(FW_EQUAL, a, b) * 0.5  # a tie is shared
    return only_where(share, times_each(d, share))


cdef Matrix right_gradient(fw_map_op op, Matrix d, Matrix a, Matrix b):
    if op == FW_DIVIDE:
        return times_each(-d, mapped(FW_DIVIDE, mapped(FW_DIVIDE, a, b), b))
    if op == FW_POWER:  # 0 ** b is flat from b = 0 on
        slope = times_each(mapped(FW_POWER, a, b), a.log())
        return zero_where(a.equal(0) & (b >= 0), times_each(d, slope))
    return left_gradient(op, d, b, a)


cdef inline Matrix loses(fw_map_op op, Matrix a, Matrix b):
    """1 where the maximum or minimum is b's and not a's, and 0 elsewhere."""
    return mapped(FW_GREATER, b, a) if op == FW_MAXIMUM else mapped(FW_GREATER, a, b)


cdef tuple clip_rule(Step step, Matrix d):
    """As for a maximum or minimum, but an element that lies on the bound keeps all its gradient."""
    cdef Matrix clipped = loses(step.settings, step.value(0), step.value(1))
    return only_where(1 - clipped, d), only_where(clipped, d)


# Products and reductions


cdef int record_product(Rule rule, Matrix out, Matrix a, Matrix b, int turns) except -1:
    cdef Step step = record_pair(rule, out, a, b)
    if step is not None:
        step.settings = turns
        save_factors(step, a, b)
    return 0


cdef tuple product_rule(Step step, Matrix d):
    """d_a = d b', and d_b = a' d; or their transposes, b d' and d' a, for what was turned."""
    cdef int turns = step.settings
    cdef bint a_turned = turns & TURN_A != 0, b_turned = turns & TURN_B != 0
    cdef Step left = step.first_input, right = step.second_input
    cdef Matrix a = value_of(step.first_saved), b = value_of(step.second_saved)
    if is_wanted(left, step) and a_turned:
        send_product(left, b, d, TURN_B | (TURN_A if b_turned else 0))
    elif is_wanted(left, step):
        send_product(left, d, b, 0 if b_turned else TURN_B)
    if not is_wanted(right, step):
        return ()
    if right.layout.ndim < 3 <= d.ndim and not a_turned:  # one b for a whole stack
        a, d = as_table(a), as_table(d)
    if b_turned:
        send_product(right, d, a, TURN_A | (TURN_B if a_turned else 0))
    else:
        send_product(right, a, d, 0 if a_turned else TURN_A)
    return ()


cdef tuple column_rule(Step step, Matrix d):
    """For a times a vector v: d_a = d v', and d_v = d a."""
    if step.wants(0):
        send_product(step.first_input, d, step.value(1), TURN_A)
    if step.wants(1):
        send_product(step.second_input, d, step.value(0), 0)
    return ()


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
    cdef Shape shape = input_shape(step, 0)
    for axis in step.settings[0]:
        shape.lengths[<int>axis] = 1
    return regrouped(reduction, shape)


cdef tuple sum_rule(Step step, Matrix d):
    """Every term gets d; in a mean, over the divisor."""
    cdef Shape shape = input_shape(step, 0)
    divisor = step.settings[1]
    d = with_axes_kept(step, d if divisor == 1 else d / divisor)
    if not step.is_nested(d):
        return (stretched(d, shape),)
    cdef Matrix each = of_shape(shape, d.is_f64)
    assign(each, d)
    return (each,)


cdef tuple extreme_rule(Step step, Matrix d):
    """The elements that equal the extreme share d."""
    cdef Matrix hits = mapped(FW_EQUAL, step.value(0), with_axes_kept(step, step.value(1)))
    cdef Matrix ties = reduced(SUM, hits, step.settings[0], True)
    return (times_each(hits, mapped(FW_DIVIDE, with_axes_kept(step, d), ties)),)


cdef tuple prod_rule(Step step, Matrix d):
    """Each element gets the product of the others."""
    cdef Matrix x = step.value(0)
    d = with_axes_kept(step, d)
    for axis in step.settings[0]:
        d, x = times_each(d, products_of_others(x, axis)), reduced(PRODUCT, x, [axis], True)
    return (d,)


cdef Matrix products_of_others(Matrix x, int axis):
    """By halves, with no division, so that every derivative is right beside a zero."""
    cdef Shape shape = shape_of(x)
    cdef Py_ssize_t n = shape.lengths[axis], half = (n + 1) // 2
    if n < 2:
        return filled(shape, 1, x.is_f64)
    shape.lengths[axis] = n % 2
    x = joined([x, filled(shape, 1, x.is_f64)], axis - AXES)
    cdef Matrix first = section(x, axis, 0, half), second = section(x, axis, half, half)
    cdef Matrix rest = products_of_others(times_each(first, second), axis)
    x = joined([times_each(rest, second), times_each(rest, first)], axis - AXES)
    return section(x, axis, 0, n)


cdef tuple length_rule(Step step, Matrix d):
    """x over its length; where that is 0, so is the gradient."""
    cdef Matrix size = with_axes_kept(step, step.value(1))
    cdef Matrix direction = mapped(FW_DIVIDE, step.value(0), nonzero(size))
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
    cdef Matrix total = gradient_at(step.input(0)), line
    wanted, axis = step.settings
    for i in range(wanted.count):
        line = section(total, axis, wanted.data[i], 1)
        map_into(line, FW_ADD, line, section(d, axis, i, 1))
    if any_tape:
        key = (Ellipsis, np.array(wanted.to_list(), np.intp)) + (EVERYTHING,) * (COLUMNS - axis)
        record_change(scatter_add_rule, total, d, key)
    return ()


cdef tuple gather_rule(Step step, Matrix d):
    cdef Matrix total = gradient_at(step.input(0))
    np.add.at(array_over(total, True), step.settings, array_over(d))
    if any_tape:
        record_change(scatter_add_rule, total, d, step.settings)
    return ()


cdef int record_write(Matrix target, Matrix source) except -1:
    if target.is_view or record(copy_rule, target, (source,)) is None:
        record_change(write_rule, target, source, None)
    return 0


cdef int record_change(Rule rule, Matrix target, Matrix source, key) except -1:
    """For a write that leaves the rest of the target's root as it was."""
    cdef Matrix root = root_of(target)
    cdef Step step = record(rule, root, (source, root)), whole
    if step is not None:
        whole = Step.__new__(Step)  # the step itself would hold itself
        whole.layout = root.layout
        step.settings = part_of(whole, target), None if key is None else deepcopy(key)
    return 0


cdef inline bint changes_in_place(Step step) noexcept:
    """Whether its rule reads and writes d through a view."""
    return step.rule == write_rule or step.rule == scatter_rule or step.rule == scatter_add_rule


cdef tuple write_rule(Step step, Matrix d):
    """The source gets the gradient of the elements written, and the root's last state the rest."""
    cdef Matrix written = same_view(d, step.settings[0]), d_source = copied(written, d.is_f64)
    assign(written, scalar(0, d.is_f64))
    return d_source, d


cdef tuple scatter_rule(Step step, Matrix d):
    """The same. Where a place is named twice, only the value that stayed there counts."""
    part, key = step.settings
    cdef Matrix written = same_view(d, part), d_source = gathered(written, key)
    marks = array_over(written, True).view(np.int64 if d.is_f64 else np.int32)
    marks[key] = order = np.arange(count(d_source), dtype=marks.dtype).reshape(d_source.shape)
    d_source = zero_where(marks[key] != order, d_source)
    scatter(written, key, scalar(0, d.is_f64))
    return d_source, d


cdef tuple scatter_add_rule(Step step, Matrix d):
    part, key = step.settings
    return gathered(same_view(d, part), key), d
