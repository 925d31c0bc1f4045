# The walk back. A Step's gradient has its root's shape and dtype. To be added to through a view,
# it must also be a mirror: held by nothing else, and with the root's strides.

cdef str WALKED = "a part of the tape that was already walked back"


cdef class SparseGradient:
    """The base of a gradient that holds only some of its elements."""

    cdef Matrix dense(self):
        raise NotImplementedError


cdef int walk(list steps) except -1:
    """Applies the rules of those steps, from the last to the first, and frees what they saved."""
    with Pause():
        for step in reversed(steps):
            apply_rule(step)
    return 0


cdef int apply_rule(Step step) except -1:
    cdef list inputs = step.inputs
    cdef tuple gradients = ()
    cdef Py_ssize_t place
    if step.gradient is not None:
        if step.fault is not None:
            raise lost_gradient(step.fault)
        if step.rule == write_rule:
            make_mirror(step)
        gradients = step.rule(step, step.gradient)
    retire(step)
    for place in range(len(gradients)):
        if gradients[place] is not None and inputs[place] is not None:
            send(inputs[place], gradients[place])
    return 0


cdef inline void retire(Step step) noexcept:
    step.gradient = step.settings = step.inputs = step.saved = step.parts = None
    step.fault = WALKED


cdef object lost_gradient(str way):
    return RuntimeError(f"the gradient would be wrong: a value has passed through {way}; {DETACH}")


cdef int send(Edge edge, gradient) except -1:
    """Adds an operand's gradient to its Step's."""
    cdef Step step = edge.step
    cdef bint is_first = step.gradient is None
    if type(gradient) is not Matrix:  # a SparseGradient, which only a source can keep
        if is_first and edge.is_whole and step.inputs is None:
            step.gradient = gradient
            return 0
        gradient = dense(gradient)
    cdef Matrix d = summed_to(gradient, &edge.grid, edge.ndim)
    cdef Grid grid = step.grid
    if is_first and edge.is_whole:
        step.gradient = d
    elif (
        is_first and element_count(&edge.grid) == element_count(&grid)
        and same_strides(&edge.grid, &d.grid)
    ):
        grid.data = d.grid.data - (edge.grid.data - grid.data)  # a transpose or a reshape of it all
        step.gradient = view_of(d, &grid, step.ndim)
    elif edge.is_whole and not is_mirror(step):
        step.gradient = mapped(FW_ADD, dense(step.gradient), d)
    else:
        add_into(gradient_at(edge), d)
    return 0


cdef Matrix summed_to(Matrix d, const Grid* operand, int ndim):
    """The gradient of a broadcast result, brought to the shape and dtype of an operand."""
    cdef int axis
    for axis in range(3):
        if operand.shape[axis] == 1 and d.grid.shape[axis] != 1:
            d = reduce_axis(SUM, d, axis, True)
    d = cast(d, operand.itemsize == 8)
    return d if d.ndim == ndim else view_of(d, &d.grid, ndim)


cdef inline int add_into(Matrix total, Matrix d) except -1:
    return map_into(total, FW_ADD, total, d)


cdef inline Matrix dense(gradient):
    return gradient if type(gradient) is Matrix else (<SparseGradient?>gradient).dense()


cdef bint is_mirror(Step step) noexcept:
    cdef PyObject* held = <PyObject*>step.gradient
    if type(step.gradient) is not Matrix or Py_REFCNT(held) > 1:
        return False
    if not same_strides(&step.grid, &(<Matrix>held).grid):
        return False
    if (<Matrix>held).is_view:
        held = <PyObject*>(<Matrix>held).owner
    return Py_REFCNT(held) == 1 and (<Matrix>held).owner is None


cdef int make_mirror(Step step) except -1:
    if is_mirror(step):
        return 0
    cdef Grid grid = step.grid
    cdef (char*, char*) span = extent(&grid)
    cdef Py_ssize_t size = (span[1] - span[0]) // grid.itemsize if element_count(&grid) else 0
    cdef Matrix memory = new_matrix(1, 1, 1, size, grid.itemsize == 8)
    grid.data = memory.grid.data + (grid.data - span[0])
    cdef Matrix mirror = view_of(memory, &grid, step.ndim)
    if step.gradient is None:
        memset(memory.grid.data, 0, size * grid.itemsize)
    else:
        copy_elements(mirror, dense(step.gradient))
    step.gradient = mirror
    return 0


cdef Matrix same_view(Matrix mirror, Edge edge):
    """The elements of a Step's gradient that the edge's operand was of its root."""
    cdef Grid grid = edge.grid
    grid.data = mirror.grid.data + (grid.data - edge.step.grid.data)
    return view_of(mirror, &grid, edge.ndim)


cdef Matrix gradient_at(Edge edge):
    """The operand's gradient so far, to add to in place."""
    make_mirror(edge.step)
    return same_view(edge.step.gradient, edge)


cdef object taken_gradient(Step step):
    """Its whole gradient, for the caller to keep and to change; None if nothing reached it."""
    if type(step.gradient) is Matrix and not is_mirror(step):
        step.gradient = unrecorded_copy(step.gradient)
    gradient, step.gradient = step.gradient, None
    return gradient


cdef Matrix checked_gradient(gradient, const Grid* grid, int ndim, str name):
    """What a user gave as the gradient of a value of that shape."""
    is_number = isinstance(gradient, numbers.Real)
    cdef Matrix d = scalar(gradient, True) if is_number else as_constant(gradient)
    shape = (grid.shape[0], grid.shape[1], grid.shape[2])[3 - ndim:]
    if d.shape != shape:
        raise ValueError(f"{name} has shape {d.shape}, but the value had shape {shape}")
    return d
