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
cdef class Tag:
    """What tapes know of a root."""


@cython.final
@cython.no_gc
cdef class Graph:
    """Which of its tapes exist, which record, and which follow Parameters unasked."""


@cython.final
@cython.no_gc
cdef class Saved:
    """A value that a rule will read. It is copied before a write, or if one would go unseen."""


@cython.final
@cython.no_gc
@cython.freelist(4096)
cdef class Step:
    """A recorded operation, and the gradient of its result so far."""

    cdef Step input(self, Py_ssize_t operand):
        if operand > 1:
            return self.more_inputs[operand - 2]
        return self.second_input if operand else self.first_input

    cdef bint wants(self, int operand) noexcept:
        """Whether that operand needs a gradient."""
        if operand > 1:
            return is_wanted(<Step>self.more_inputs[operand - 2], self)
        return is_wanted(self.second_input if operand else self.first_input, self)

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
        if place > 1:
            return value_of(<Saved>self.more_saved[place - 2])
        return value_of(self.second_saved if place else self.first_saved)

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


cdef Spares spare_tags, spare_saved
keep_spares(&spare_tags, Tag, retire_tag)
keep_spares(&spare_saved, Saved, retire_saved)


cdef inline Tag new_tag():
    return <Tag>take_spare(&spare_tags, sizeof(Tag)) if spare_tags.count else Tag.__new__(Tag)


cdef inline Saved new_saved():
    if spare_saved.count:
        return <Saved>take_spare(&spare_saved, sizeof(Saved))
    return Saved.__new__(Saved)


cdef void retire_tag(PyObject* item) noexcept:
    """It has no readers, since they would hold it."""
    revive(item)
    (<Tag>item).state = (<Tag>item).parameter = None
    put_spare(&spare_tags, item)


cdef void retire_saved(PyObject* item) noexcept:
    revive(item)
    unlink(<Saved>item)
    (<Saved>item).value = None
    (<Saved>item).previous = (<Saved>item).next = NULL
    put_spare(&spare_saved, item)


cdef inline bint is_wanted(Step operand, Step step) noexcept:
    return operand is not None and operand.followers & step.asking != 0


cdef inline Matrix value_of(Saved kept):
    return None if kept is None else kept.value


cdef inline int save_factors(Step step, Matrix a, Matrix b) except -1:
    """Of a product, each only if the other needs a gradient."""
    if is_wanted(step.second_input, step):
        step.first_saved = saved(a)
    if is_wanted(step.first_input, step):
        step.second_saved = saved(b)
    return 0


cdef inline void forget_saved(Step step) noexcept:
    if step.first_saved is not None or step.second_saved is not None or step.more_saved is not None:
        step.first_saved = step.second_saved = step.more_saved = None


cdef inline Matrix root_of(Matrix m):
    return <Matrix>m.owner if m.is_view else m


cdef inline Tag tag_for(Matrix root):
    if root.tag is None:
        root.tag = new_tag()
    return root.tag


cdef inline object parameter_of(Matrix root):
    """The Parameter whose weights it is, or None."""
    return None if root.tag is None or root.tag.parameter is None else root.tag.parameter()


cdef inline Step state_on(Graph graph, Tag tag):
    cdef Step step = None if tag is None else tag.state
    while step is not None and step.graph is not graph:
        step = step.other
    return step


cdef inline void set_state(Tag tag, Step step) noexcept:
    """In place of the root's last on that graph. Those that no tape follows any more go too."""
    if tag.state is None:
        tag.state = step
        return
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
        kept = new_saved()
        kept.value = snapshot(recording_tape(), m)
        return kept
    cdef Tag tag = tag_for(memory_of(m))
    if tag.readers != NULL and (<Saved>tag.readers).value is m:  # as a weight is, in a loop
        return <Saved>tag.readers
    kept = new_saved()
    kept.value, kept.tag, kept.next = m, tag, tag.readers
    if tag.readers != NULL:
        (<Saved>tag.readers).previous = <PyObject*>kept
    tag.readers = <PyObject*>kept
    return kept


cdef inline bint can_change_unseen(Matrix m) except -1:
    """Whether it may be written through NumPy. A Parameter's array is one that we made."""
    if m.owner is None:
        return m.exports > 0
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


cdef inline void unlink(Saved kept) noexcept:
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
