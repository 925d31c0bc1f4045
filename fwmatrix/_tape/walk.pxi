# The walk back. A Step's gradient has its root's shape and dtype. To be added to through a view,
# it must also be a mirror: held by nothing else, and with the root's strides.

cdef enum:
    STEPS_AHEAD = 24  # are fetched, which takes in most operands too


cdef class SparseGradient:
    """The base of a gradient that holds only some of its elements."""

    cdef Matrix dense(self):
        raise NotImplementedError


cdef int walk(Tape tape, Step target, Matrix d, bint is_last) except -1:
    """Applies the rules from the last to the first. The last walk frees what they saved."""
    cdef dict used = None  # see unused.pxi
    cdef tuple gradients
    cdef Step step
    cdef Py_ssize_t place = len(tape.steps)
    send(target, d)
    for item in reversed(tape.steps):
        step, place = <Step>item, place - 1
        fetch_ahead(tape.steps, place)
        gradients = ()
        if step.gradient is not None:
            step.asking = tape.bit
            gradients = apply_rule(step)
            if has_slope(step) and holds_nan(gradients):
                used = find_used(tape, target, d) if used is None else used
                gradients = only_used(gradients, used.get(step))
            step.gradient = None
        if is_last and step.followers == tape.bit:
            forget_saved(step)
            if step.fused is not None:  # and so may hold much
                step.settings = None
        pass_on(step, gradients)
    return 0


cdef inline void fetch_ahead(list steps, Py_ssize_t place) noexcept:
    """A long tape has left the cache. Each stage reads only what an earlier one has fetched."""
    fetch_step(steps, place - STEPS_AHEAD)
    cdef PyObject* step = step_at(steps, place - 4)
    if step != NULL:
        prefetch(<PyObject*>(<Step>step).first_saved, sizeof(Saved))
        prefetch(<PyObject*>(<Step>step).second_saved, sizeof(Saved))
    step = step_at(steps, place - 2)
    if step != NULL:
        fetch_value(<PyObject*>(<Step>step).first_saved)
        fetch_value(<PyObject*>(<Step>step).second_saved)


cdef inline void fetch_step(list steps, Py_ssize_t place) noexcept:
    if step_at(steps, place) != NULL:
        prefetch(step_at(steps, place), sizeof(Step))


cdef inline void fetch_value(PyObject* kept) noexcept:
    if kept != <PyObject*>None:
        prefetch(<PyObject*>(<Saved>kept).tag, sizeof(Tag))
        prefetch(<PyObject*>(<Saved>kept).value, sizeof(Matrix))


cdef inline PyObject* step_at(list steps, Py_ssize_t place) noexcept:
    return PyList_GET_ITEM(steps, place) if 0 <= place < len(steps) else NULL


cdef inline tuple apply_rule(Step step):
    if step.fault is not None:
        raise lost_gradient(step.fault)
    if changes_in_place(step):
        make_mirror(step)
    cdef tuple gradients
    if step.fused is not None and step.is_nested(step.gradient):
        gradients = without_derivatives(step)
    else:
        gradients = step.rule(step, step.gradient)
    if step.parts is not None:
        step.parts = [None] * len(step.parts)
    return gradients


cdef tuple without_derivatives(Step step):
    """A fused rule's gradients, which are an error to an outer tape if its own reach them."""
    cdef Tape tape = recording_tape()
    with Pause(True):
        gradients = step.rule(step, step.gradient)
    gradients = [None if d is None else unrecorded_copy(d) for d in gradients]
    for d in gradients:
        if d is not None:
            add_step(tape.graph, tape.graph.recording, NULL, d).fault = (
                f"the gradient of {step.fused}, which is fused and has no second derivative; "
                "write that layer in Matrix operations"
            )
    return tuple(gradients)


cdef inline int pass_on(Step step, tuple gradients) except -1:
    cdef int place
    for place in range(len(gradients)):
        if gradients[place] is not None and step.wants(place):
            send(step.input(place), gradients[place])
    return 0


cdef int send(Step operand, gradient) except -1:
    """Adds an operand's gradient to its root's."""
    cdef bint is_whole = operand.root is None
    cdef Step step = operand if is_whole else operand.root
    cdef bint is_first = step.gradient is None
    if type(gradient) is not Matrix:  # a SparseGradient, which only a source can keep
        if is_first and is_whole and step.is_source:
            step.gradient = gradient
            return 0
        gradient = dense(gradient)
    cdef Matrix d = <Matrix>gradient
    if not is_like(&d.layout, &operand.layout):
        d = summed_to(d, &operand.layout)
    cdef Layout layout
    if is_first and is_whole:
        step.gradient = d
    elif (
        is_first and count(d) == elements_in(&step.layout)
        and same_strides(&operand.layout, &d.layout)
    ):
        layout = step.layout  # the operand was a transpose or a reshape of it all
        layout.data = d.layout.data - (operand.layout.data - layout.data)
        step.gradient = view_of(d, &layout)
    elif not is_whole:
        add_into(gradient_at(operand), d)
    elif recording_tape() is None and is_mirror(step):
        map_into(<Matrix>step.gradient, FW_ADD, <Matrix>step.gradient, d)
    else:
        step.gradient = mapped(FW_ADD, dense(step.gradient), d)
    return 0


cdef inline bint is_like(const Layout* a, const Layout* b) noexcept:
    """In shape and dtype."""
    return a.itemsize == b.itemsize and a.ndim == b.ndim and same_lengths(a, b, AXES)


cdef int send_product(Step operand, Matrix a, Matrix b, int turns) except -1:
    """`send` for a b. A tiny one is added to the gradient so far, and is never a Matrix."""
    if max(a.ndim, b.ndim, operand.layout.ndim) < 3:
        if operand.root is not None and is_transpose(&operand.layout, &operand.root.layout):
            turns = (0 if turns & TURN_B else TURN_A) | (0 if turns & TURN_A else TURN_B)
            return send_product(operand.root, b, a, turns)
        if not any_tape and is_mirror(operand) and is_contiguous(<Matrix>operand.gradient):
            if multiply_if_tiny(<Matrix>operand.gradient, a, b, True, turns):
                return 0
    return send(operand, product_of(a, b, operand.layout.ndim, turns))


cdef inline bint is_transpose(const Layout* a, const Layout* b) noexcept:
    return (
        a.data == b.data and a.ndim == b.ndim == 2
        and a.shape[ROWS] == b.shape[COLUMNS] and a.strides[ROWS] == b.strides[COLUMNS]
        and a.shape[COLUMNS] == b.shape[ROWS] and a.strides[COLUMNS] == b.strides[ROWS]
    )


cdef Matrix summed_to(Matrix d, const Layout* operand):
    """The gradient of a broadcast result, brought to the shape and dtype of an operand."""
    cdef int axis
    for axis in range(AXES - d.ndim, AXES):
        if operand.shape[axis] == 1 and d.layout.shape[axis] != 1:
            d = reduced(SUM, d, [axis], True)
    return with_ndim(cast(d, operand.itemsize == 8), operand.ndim)


cdef inline int add_into(Matrix total, Matrix d) except -1:
    if recording_tape() is None:
        return map_into(total, FW_ADD, total, d)
    return assign(total, mapped(FW_ADD, total, d))


cdef inline Matrix dense(gradient):
    return gradient if type(gradient) is Matrix else (<SparseGradient?>gradient).dense()


cdef bint is_mirror(Step step) noexcept:
    cdef PyObject* held = <PyObject*>step.gradient
    if type(step.gradient) is not Matrix or Py_REFCNT(held) > 1:
        return False
    if not same_strides(&step.layout, &(<Matrix>held).layout):
        return False
    if (<Matrix>held).is_view:
        held = <PyObject*>(<Matrix>held).owner
    return Py_REFCNT(held) == 1 and (<Matrix>held).owner is None


cdef int make_mirror(Step step) except -1:
    if is_mirror(step):
        return 0
    cdef Layout layout = step.layout
    cdef (char*, char*) span = extent(&layout)
    cdef Py_ssize_t size = (span[1] - span[0]) // layout.itemsize if elements_in(&layout) else 0
    cdef Matrix memory = new_matrix(1, 1, 1, size, layout.itemsize == 8)
    layout.data = memory.grid.data + (layout.data - span[0])
    cdef Matrix mirror = view_of(memory, &layout)
    if step.gradient is None:
        memset(memory.grid.data, 0, size * layout.itemsize)
    else:
        assign(mirror, dense(step.gradient))
    step.gradient = mirror
    return 0


cdef Matrix same_view(Matrix mirror, Step operand):
    """The elements of a root's gradient that the operand was of that root."""
    if operand.root is None:
        return mirror
    cdef Layout layout = operand.layout
    layout.data = mirror.layout.data + (layout.data - operand.root.layout.data)
    return view_of(mirror, &layout)


cdef Matrix gradient_at(Step operand):
    """Its gradient so far, to add to in place."""
    cdef Step step = operand if operand.root is None else operand.root
    make_mirror(step)
    return same_view(step.gradient, operand)


cdef object taken_gradient(Step step):
    """Its whole gradient, for the caller to keep and to change; None if nothing reached it."""
    if type(step.gradient) is Matrix and not is_mirror(step):
        step.gradient = step.gradient.copy()
    gradient, step.gradient = step.gradient, None
    return gradient


cdef Matrix checked_gradient(gradient, const Layout* layout, str name):
    """What a user gave as the gradient of a value of that shape."""
    cdef Matrix d = matrix_of(gradient) if is_real(gradient) else as_matrix(gradient)
    shape = as_tuple(shape_at(layout))
    if d.shape != shape:
        raise ValueError(f"{name} has shape {d.shape}, but the value had shape {shape}")
    return d
