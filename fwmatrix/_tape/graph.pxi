# What tapes hold. They follow memory, not objects: a root is a Matrix that is not a view, and a
# Step is one state of a root. So a view is never recorded, and a write through one is a new Step
# of its root, which every other view then sees.
#
# Tapes that are opened within one another share a Graph, in which an operation is recorded once.
# When an inner one is walked back, its rules are operations like any other to those still open:
# that is all there is to a second derivative.
#
# The garbage collector knows none of these classes, or it would walk a long tape again and again.
# They form circles, which a Tape breaks when it is walked back or dropped.


@cython.final
@cython.no_gc
@cython.freelist(2048)
cdef class Tag:
    """What tapes know of a root."""


@cython.final
@cython.no_gc
cdef class Graph:
    """Which of its tapes exist, which record, and which follow Parameters unasked."""


@cython.final
@cython.no_gc
@cython.freelist(2048)
cdef class Saved:
    """A value that a rule will read. It is copied before a write, or if one would go unseen."""

    def __dealloc__(self):
        unlink(self)


@cython.final
@cython.no_gc
@cython.freelist(2048)
cdef class Step:
    """A recorded operation, and the gradient of its result so far."""

    cdef Step input(self, Py_ssize_t operand):
        if operand > 1:
            return self.more_inputs[operand - 2]
        return self.second_input if operand else self.first_input

    cdef bint wants(self, int operand) noexcept:
        """Whether that operand needs a gradient."""
        cdef Step source = self.input(operand)
        return source is not None and source.followers & self.asking != 0

    cdef bint is_shared(self) noexcept:
        """Whether several tapes follow it."""
        return self.followers & (self.followers - 1) != 0

    cdef bint is_nested(self, Matrix d) except -1:
        """Whether a tape is recording what its rule makes of d, which no fused kernel can do."""
        cdef Tape tape = recording_tape()
        if tape is None or self.followers & tape.graph.recording:
            return tape is not None
        return any([is_followed(tape, m) for m in self.parts or (d,)])

    cdef int save(self, tuple values) except -1:
        """Keeps matrices, or None, for `value`."""
        self.first_saved = saved(<Matrix>values[0]) if values else None
        self.second_saved = saved(<Matrix>values[1]) if len(values) > 1 else None
        self.more_saved = [saved(m) for m in values[2:]] if len(values) > 2 else None
        return 0

    cdef Matrix value(self, int place):
        cdef Saved kept = self.second_saved if place else self.first_saved
        if place > 1:
            kept = self.more_saved[place - 2]
        return None if kept is None else kept.value

    cdef bint can_remake(self, int operand) noexcept:
        """Whether a rule can have that operand from `remade`, and so need not save it."""
        cdef Step maker = self.input(operand)
        return self.wants(operand) and maker.remake != NULL and not self.is_shared()

    cdef Matrix remade(self, int operand):
        cdef Step maker = self.input(operand)
        return maker.remake(maker)

    cdef Step producer(self, int operand, Rule rule):
        """The Step that made all of that operand, if it has this rule, for fusing with it."""
        cdef Step maker = self.input(operand)
        return maker if self.wants(operand) and maker.rule == rule else None


cdef inline void forget_saved(Step step) noexcept:
    step.first_saved = step.second_saved = step.more_saved = None


cdef inline Matrix root_of(Matrix m):
    return <Matrix>m.owner if m.is_view else m


cdef inline Tag tag_for(Matrix root):
    if root.tag is None:
        root.tag = Tag.__new__(Tag)
    return root.tag


cdef inline object parameter_of(Matrix root):
    """The Parameter whose weights it is, or None."""
    return None if root.tag is None or root.tag.parameter is None else root.tag.parameter()


cdef inline Step state_on(Graph graph, Tag tag):
    cdef Step step = None if tag is None else tag.state
    while step is not None and step.graph is not graph:
        step = step.other
    return step


cdef void set_state(Tag tag, Step step) noexcept:
    """In place of the root's last on that graph. Those that no tape follows any more go too."""
    cdef Step last = step, each = tag.state
    tag.state = step
    while each is not None:
        if each.followers and each.graph is not step.graph:
            last.other, last = each, each
        each.other, each = None, each.other


cdef Step part_of(Step root, Matrix m):
    """Stands for m as an operand, where `root` is the state of its root."""
    if not m.is_view:
        return root
    cdef Step part = Step.__new__(Step)
    part.root, part.layout, part.followers = root, m.layout, root.followers
    return part


cdef Saved saved(Matrix m):
    cdef Saved kept
    if m is None:
        return None
    if can_change_unseen(m):
        kept = Saved.__new__(Saved)
        kept.value = snapshot(recording_tape(), m)
        return kept
    cdef Tag tag = tag_for(memory_of(m))
    if tag.readers != NULL and (<Saved>tag.readers).value is m:  # as a weight is, in a loop
        return <Saved>tag.readers
    kept = Saved.__new__(Saved)
    kept.value, kept.tag, kept.next = m, tag, tag.readers
    if tag.readers != NULL:
        (<Saved>tag.readers).previous = <PyObject*>kept
    tag.readers = <PyObject*>kept
    return kept


cdef bint can_change_unseen(Matrix m) except -1:
    """Whether it may be written through NumPy. A Parameter's array is one that we made."""
    cdef Matrix memory = memory_of(m)
    return memory.exports > 0 or (memory.owner is not None and parameter_of(root_of(m)) is None)


cdef Matrix snapshot(Tape tape, Matrix m):
    """A copy, which is the last one again if m is a constant that is as it was."""
    if is_followed(tape, m):
        return copied(m, m.is_f64)
    key = <size_t>m.grid.data, m.is_f64, m.shape
    cdef Matrix copy = tape.snapshots.get(key)
    if copy is None or not are_close(copy, m, 0, 0, True):
        copy = tape.snapshots[key] = unrecorded_copy(m)
    return copy


cdef void unlink(Saved kept) noexcept:
    if kept.tag is None:
        return
    if kept.previous == NULL:
        kept.tag.readers = kept.next
    else:
        (<Saved>kept.previous).next = kept.next
    if kept.next != NULL:
        (<Saved>kept.next).previous = kept.previous
    kept.tag = None


cdef int preserve_saved(Matrix m) except -1:
    """Before m is written, gives a copy to each rule that would read its memory."""
    cdef Tag tag = memory_of(m).tag
    cdef Saved kept
    cdef Matrix old = None, copy = None
    while tag is not None and tag.readers != NULL:
        kept = <Saved>tag.readers
        if old is None or not are_same_elements(kept.value, old):
            old = kept.value
            # For a second derivative, the copy must follow from what the value did.
            copy = copied(old, old.is_f64) if recording_tape() else unrecorded_copy(old)
        kept.value = copy
        unlink(kept)
    return 0


cdef inline bint are_same_elements(Matrix a, Matrix b) noexcept:
    return root_of(a) is root_of(b) and memcmp(&a.layout, &b.layout, sizeof(Layout)) == 0
