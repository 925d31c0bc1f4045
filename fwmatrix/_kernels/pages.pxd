from fwmatrix._kernels.blocking cimport Plane
from fwmatrix._kernels.grid cimport round_up
from fwmatrix._runtime.core cimport FW_PANEL_BYTES

cdef enum:
    ROOM_UNIT = 16  # tokens, which are whole panels of keys in either dtype


# One span of a sequence's keys and values, head after head. A head has its keys in panels, as
# fw_span wants them, and then a row of whole cache lines for each token's values.
cdef struct Page:
    char* data
    Py_ssize_t room  # in tokens
    Py_ssize_t heads, head_size, itemsize


cdef inline Py_ssize_t value_row(const Page* page) noexcept nogil:
    return round_up(page.head_size * page.itemsize, FW_PANEL_BYTES)


cdef inline Py_ssize_t head_bytes(const Page* page) noexcept nogil:
    return page.room * (page.head_size * page.itemsize + value_row(page))


cdef inline char* keys_in(const Page* page, Py_ssize_t head) noexcept nogil:
    return page.data + head * head_bytes(page)


cdef inline char* values_in(const Page* page, Py_ssize_t head) noexcept nogil:
    return keys_in(page, head) + page.room * page.head_size * page.itemsize


cdef void write_tokens(const Page* page, Py_ssize_t at, Py_ssize_t count, Plane rows) noexcept nogil
cdef void copy_tokens(const Page* page, const Page* source, Py_ssize_t count) noexcept nogil
