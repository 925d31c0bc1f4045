# The Tape.

cdef enum:
    MOST_TAPES = 64  # on one graph, each with a bit


@cython.final
cdef class Tape:
    """Tape()\n--\n
    Records what this thread computes within `with`, to walk it back once for the gradients.

    It follows every trainable Parameter, and whatever it is told to `watch`. A tape that was open
    around it, and still is, records that walk, and so gives second derivatives.

    >>> with Tape() as tape:
    ...     A = tape.watch(Matrix([1, 2]))
    ...     loss = A.power(2).sum()
    >>> tape.gradient(loss, A).tolist()
    [2.0, 4.0]
    """

    cdef Graph graph  # None until it is opened, and for the marker of a Pause
    cdef uint64_t bit  # 0 once it is walked
    cdef Tape outer
    cdef Py_ssize_t depth  # from 1
    cdef list steps
    cdef dict sources  # each watched root's tag, to its first Step
    cdef Number ring  # the head of its living numbers, while it is open
    cdef dict numbers  # for those that outlive that, as floats: each one's id, to it and its Matrix
    cdef dict snapshots  # see `snapshot`
    cdef list rules  # those written in Python, where the garbage collector can see them
    cdef unsigned long thread
    cdef bint is_open, is_walking, ignores_parameters

    def __cinit__(self):
        self.steps, self.sources, self.numbers, self.snapshots, self.rules = [], {}, {}, {}, []

    def __init__(self):
        pass  # which refuses arguments

    def __del__(self):
        self.release()

    def __enter__(self):
        if self.graph is not None:
            raise RuntimeError("a Tape records once; make a new one")
        cdef Tape outer = recording_tape()
        cdef Graph graph = Graph.__new__(Graph) if outer is None else outer.graph
        self.bit = ~graph.taken & (graph.taken + 1)  # the lowest that is free
        if not self.bit:
            raise RuntimeError(f"within one tape, at most {MOST_TAPES} can wait to be walked back")
        self.graph, self.outer, self.ring, self.is_open = graph, outer, new_ring(), True
        self.depth = 1 if outer is None else outer.depth + 1
        graph.taken |= self.bit
        graph.recording |= self.bit
        graph.watching_parameters |= 0 if self.ignores_parameters else self.bit
        push(self)
        return self

    def __exit__(self, *error):
        self.close()

    @staticmethod
    def current():
        """The Tape that is recording on this thread, or None."""
        return recording_tape()

    def watch(self, value):
        """Follow a Matrix from now on, and return it; for a float, the recorded number to use."""
        cdef Tape current = recording_tape()
        if not self.is_open or current is None or current.graph is not self.graph:
            raise RuntimeError("watch belongs within the tape's own `with` block, on its thread")
        if type(value) is not Matrix and not is_real(value):
            raise TypeError(f"a tape watches a Matrix or a float, not {type(value).__name__}")
        cdef Matrix m = value if type(value) is Matrix else copied(matrix_of(value), True)
        if self.operand_for(m) is None:
            add_source(self, root_of(m))
        elif step_of(self, m) is not self.sources.get(root_of(m).tag):
            raise ValueError(
                "this Matrix is computed from what the tape watches; fwmatrix.detach(x) gives a "
                "plain copy"
            )
        value = result(m)
        if type(value) is Number:
            self.numbers[key_of(value)] = value, matrix_of(value)
        return value

    def follows(self, value):
        """Whether a Matrix or a number was computed from what it watches, and so has a gradient."""
        return self.operand_for(self.matrix_for(value)) is not None

    def backward(self, target, d_target=None):
        """Add the target's gradient to the `.grad` of each trainable Parameter.

        The target is a number, or a Matrix whose own gradient is `d_target`.
        """
        self.walk_once(target, d_target, None)

    def gradient(self, target, sources, d_target=None):
        """The target's gradient for each source, in the same form. No `.grad` is changed.

        A source is something watched or a trainable Parameter, or a tuple, list or dict of them.
        """
        operands = map_leaves(lambda source: self.source_for(source), sources)
        return self.walk_once(target, d_target, operands)

    cdef int close(self) except -1:
        """Its numbers become floats, but for those that a tape around it follows."""
        if not self.is_open:
            return 0
        self.is_open = False
        self.graph.recording &= ~self.bit
        self.graph.watching_parameters &= ~self.bit
        self.snapshots.clear()
        pop(self)
        cdef Tape heir = self.outer
        while heir is not None and not heir.is_open:
            heir = heir.outer
        cdef Number number
        while self.ring.next != <PyObject*>self.ring:
            number = <Number>self.ring.next
            self.numbers[key_of(number)] = number, number.matrix
            leave_ring(number)
            if heir is not None and is_followed(heir, number.matrix):
                join_ring(number, heir.ring)
            else:
                settle(number)
        return 0

    cdef int release(self) except -1:
        """Lets go of its steps, the last first, so that freeing them does not recurse."""
        cdef Step step
        if not self.bit:
            return 0
        while self.steps:
            fetch_step(self.steps, len(self.steps) - STEPS_AHEAD)
            step = <Step>self.steps.pop()
            if Py_REFCNT(<PyObject*>step) > 1:  # or it is about to go
                leave(step, self)
        for step in self.sources.values():
            leave(step, self)
        self.graph.taken &= ~self.bit
        self.bit, self.rules = 0, []
        return 0

    cdef Matrix matrix_for(self, value):
        """None for a float that this tape did not record."""
        if type(value) is Matrix:
            return value
        if type(value) is Number:
            return (<Number>value).matrix
        entry = self.numbers.get(key_of(value))
        return None if entry is None else entry[1]

    cdef Step operand_for(self, Matrix m):
        """None unless this tape follows it."""
        cdef Step step = None if m is None or not self.bit else step_of(self, m)
        return part_of(step, m) if step is not None and step.followers & self.bit else None

    cdef Step source_for(self, source):
        self.check_unwalked()
        cdef Matrix m = self.matrix_for(getattr(source, "value", source))  # a Parameter's
        self.operand_for(m)
        step = None if m is None else self.sources.get(root_of(m).tag)
        if step is None and m is not None and self.bit:  # a Parameter that was not used
            if getattr(parameter_of(root_of(m)), "trainable", False):
                step = Step.__new__(Step)  # which no gradient reaches
                (<Step>step).layout = root_of(m).layout
        if step is None:
            raise ValueError(
                f"the tape did not watch this {type(source).__name__}; call tape.watch before it "
                "is used"
            )
        return part_of(step, m)

    cdef int check_unwalked(self) except -1:
        if self.is_walking or (self.graph is not None and not self.bit):
            raise RuntimeError("a Tape is walked back once, which frees it; record a new one")
        return 0

    cdef object walk_once(self, target, d_target, operands):
        """Returns the gradients of a nest of operands; without any, it adds to the Parameters'."""
        self.check_unwalked()
        if self.is_open and recording_tape() is not self:
            raise RuntimeError("the tape is still recording, on another thread or further out")
        if type(target) is not Matrix and not is_real(target):
            raise TypeError(f"the target must be a number or a Matrix, not {type(target).__name__}")
        cdef Step start = self.operand_for(self.matrix_for(target))
        if start is None:
            raise RuntimeError(
                "the target was not computed, within this tape's `with` block, from a trainable "
                "Parameter or from anything that it watches"
            )
        if d_target is None and elements_in(&start.layout) != 1:
            raise ValueError(
                f"a target of shape {target.shape} is not one number; sum it, or give d_target"
            )
        self.close()
        cdef Matrix d = scalar(1, True)
        if d_target is not None:
            d = checked_gradient(d_target, &start.layout, "d_target")
        try:
            return self.gradients(start, d, operands, True)
        finally:
            self.release()

    cdef object gradients(self, Step start, Matrix d, operands, bint is_last):
        """One walk of a closed tape. Only a tape that saw all that it recorded may record it."""
        cdef Tape around = self.outer, current = recording_tape()
        cdef Step source
        while around is not None and around is not current:
            around = around.outer
        self.is_walking = True
        with Pause() if around is None else UNPAUSED:
            if start is not None:
                walk(self, start, d, is_last)
            if operands is None:
                found = self.add_to_parameters()
            else:
                found = map_leaves(gradient_of, operands)
        for source in self.sources.values():
            source.gradient = None
        self.is_walking = False
        return found

    cdef object add_to_parameters(self):
        cdef Step source
        for source in list(self.sources.values()):
            parameter = None if source.settings is None else source.settings()
            if source.gradient is None or parameter is None:
                continue
            if parameter._grad is None:
                parameter._grad = taken_gradient(source)
            else:
                parameter.grad += dense(taken_gradient(source))


cdef object UNPAUSED = contextlib.nullcontext()


cdef inline void leave(Step step, Tape tape) noexcept:
    step.followers &= ~tape.bit
    if tape.is_walking:  # and failed
        step.gradient = None
    if not step.followers:
        step.settings = step.parts = step.first_input = step.second_input = step.more_inputs = None
        forget_saved(step)


def gradient_of(Step source):
    return result(gradient_at(source).copy())
