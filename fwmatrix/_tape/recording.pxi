# Which tapes are open, and how an operation gets onto them.

cdef list open_tapes = []  # of every thread, the innermost last


cdef inline Tape innermost_tape():
    """This thread's, which may be a pause; or None."""
    cdef unsigned long thread = PyThread_get_thread_ident()
    cdef Py_ssize_t place
    for place in range(len(open_tapes) - 1, -1, -1):
        if (<Tape>open_tapes[place]).thread == thread:
            return <Tape>open_tapes[place]
    return None


cdef inline Tape recording_tape():
    if not any_tape:
        return None
    cdef Tape tape = innermost_tape()
    return None if tape is None or tape.graph is None else tape


cdef bint are_tapes_nested() except -1:
    cdef Tape tape = recording_tape()
    return tape is not None and tape.graph.recording != tape.bit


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


def _forget_other_threads():
    """A forked child has only the thread that forked, and a new one may get another's number."""
    cdef Tape tape
    for tape in list(open_tapes):
        if tape.thread != PyThread_get_thread_ident():
            pop(tape)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@cython.final
@cython.internal
cdef class Pause:
    """Within it, this thread records nothing, and using what its tapes follow is an error; unless
    it `is_trusted` to account for that."""

    cdef Tape marker, muted
    cdef uint64_t recording

    def __cinit__(self, bint is_trusted=False):
        self.muted = recording_tape() if is_trusted else None

    def __enter__(self):
        if self.muted is not None:
            self.recording, self.muted.graph.recording = self.muted.graph.recording, 0
        if any_tape:
            self.marker = Tape.__new__(Tape)
            push(self.marker)

    def __exit__(self, *error):
        if self.marker is not None:
            pop(self.marker)
        if self.muted is not None:
            self.muted.graph.recording = self.recording


cdef inline Step step_of(Tape tape, Matrix m):
    """The present state of m's root on the tape's graph, or None. Other tapes may follow it."""
    if m.is_view or m.tag is None or m.tag.parameter is not None:
        return step_of_root(tape, root_of(m))
    if m.tag.state is None or m.tag.state.graph is tape.graph:  # as most are
        return m.tag.state
    return state_on(tape.graph, m.tag)


cdef Step step_of_root(Tape tape, Matrix root):
    """A trainable Parameter's weights become a source of each tape that follows Parameters."""
    cdef Step step = state_on(tape.graph, root.tag)
    if root.tag is None or root.tag.parameter is None:
        return step
    cdef uint64_t missing = tape.graph.watching_parameters & tape.graph.recording
    missing &= ~(0 if step is None else step.followers)
    parameter = parameter_of(root) if missing else None
    if parameter is None or not parameter.trainable:
        return step
    for each in open_tapes:
        if is_among(<Tape>each, tape.graph, missing):
            step = add_source(<Tape>each, root)
            step.settings, step.is_public = root.tag.parameter, True
    return step


cdef inline bint is_among(Tape tape, Graph graph, uint64_t bits) noexcept:
    return tape.graph is graph and tape.bit & bits != 0


cdef inline bint is_followed(Tape tape, Matrix m) except -1:
    """By it, or by a tape around it that is recording."""
    cdef Step step = None if m is None else step_of(tape, m)
    return step is not None and step.followers & tape.graph.recording != 0


cdef Step add_source(Tape tape, Matrix root):
    """To any other tape that follows the root, the source is a copy of it."""
    cdef Step last = state_on(tape.graph, root.tag)
    cdef uint64_t others = 0 if last is None else last.followers & tape.graph.recording
    cdef Step step = add_step(tape.graph, others, copy_rule, root)
    step.is_source = not others
    if others:
        step.operands, step.first_input = 1, last
    step.followers |= tape.bit
    tape.sources[root.tag] = step
    return step


cdef Step add_step(Graph graph, uint64_t followers, Rule rule, Matrix root):
    if root.owner is not None and overlaps_itself(root):
        raise ValueError("a Matrix whose elements share memory has no gradient; use a copy")
    cdef Step step = Step.__new__(Step)
    step.rule, step.layout, step.graph = rule, root.layout, graph
    step.followers = step.asking = followers
    set_state(tag_for(root), step)
    for tape in open_tapes:
        if is_among(<Tape>tape, graph, followers):
            (<Tape>tape).steps.append(step)
    return step


cdef Step record(Rule rule, Matrix out, tuple operands):
    """Notes that the root `out` was computed from `operands`, each a Matrix or None.

    Returns the Step, for what its rule will need; or None, if no gradient can pass through it.
    """
    cdef Tape tape = recording_tape()
    if len(open_tapes) > (0 if tape is None else tape.depth):
        tell_other_tapes(tape, out, operands)
    if tape is None:
        return None
    cdef uint64_t followers = 0
    cdef Step first = input_for(tape, <Matrix>operands[0], &followers) if operands else None
    second = input_for(tape, <Matrix>operands[1], &followers) if len(operands) > 1 else None
    more = [input_for(tape, m, &followers) for m in operands[2:]] if len(operands) > 2 else None
    if not followers:
        return None
    cdef Step step = add_step(tape.graph, followers, rule, out)
    step.operands = len(operands)
    step.first_input, step.second_input, step.more_inputs = first, second, more
    return step


cdef Step record_pair(Rule rule, Matrix out, Matrix a, Matrix b):
    """`record` for the commonest operations, which cannot spare the time to make a tuple."""
    cdef Tape tape = recording_tape()
    if tape is None or len(open_tapes) > tape.depth:
        return record(rule, out, (a, b))
    cdef uint64_t followers = 0
    cdef Step first = input_for(tape, a, &followers), second = input_for(tape, b, &followers)
    if not followers:
        return None
    cdef Step step = add_step(tape.graph, followers, rule, out)
    step.operands, step.first_input, step.second_input = 2, first, second
    return step


cdef inline Step input_for(Tape tape, Matrix m, uint64_t* followers):
    """None for a constant. Otherwise it adds to the followers."""
    cdef Step step = None if m is None else step_of(tape, m)
    if step is None or not step.followers & tape.graph.recording:
        return None
    followers[0] |= step.followers & tape.graph.recording
    return part_of(step, m) if m.is_view else step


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
    step.input(0).parts[step.settings] = d
    return (scalar(0, True),)  # so that the walk runs the hub's rule
