# What a tape holds. It follows memory, not objects: a root is a Matrix that is not a view, and a
# Step is one state of a root. So a view is never recorded, and a write through one is a new Step
# of its root, which every other view then sees.


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Tag:
    """Stands for a root in a tape's tables, without keeping its memory alive."""


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Saved:
    """A value that a rule will read. It is copied only before a write, or if one would go unseen."""

    def __dealloc__(self):
        unlink(self)


@cython.final
@cython.freelist(64)
cdef class Edge:
    """The elements of an earlier Step that an operand was."""


@cython.final
@cython.freelist(64)
cdef class Step:
    """A recorded operation, and the gradient of its result so far."""

    cdef bint wants(self, int operand) noexcept:
        """Whether that operand needs a gradient."""
        return self.inputs[operand] is not None

    cdef int save(self, tuple values) except -1:
        """Keeps matrices, or None, for `value`."""
        self.saved = [None if m is None else saved(m) for m in values]
        return 0

    cdef Matrix value(self, int place):
        cdef Saved kept = self.saved[place]
        return None if kept is None else kept.value

    cdef bint can_remake(self, int operand) noexcept:
        """Whether a rule can have that operand from `remade`, and so need not save it."""
        cdef Edge edge = self.inputs[operand]
        return edge is not None and edge.is_whole and edge.step.remake != NULL

    cdef Matrix remade(self, int operand):
        cdef Step maker = (<Edge>self.inputs[operand]).step
        if maker.fault is not None:
            raise lost_gradient(maker.fault)
        return maker.remake(maker)

    cdef Step producer(self, int operand, Rule rule):
        """The Step that made all of that operand, if it has this rule, for fusing with it."""
        cdef Edge edge = self.inputs[operand]
        if edge is None or not edge.is_whole or edge.step.fault is not None:
            return None
        return edge.step if edge.step.rule == rule else None


cdef inline Matrix root_of(Matrix m):
    return <Matrix>m.owner if m.is_view else m


cdef inline Tag tag_for(Matrix root):
    if root.tag is None:
        root.tag = Tag.__new__(Tag)
    return root.tag


cdef inline object parameter_of(Matrix root):
    """The Parameter whose weights it is, or None."""
    return None if root.tag is None or root.tag.parameter is None else root.tag.parameter()


cdef Step new_step(Rule rule, Matrix root, list inputs):
    if root.owner is not None and overlaps_itself(root):
        raise ValueError("a Matrix whose elements share memory has no gradient; use a copy")
    cdef Step step = Step.__new__(Step)
    step.rule, step.grid, step.ndim, step.inputs = rule, root.grid, root.ndim, inputs
    return step


cdef Edge new_edge(Step step, Matrix m):
    cdef Edge edge = Edge.__new__(Edge)
    edge.step, edge.grid, edge.ndim, edge.is_whole = step, m.grid, m.ndim, not m.is_view
    return edge


cdef Saved saved(Matrix m):
    cdef Saved kept
    if can_change_unseen(m):
        kept = Saved.__new__(Saved)
        kept.value = snapshot(recording_tape(), m)
        return kept
    cdef Tag tag = tag_for(memory_of(m))
    if tag.readers != NULL:  # as a weight is, in a loop
        kept = <Saved>tag.readers
        if kept.value.ndim == m.ndim and memcmp(&kept.value.grid, &m.grid, sizeof(Grid)) == 0:
            return kept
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
    """A copy, which is the last one again if m is as it was, as a constant in a loop is."""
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
    while tag is not None and tag.readers != NULL:
        kept = <Saved>tag.readers
        kept.value = unrecorded_copy(kept.value)
        unlink(kept)
    return 0
