# Which tapes are open, how an operation gets onto one, and what happens when a value slips out.

cdef list open_tapes = []  # of every thread, the innermost last

cdef str DETACH = "fwmatrix.detach(x) gives a plain copy, through which no gradient flows"
cdef str NO_RULE = "float(), math, tolist(), NumPy or an operation with no gradient rule"
cdef str NESTED = (
    "another tape or a rule of your own (there are no second derivatives, and such a rule covers "
    "only its function's arguments)"
)
cdef str OTHER_THREAD = "another thread (a tape belongs to the thread that opened it)"


cdef Tape innermost_tape():
    """This thread's, which may be a pause; or None."""
    cdef unsigned long thread = PyThread_get_thread_ident()
    cdef Py_ssize_t place
    for place in range(len(open_tapes) - 1, -1, -1):
        if (<Tape>open_tapes[place]).thread == thread:
            return <Tape>open_tapes[place]
    return None


cdef Tape recording_tape():
    cdef Tape tape = innermost_tape() if any_tape else None
    return None if tape is None or tape.is_pause else tape


cdef int push(Tape tape) except -1:
    global any_tape
    tape.thread = PyThread_get_thread_ident()
    open_tapes.append(tape)
    any_tape = True
    return 0


cdef int pop(Tape tape) except -1:
    global any_tape
    open_tapes.remove(tape)
    any_tape = len(open_tapes) > 0
    return 0


@cython.final
@cython.internal
cdef class Pause:
    """Within it, this thread records nothing."""

    cdef Tape marker

    def __enter__(self):
        if recording_tape() is not None:
            self.marker = Tape()
            self.marker.is_pause = True
            push(self.marker)

    def __exit__(self, *error):
        if self.marker is not None:
            pop(self.marker)


cdef Step step_of(Tape tape, Matrix m):
    """The present state of m's root on this tape, or None if it is a constant there."""
    cdef Matrix root = root_of(m)
    if root.tag is None:
        return None
    step = tape.states.get(root.tag)
    if step is None and tape.watches_parameters:
        parameter = parameter_of(root)
        if parameter is not None and parameter.trainable:
            return add_source(tape, root, parameter)
    return <Step>step


cdef Step add_source(Tape tape, Matrix root, parameter):
    cdef Step step = new_step(NULL, root, None)
    step.settings = parameter
    tape.states[tag_for(root)] = tape.sources[root.tag] = step
    return step


cdef Step add_step(Tape tape, Rule rule, Matrix root, list inputs):
    cdef Step step = new_step(rule, root, inputs)
    tape.steps.append(step)
    tape.states[tag_for(root)] = step
    return step


cdef Edge edge_to(Tape tape, Matrix m):
    cdef Step step = None if m is None else step_of(tape, m)
    return None if step is None else new_edge(step, m)


cdef Step record(Rule rule, Matrix out, tuple operands):
    """Notes that the root `out` was computed from `operands`, each a Matrix or None.

    Returns the Step, for what its rule will need; or None, if no gradient can pass through it.
    """
    cdef Tape tape = recording_tape()
    if len(open_tapes) > (tape is not None):
        tell_other_tapes(tape, out, operands)
    if tape is None:
        return None
    cdef list inputs = [edge_to(tape, m) for m in operands]
    for edge in inputs:
        if edge is not None:
            return add_step(tape, rule, out, inputs)
    return None


cdef int record_fault(Matrix out, tuple operands, str way) except -1:
    """For a result that has no rule, but is an error only if a gradient reaches it."""
    cdef Step step = record(NULL, out, operands)
    if step is not None:
        step.fault = way
    return 0


cdef Step record_results(Rule rule, list results, tuple operands):
    """`record` for several results. The rule finds their gradients, or None, in `step.parts`."""
    cdef Matrix hub = scalar(0, True)
    cdef Step step = record(rule, hub, operands), part
    for place, out in enumerate(results):
        if (part := record(part_rule, out, (hub,))) is not None:
            part.settings = place
    if step is not None:
        step.parts = [None] * len(results)
    return step


cdef tuple part_rule(Step step, Matrix d):
    (<Edge>step.inputs[0]).step.parts[step.settings] = d
    return (scalar(0, True),)  # so that the walk runs the hub's rule


cdef int tell_other_tapes(Tape current, Matrix out, tuple operands) except -1:
    """`out` would be a constant on them, though it depends on what they follow."""
    cdef Tape tape
    for tape in list(open_tapes):
        if tape is current or tape.is_pause:
            continue
        for m in operands:
            if m is not None and note_use(tape, m, NESTED):
                add_step(tape, NULL, out, None).fault = OTHER_THREAD
                break
    return 0


cdef bint note_use(Tape tape, Matrix m, str way) except -1:
    """Raises, if m is used in a way that the tape cannot follow. But any thread may compute
    with what is only watched, so that is left to the caller: it returns True."""
    cdef Step step = step_of(tape, m)
    if step is None:
        return False
    cdef bint is_source = step.inputs is None and step.fault is None
    if tape.thread != PyThread_get_thread_ident():
        if is_source or step.fault is OTHER_THREAD:
            return True
        way = OTHER_THREAD
    raise TypeError(f"a recorded value would lose its gradient in {way}; {DETACH}")


cdef int check_exit(Matrix m) except -1:
    """Called before m's numbers leave the tape's sight."""
    for tape in list(open_tapes) if any_tape else ():
        if not (<Tape>tape).is_pause:
            note_use(tape, m, NO_RULE)
    return 0


cdef Matrix as_constant(data):
    """`as_matrix`, for an operation that has no rule."""
    cdef Matrix m = as_matrix(data)
    if not any_tape:
        return m
    check_exit(m)
    return alias(m)
