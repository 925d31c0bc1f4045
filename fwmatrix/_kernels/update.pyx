"""Optimiser steps, in place. The operands of a step are contiguous and do not overlap."""

from libc.stdlib cimport qsort

from fwmatrix._kernels.grid cimport ceil_div
from fwmatrix._runtime.core cimport allocate, release, run, table_for, threads_for

cdef enum:
    RUN = 2048  # elements in one item of a dense step


cdef struct Span:
    const char* start
    const char* stop


cdef void set_operands(
    Step* step, floating[:, :, :] w, floating[:, :, :] dw, floating[:, :, :] m, floating[:, :, :] v
) noexcept:
    """Fills in a step that has its rule, settings and rows."""
    step.ops = table_for(sizeof(floating))
    step.w, step.dw, step.m, step.v = w._data, dw._data, m._data, v._data
    step.total = dw.shape[0] * dw.shape[1] * dw.shape[2]
    step.w_total = w.shape[0] * w.shape[1] * w.shape[2]
    step.width = dw.shape[2] if step.rows != NULL else RUN


cdef int update(const Step* steps, Py_ssize_t count) except -1:
    """With the result of taking them in order. They are one job, unless some share memory."""
    cdef Py_ssize_t i, items = 0
    cdef double cycles = 0
    for i in range(count):
        items += items_of(&steps[i])
        cycles += steps[i].total * steps[i].ops.itemsize / 3.0
    if count < 2:
        return run(task, steps, items, cycles)
    if threads_for(cycles) > 1 and not share_memory(steps, count):
        return run(task, steps, items, cycles)
    for i in range(count):
        update(&steps[i], 1)
    return 0


cdef inline Py_ssize_t items_of(const Step* step) noexcept nogil:
    return ceil_div(step.total, step.width) if step.total else 0


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Step* step = <const Step*>context
    cdef Py_ssize_t item, items
    while stop > 0:
        items = items_of(step)
        for item in range(max(first, 0), min(stop, items)):
            do_item(step, item)
        first, stop, step = first - items, stop - items, step + 1
    return 0


cdef inline void do_item(const Step* s, Py_ssize_t item) noexcept nogil:
    cdef Py_ssize_t n = min(s.width, s.total - item * s.width), row = s.width * s.ops.itemsize
    cdef Py_ssize_t at = (s.rows[item] if s.rows != NULL else item) * row
    if s.rule == ADAM:
        s.ops.adam(n, &s.settings, s.w + at, s.dw + item * row, s.m + at, s.v + at)
    else:
        s.ops.sgd(n, &s.settings, s.w + at, s.dw + item * row, s.m + at if s.rule else NULL)


cdef bint share_memory(const Step* steps, Py_ssize_t count) except -1:
    cdef size_t size = 4 * count * sizeof(Span)
    cdef Span* spans = <Span*>allocate(size)
    cdef const Step* s
    cdef Py_ssize_t i, n = 0, w_bytes
    cdef bint shared = False
    if spans == NULL:
        raise MemoryError("no memory to plan the optimiser's step")
    for i in range(count):
        s = &steps[i]
        w_bytes = s.w_total * s.ops.itemsize
        spans[n] = Span(s.dw, s.dw + s.total * s.ops.itemsize)
        spans[n + 1] = Span(s.w, s.w + w_bytes)
        spans[n + 2], spans[n + 3] = Span(s.m, s.m + w_bytes), Span(s.v, s.v + w_bytes)
        n += 2 + <int>s.rule if s.total else 0
    qsort(spans, n, sizeof(Span), by_start)
    for i in range(1, n):
        shared |= <size_t>spans[i].start < <size_t>spans[i - 1].stop
    release(spans, size)
    return shared


cdef int by_start(const void* a, const void* b) noexcept nogil:
    cdef size_t first = <size_t>(<const Span*>a).start, second = <size_t>(<const Span*>b).start
    return (first > second) - (first < second)
