# An element that the target does not use has a gradient of 0, even where its slope is infinite or
# NaN, as in the other branch of a `where`. One whose gradient only happens to be 0, as that of
# sqrt(x) in sqrt(x) ** 2 at 0, stays NaN. Telling them apart takes a walk of its own, which is made
# only once a rule has given a NaN.


cdef inline bint has_slope(Step step) noexcept:
    """Whether it is element-wise, and multiplies a gradient by what may not be finite."""
    return step.rule in (unary_rule, binary_rule, curvature_rule, trigonometric_rule)


cdef bint holds_nan(tuple gradients) except -1:
    cdef Matrix m
    for m in gradients:
        if m is not None and count(m):
            m = m if m.owner is None else unrecorded_copy(m)  # a root has no gaps
            if isnan(table_for(m.grid.itemsize).sum(count(m), m.grid.data)):
                return True
    return False


cdef tuple only_used(tuple gradients, mask):
    cdef Matrix d
    return gradients if mask is None else tuple([
        None if d is None else chosen(mask, d, scalar(0, d.is_f64)) for d in gradients
    ])


cdef dict find_used(Tape tape, Step target, Matrix d):
    """For each Step with a slope, the mask of its elements that the target uses. It walks back with
    1 for used and 0 for unused in place of the gradients, which it puts back."""
    cdef Step step
    cdef dict used = {}
    kept = [(step, step.gradient) for step in itertools.chain(tape.steps, tape.sources.values())]
    for step, _ in kept:
        step.gradient = None
    with Pause(True):
        send(target, abs(alias(d).sign()))
        for step in reversed(tape.steps):
            if step.gradient is not None and step.fault is None:
                step.gradient, step.asking = step.gradient.sign(), tape.bit
                if has_slope(step):
                    used[step] = np.asarray(~step.gradient.equal(0))
                pass_on(step, uses_of(step))
            step.gradient = None
    for step, gradient in kept:
        step.gradient = gradient
    return used


cdef tuple uses_of(Step step):
    """Which elements of each operand go into the used elements of its result."""
    cdef Rule rule = step.rule
    if has_slope(step) or rule in (add_rule, subtract_rule, relu_rule, clip_rule, deviation_rule):
        return (step.gradient,) * step.operands
    if changes_in_place(step) or rule in (
        copy_rule, where_rule, triangle_rule, join_rule, take_rule, gather_rule, sum_rule,
        running_rule,
    ):
        return apply_rule(step)  # it only moves and adds
    cdef Matrix any_used = scalar(1 if count(step.gradient) and step.gradient.max() else 0, True)
    return tuple([
        stretched(any_used, input_shape(step, place)) if step.wants(place) else None
        for place in range(step.operands)
    ])
