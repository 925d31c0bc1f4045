# The Tape, and the functions that make a gradient of a function.


@cython.final
cdef class Tape:
    """Tape()\n--\n
    Records what this thread computes within `with`, to walk it back once for the gradients.

    It follows every trainable Parameter, and whatever it is told to `watch`.

    >>> with Tape() as tape:
    ...     A = tape.watch(Matrix([1, 2]))
    ...     loss = A.power(2).sum()
    >>> tape.gradient(loss, A).tolist()
    [2.0, 4.0]
    """

    cdef list steps
    cdef dict states  # each root's tag, to its latest Step
    cdef dict sources  # the same, to its first, for the roots that are watched
    cdef dict numbers  # the id of each recorded number, to it and its Matrix
    cdef dict snapshots  # see `snapshot`
    cdef unsigned long thread
    cdef bint was_opened, is_open, is_busy
    cdef bint watches_parameters
    cdef bint is_pause  # it only marks a Pause

    def __cinit__(self):
        self.steps, self.states, self.sources, self.numbers, self.snapshots = [], {}, {}, {}, {}
        self.watches_parameters = True

    def __init__(self):
        pass  # which refuses arguments

    def __enter__(self):
        if self.was_opened:
            raise RuntimeError("a Tape records once; make a new one")
        self.was_opened = self.is_open = True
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
        if recording_tape() is not self:
            raise RuntimeError("watch belongs within the tape's own `with` block, on its thread")
        if type(value) is not Matrix and not is_real(value):
            raise TypeError(f"a tape watches a Matrix or a float, not {type(value).__name__}")
        cdef Matrix m = value if type(value) is Matrix else scalar(float(value), True)
        cdef Step step = step_of(self, m)
        if step is None:
            add_source(self, root_of(m), None)
        elif step is not self.sources.get(root_of(m).tag):
            raise ValueError(f"this Matrix is computed from what the tape watches; {DETACH}")
        return result(m)

    def follows(self, value):
        """Whether a Matrix or a number was computed from what it watches, and so has a gradient."""
        return edge_to(self, self.matrix_for(value)) is not None

    def backward(self, target, d_target=None):
        """Add the target's gradient to the `.grad` of each trainable Parameter.

        The target is a number, or a Matrix whose own gradient is `d_target`.
        """
        self.walk_from(target, d_target)
        self.add_to_parameters()

    def gradient(self, target, sources, d_target=None):
        """The target's gradient for each source, in the same form. No `.grad` is changed.

        A source is something watched or a trainable Parameter, or a tuple, list or dict of them.
        """
        edges = map_leaves(lambda source: self.source_edge(source), sources)
        self.walk_from(target, d_target)
        return gradients_at(edges)

    cdef int close(self) except -1:
        if self.is_open:
            self.is_open = False
            pop(self)
            self.snapshots.clear()
            for number, _ in self.numbers.values():
                settle(number)
        return 0

    cdef Matrix matrix_for(self, value):
        """None for a number that this tape did not record."""
        if type(value) is Matrix:
            return value
        entry = self.numbers.get(id(value))
        return None if entry is None else entry[1]

    cdef Edge source_edge(self, source):
        cdef Matrix m = self.matrix_for(getattr(source, "value", source))  # a Parameter's
        if m is not None:
            step_of(self, m)  # a Parameter that was not used is a source too
        step = None if m is None else self.sources.get(root_of(m).tag)
        if step is None:
            raise ValueError(
                f"the tape did not watch this {type(source).__name__}; call tape.watch before it "
                "is used"
            )
        return new_edge(step, m)

    cdef int walk_from(self, target, d_target) except -1:
        if self.is_busy:
            raise RuntimeError("a Tape is walked back once, which frees it; record a new one")
        if self.is_open and recording_tape() is not self:
            raise RuntimeError("the tape is still recording, on another thread or further out")
        if type(target) is not Matrix and not is_real(target):
            raise TypeError(f"the target must be a number or a Matrix, not {type(target).__name__}")
        cdef Edge edge = edge_to(self, self.matrix_for(target))
        if edge is None:
            raise RuntimeError(
                "the target was not computed, within this tape's `with` block, from a trainable "
                "Parameter or from anything that it watches"
            )
        if d_target is None and element_count(&edge.grid) != 1:
            raise ValueError(
                f"a target of shape {target.shape} is not one number; sum it, or give d_target"
            )
        self.close()
        cdef Matrix d = scalar(1, True)
        if d_target is not None:
            d = checked_gradient(d_target, &edge.grid, edge.ndim, "d_target")
        self.is_busy = True
        send(edge, d)
        walk(self.steps)
        self.steps, self.states = [], {}
        return 0

    cdef int add_to_parameters(self) except -1:
        cdef Step source
        for source in list(self.sources.values()):
            parameter = source.settings
            if source.gradient is None or parameter is None:
                continue
            if parameter._grad is None:
                parameter._grad = taken_gradient(source)
            else:
                parameter.grad += dense(taken_gradient(source))
        return 0


cdef object gradients_at(edges):
    def gradient_of(Edge edge):
        return result(unrecorded_copy(gradient_at(edge)))

    return map_leaves(gradient_of, edges)


def value_and_grad(function, argnums=0):
    """A function that returns `function`'s value, one number, and its gradient as `grad` does."""
    several = isinstance(argnums, (tuple, list))
    places = [operator.index(place) for place in (argnums if several else [argnums])]

    def evaluate(*args, **kwargs):
        cdef Tape tape = Tape()
        if not all([-len(args) <= place < len(args) for place in places]):
            raise TypeError(f"argnums is {argnums}, but {len(args)} arguments were given by place")
        chosen, given, edges = [place % len(args) for place in places], list(args), {}
        tape.watches_parameters = False
        with tape:
            for place in set(chosen):
                given[place] = map_leaves(lambda leaf: watched_copy(tape, leaf), args[place])
                edges[place] = map_leaves(lambda leaf: tape.source_edge(leaf), given[place])
            value = function(*given, **kwargs)
        if not is_real(value) and (type(value) is not Matrix or count(value) != 1):
            kind = f"shape {value.shape}" if type(value) is Matrix else type(value).__name__
            raise TypeError(f"a gradient is that of one number, but the function returned {kind}")
        if tape.follows(value):
            tape.walk_from(value, None)
        gradients = tuple([gradients_at(edges[place]) for place in chosen])
        return value, gradients if several else gradients[0]

    return evaluate


def grad(function, argnums=0):
    """A function that returns the gradient of `function` for its argument number `argnums`.

    That argument is a Matrix, a float, or a tuple, list or dict of them, and the gradient has the
    same form. With a tuple of `argnums`, it returns a tuple.

    >>> grad(lambda A: A.power(3).sum())(Matrix([1, 2])).tolist()
    [3.0, 12.0]
    """
    evaluate = value_and_grad(function, argnums)
    return lambda *args, **kwargs: evaluate(*args, **kwargs)[1]


cdef object watched_copy(Tape tape, leaf):
    """A copy, so that the same Matrix is a constant where the function gets it in another way."""
    cdef Matrix m = copied(matrix_of(leaf), True) if is_real(leaf) else Matrix(leaf)
    add_source(tape, m, None)
    return result(m)
