# What happens when a value leaves a tape's sight: an error at once, or if a gradient reaches it.

# Each names the way out, and after a semicolon what to do instead.
cdef str FLOAT = "float(), int(), round() or math; use fwmatrix.exp, log, sin and the like"
cdef str NUMPY = (
    "NumPy; use the Matrix's methods or fwmatrix's functions, or give that code a rule with "
    "fwmatrix.custom_gradient"
)
cdef str UNSEEN = (
    "a rule of your own, or the walk of a tape that was not opened within this one; pass it to the "
    "rule's function as an argument, or open the outer tape first"
)
cdef str OTHER_THREAD = "another thread; compute it on the thread that opened the tape"


class LostGradientError(TypeError, RuntimeError):
    """A gradient would be wrong, since a tape cannot follow part of the computation."""


cdef object lost_gradient(str way):
    cause, _, advice = way.partition("; ")
    return LostGradientError(
        f"a recorded value would lose its gradient in {cause}. "
        + (f"To keep it, {advice}. " if advice else "")
        + "If it is meant to be a constant, use fwmatrix.detach(x)"
    )


cdef list tapes_besides(Tape current):
    """The innermost open tape of each other graph."""
    cdef Tape tape
    cdef dict tapes = {tape.graph: tape for tape in open_tapes if tape.graph is not None}
    return [tape for tape in tapes.values() if current is None or tape.graph is not current.graph]


cdef Step note_use(Tape tape, Matrix m, str way, bint leaves):
    """Raises if m is used in a way that the tape cannot follow. But another thread may compute with
    a source, and then this returns m's state. Its numbers may even leave, if they are public: from
    a Parameter, for a thread that predicts, or made by a thread that has a tape of its own."""
    if not is_followed(tape, m):
        return None
    cdef Step step = step_of(tape, m)
    if tape.thread != PyThread_get_thread_ident():
        if step.is_source or step.fault is OTHER_THREAD:
            if not leaves or step.is_public or innermost_tape() is not None:
                return step
        way = OTHER_THREAD
    raise lost_gradient(way)


cdef int tell_other_tapes(Tape current, Matrix out, tuple operands) except -1:
    """`out` would be a constant on them, though it depends on what they follow."""
    cdef Tape tape
    cdef Step step
    cdef uint64_t followers
    cdef bint is_public
    for tape in tapes_besides(current):
        followers, is_public = 0, True
        for m in operands:
            if (step := note_use(tape, m, UNSEEN, False)) is not None:
                followers, is_public = followers | step.followers, is_public and step.is_public
        if followers:
            step = add_step(tape.graph, followers & tape.graph.recording, NULL, out)
            step.fault, step.is_public = OTHER_THREAD, is_public or innermost_tape() is not None
    return 0


cdef int check_exit(Matrix m, str way) except -1:
    """Called before m's numbers leave the tapes' sight."""
    if any_tape and root_of(m).tag is not None:
        for tape in tapes_besides(None):
            note_use(tape, m, way, True)
    return 0


cdef Matrix as_constant(data, str operation):
    """`as_matrix`, for an operation that has no rule."""
    cdef Matrix m = as_matrix(data)
    if not any_tape:
        return m
    check_exit(m, f"{operation}, which has no rule; give it one with fwmatrix.custom_gradient")
    return alias(m)
