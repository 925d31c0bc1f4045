from cython cimport floating

from fwmatrix._runtime.core cimport fw_table, fw_update


cdef enum Rule:
    PLAIN, MOMENTUM, ADAM  # each is also how many moments it keeps


# Of one weight. With `rows`, which are distinct, row i of dw is for row rows[i] of the others.
cdef struct Step:
    const fw_table* ops
    Rule rule
    fw_update settings
    const Py_ssize_t* rows
    Py_ssize_t width, total, w_total  # elements: in a row, in dw, and in each of the others
    char* w
    char* dw
    char* m
    char* v


cdef void set_operands(
    Step* step, floating[:, :, :] w, floating[:, :, :] dw, floating[:, :, :] m, floating[:, :, :] v
) noexcept
cdef int update(const Step* steps, Py_ssize_t count) except -1
