"""Filling the pages of a decoding cache. Their layout is the same at every instruction set."""

from cython cimport floating
from libc.string cimport memcpy, memset

from fwmatrix._kernels.blocking cimport moved
from fwmatrix._runtime.core cimport fw_table, table_for


cdef void write_tokens(
    const Page* page, Py_ssize_t at, Py_ssize_t count, Plane rows
) noexcept nogil:
    """From rows of keys and values side by side. The tokens before `at` are not written to."""
    cdef const fw_table* ops = table_for(page.itemsize)
    cdef Py_ssize_t head, token, size = page.itemsize, d = page.head_size
    cdef Py_ssize_t width = FW_PANEL_BYTES // size, panel = d * FW_PANEL_BYTES
    cdef Py_ssize_t early = min(count, round_up(at, width) - at)  # these join a panel
    cdef char* keys
    cdef char* source
    for head in range(page.heads):
        keys = keys_in(page, head)
        for token in range(early):
            source = moved(rows, token, head * d).data
            if size == 4:
                write_column(<float*>(keys + at // width * panel) + at % width + token, source, d)
            else:
                write_column(<double*>(keys + at // width * panel) + at % width + token, source, d)
        if early < count:
            if (at + count) % width:  # spare lanes are multiplied too, and subnormal ones are slow
                memset(keys + (at + count) // width * panel, 0, panel)
            ops.pack(
                d, count - early, width, moved(rows, early, head * d).data, size, rows.row,
                keys + (at + early) * d * size,
            )
        ops.pack(
            count, d, value_row(page) // size, moved(rows, 0, (page.heads + head) * d).data,
            rows.row, size, values_in(page, head) + at * value_row(page),
        )


cdef inline void write_column(floating* column, const char* key, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(d):
        column[i * (FW_PANEL_BYTES // sizeof(floating))] = (<const floating*>key)[i]


cdef void copy_tokens(const Page* page, const Page* source, Py_ssize_t count) noexcept nogil:
    """The first so many."""
    cdef Py_ssize_t head, keys = round_up(count * page.itemsize, FW_PANEL_BYTES) * page.head_size
    for head in range(page.heads):
        memcpy(keys_in(page, head), keys_in(source, head), keys)
        memcpy(values_in(page, head), values_in(source, head), count * value_row(page))
