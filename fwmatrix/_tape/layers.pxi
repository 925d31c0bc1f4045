# What a library of layers needs: Parameters, calls in which a leak may be harmless, and the span
# of the tape that one call recorded.


def own(value, parameter):
    """Makes `value` the weights of `parameter`, or with None of nothing, and returns what to keep.

    While `parameter.trainable`, a Tape follows them, and adds to `parameter.grad`. The first
    gradient, while `parameter._grad` is None, is put there as it is, and may be a RowGradient.
    """
    if type(value) is not Matrix:
        return value._owned_by(parameter)  # a PackedWeight
    return owned_by(value, parameter)


cdef Matrix owned_by(Matrix m, parameter):
    if parameter is None:
        tag_for(m).parameter = None
        return m
    if m.is_view or parameter_of(m) not in (None, parameter):
        m = followed_alias(m)
    tag_for(m).parameter = weakref.ref(parameter)
    return m


cdef Matrix followed_alias(Matrix m):
    cdef Matrix twin = alias(m)
    if any_tape:
        record(copy_rule, twin, (m,))
    return twin


cdef bint is_implicit() except -1:
    """Whether the tape that is recording was opened by `Span.record`."""
    cdef Tape tape = recording_tape()
    return tape is not None and tape.is_implicit


def traced(forward, training, set tape_backwards not None, as_one_step, with_span):
    """Wraps a layer's `forward`, which is called far too often to do that in Python.

    On a tape, a layer whose `backward` is not among `tape_backwards` goes to `as_one_step`. Outside
    any Tape, while the ContextVar `training` is true, it goes to `with_span`, which keeps what it
    records in the layer's `_spans`. Each is given (a forward, the layer, args, kwargs).
    """

    @cython.binding(True)  # it is a method
    def call(*args, **kwargs):
        cdef Tape tape = recording_tape()
        if tape is None and not training.get():
            return PyObject_Call(forward, args, kwargs)
        if not args:
            raise TypeError("forward is a method, and needs its layer")
        layer = args[0]
        cdef dict state = PyObject_GenericGetDict(layer, NULL)
        if tape is not None and tape.frame.layer is not layer:
            if "backward" in state or type(layer).backward not in tape_backwards:
                return as_one_step(call, layer, args[1:], kwargs)
        if tape is None or (tape.is_implicit and training.get()):
            return with_span(forward, layer, args[1:], kwargs)
        if not tape.is_implicit and "_spans" in state:  # they are not of this call
            del state["_spans"]
        return call_layer(tape, forward, args, kwargs)

    return call


@cython.final
@cython.internal
@cython.freelist(16)
cdef class Frame:
    """One call of a layer. Outside any, `layer` is None."""

    cdef object layer
    cdef tuple args  # unless they may have been made from a leak
    cdef str leak  # the way in which a value slipped out, if one did

    cdef bint trusts(self, item) except -1:
        """Whether a constant surely owes nothing to the leak."""
        if type(item) is Matrix:
            item = root_of(item)
            if parameter_of(item) is not None:
                return True
        for arg in self.args or ():
            if item is (root_of(arg) if type(arg) is Matrix else arg):
                return True
        return item is None


cdef bint may_hold_leak(Tape tape, item) except -1:
    """Whether it holds floats that the tape neither follows nor trusts."""
    if tape.frame.trusts(item):
        return False
    for _, leaf in leaves_of(item):
        if type(leaf) is Matrix:
            if step_of(tape, leaf) is None and not tape.frame.trusts(leaf):
                return True
        elif isinstance(leaf, (float, np.floating)) or is_float_array(leaf):
            return True
    return False


cdef object call_layer(Tape tape, forward, tuple args, dict kwargs):
    """forward(*args, **kwargs) of the layer args[0], in which a leak is noted rather than raised.

    It becomes an error if a gradient reaches anything that the layer then computed with a constant,
    or returned without its being recorded.
    """
    cdef Frame outer = tape.frame, frame = Frame.__new__(Frame)
    frame.layer, frame.args = args[0], args
    if outer.leak is not None and any([may_hold_leak(tape, a) for a in (*args, *kwargs.values())]):
        frame.leak, frame.args = outer.leak, None
    tape.frame = frame
    try:
        output = PyObject_Call(forward, args, kwargs)
        if frame.leak is not None:
            output = without_leak(tape, output, outer)
    finally:
        tape.frame = outer
    return output


cdef object without_leak(Tape tape, output, Frame outer):
    """Marks the matrices that may be made from the leak. Anything else passes the doubt on."""
    for _, leaf in leaves_of(output):
        if type(leaf) is not Matrix:
            if leaf is not None and not isinstance(leaf, (Number, int, str)):
                outer.leak = tape.frame.leak
        elif step_of(tape, leaf) is None and not tape.frame.trusts(leaf):
            if overlaps_itself(root_of(leaf)):
                outer.leak = tape.frame.leak
            else:
                add_step(tape, NULL, root_of(leaf), None).fault = tape.frame.leak
    return output


@cython.final
cdef class Span:
    """What one call of a layer recorded, from its inputs to its outputs."""

    cdef Tape tape
    cdef Py_ssize_t start, stop
    cdef list entries  # the Step at which each input comes in
    cdef list inputs  # the arguments that hold matrices, with their entries in their places
    cdef object outputs  # the result's nests, with an Edge for each value that is recorded
    cdef str leak

    def __cinit__(self):
        self.entries, self.inputs = [], []

    def record(self, layer, forward, tuple args not None, dict kwargs not None):
        """forward(layer, *args, **kwargs), on an implicit tape, which it opens if need be.

        Its inputs are the matrices among `args`, and in tuples there.
        """
        cdef Tape tape = recording_tape()
        if self.tape is not None or (tape is not None and not tape.is_implicit):
            raise RuntimeError("a Span records once, and not within a Tape")
        if tape is not None:
            return self.record_on(tape, layer, forward, args, kwargs)
        tape = Tape()
        tape.is_implicit = True
        with tape:
            return self.record_on(tape, layer, forward, args, kwargs)

    cdef object record_on(self, Tape tape, layer, forward, tuple args, dict kwargs):
        cdef list entered = []
        cdef Matrix given, twin
        twins = tuple([self.enter(tape, arg, entered) for arg in args])
        self.inputs = [self.entries_in(tape, arg) for arg in twins if has_matrices(arg)]
        self.start = len(tape.steps)
        output = call_layer(tape, forward, (layer, *twins), kwargs)
        self.leak = tape.frame.leak
        self.outputs = map_leaves(lambda leaf: edge_to(tape, tape.matrix_for(leaf)), output)
        self.stop, self.tape = len(tape.steps), tape
        for (given, twin), entry in zip(entered, self.entries):
            if step_of(tape, twin) is not entry:  # the layer wrote to it
                record_write(given, twin)
            if output is twin:
                output = given
        return output

    cdef object enter(self, Tape tape, arg, list entered):
        """Each input becomes a root of its own, so that its gradient is told from any other's."""
        if type(arg) is tuple and has_matrices(arg):
            return tuple([self.enter(tape, part, entered) for part in arg])
        if type(arg) is not Matrix:
            return arg
        cdef Matrix twin = unrecorded_copy(arg) if overlaps_itself(arg) else alias(arg)
        if len(open_tapes) > 1:
            tell_other_tapes(tape, twin, (arg,))
        cdef Step entry = add_checked_step(tape, copy_rule, twin, (arg,), [edge_to(tape, arg)])
        entry.save((twin,))
        self.entries.append(entry)
        entered.append((arg, twin))
        return twin

    cdef object entries_in(self, Tape tape, arg):
        if type(arg) is tuple:
            return tuple([self.entries_in(tape, part) for part in arg])
        return edge_to(tape, arg) if type(arg) is Matrix else None

    @property
    def is_spent(self):
        """Whether it has not been recorded, or any of it has been walked back."""
        cdef Step step
        if self.tape is None or self.tape.is_busy:
            return True
        for step in (*self.entries, *self.tape.steps[self.start:self.stop]):
            if step.fault is WALKED:
                return True
        return False

    def input(self, Py_ssize_t place):
        """A copy of an input, as it was when it came in."""
        if self.is_spent or not 0 <= place < len(self.entries):
            raise IndexError(f"the span holds no input {place}")
        return unrecorded_copy((<Step>self.entries[place]).value(0))

    def take_inputs(self, Span inner not None):
        """If it has no inputs, those of a span within it become its own."""
        if not self.entries and inner.tape is self.tape:
            self.entries, self.inputs = inner.entries, inner.inputs

    def backward(self, *d_outputs):
        """Adds to the Parameters' gradients, and returns a list of the inputs'.

        It takes the gradient of the result, or of each item of a tuple. None stands for zeros.
        """
        if self.is_spent:
            raise RuntimeError("a Span is walked back once, after it is recorded")
        cdef Tape tape = self.tape, outer = recording_tape()
        cdef Step step
        seeds = self.seeds(d_outputs)
        if outer is not None:
            leak(outer, NESTED)
        tape.is_busy = True
        try:
            for edge, d in seeds:
                send(edge, d)
            walk([step for step in tape.steps[self.start:self.stop] if step not in self.entries])
            tape.add_to_parameters()
            return gradients_of_inputs(self.inputs)
        finally:
            for step in self.entries:
                retire(step)
            for step in tape.sources.values():
                step.gradient = None
            tape.is_busy, self.tape = False, None

    cdef list seeds(self, tuple d_outputs):
        cdef Edge edge
        outputs = self.outputs if isinstance(self.outputs, tuple) else (self.outputs,)
        if not 1 <= len(d_outputs) <= len(outputs) or all([d is None for d in d_outputs]):
            raise TypeError(f"backward takes the gradient of each of {len(outputs)} outputs")
        seeds = []
        for path, edge in leaves_of(outputs):
            d = leaf_at(d_outputs, path)
            if d is not None and edge is not None:
                seeds.append((edge, checked_gradient(d, &edge.grid, edge.ndim, "d_output")))
            elif d is not None and self.leak is not None:
                raise lost_gradient(self.leak)
        return seeds


cdef bint has_matrices(arg, int depth=0) except -1:
    if type(arg) is not tuple:
        return type(arg) is Matrix
    check_depth(depth)
    return any([has_matrices(part, depth + 1) for part in arg])


cdef list gradients_of_inputs(list inputs):
    def gradient_of(Edge edge):
        if edge is None:
            return None
        if edge.step.gradient is None:
            make_mirror(edge.step)
        return taken_gradient(edge.step)

    return map_leaves(gradient_of, inputs)
