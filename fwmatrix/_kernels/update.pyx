"""Optimiser steps, in place, on contiguous operands that do not overlap."""

from fwmatrix._kernels.grid cimport Grid, ceil_div, element_count, grid_of
from fwmatrix._runtime.core cimport fw_table, run, table_for

cdef enum:
    RUN = 2048  # elements in one item of a dense step


cdef struct Job:
    const fw_table* ops
    Rule rule
    fw_update settings
    const Py_ssize_t* rows
    Py_ssize_t width, total
    char* w
    char* dw
    char* m
    char* v


cdef int update(
    Rule rule, fw_update settings, const Py_ssize_t* rows, floating[:, :, :] w,
    floating[:, :, :] dw, floating[:, :, :] m, floating[:, :, :] v,
) except -1:
    """With `rows`, which are distinct, row i of dw is for row rows[i] of the others."""
    cdef Grid gradient = grid_of(dw)
    cdef Py_ssize_t total = element_count(&gradient)
    cdef Job job = Job(
        table_for(sizeof(floating)), rule, settings, rows, dw.shape[2] if rows != NULL else RUN,
        total, w._data, dw._data, m._data, v._data,
    )
    cdef Py_ssize_t items = ceil_div(total, job.width) if total else 0
    return run(task, &job, items, total * sizeof(floating) / 3.0)


cdef int task(const void* context, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t item, n, at, step = job.width * job.ops.itemsize
    cdef char* dw
    for item in range(first, stop):
        n = min(job.width, job.total - item * job.width)
        at = (job.rows[item] if job.rows != NULL else item) * step
        dw = job.dw + item * step
        if job.rule == ADAM:
            job.ops.adam(n, &job.settings, job.w + at, dw, job.m + at, job.v + at)
        else:
            job.ops.sgd(n, &job.settings, job.w + at, dw, job.m + at if job.rule else NULL)
    return 0
