"""What attention keeps of a sequence from one step of decoding to the next.

A History never changes, and neither does a token that has been written to a page. So copies share
their pages, and a kernel that holds a History is safe from whatever other threads do to its cache.
Of those that share a last page, the first to go on writes into it, and the others copy it.
"""

cimport cython

from fwmatrix._kernels.blocking cimport Plane, corner, moved
from fwmatrix._kernels.grid cimport ceil_div, round_up
from fwmatrix._kernels.pages cimport ROOM_UNIT, copy_tokens, head_bytes, write_tokens
from fwmatrix._kernels.scores cimport widest_window
from fwmatrix._matrix.indices cimport Indices, read_starts
from fwmatrix._matrix.matrix cimport (
    any_tape, as_matrix, cols, new_matrix, record_fault, rows, with_rows
)
from fwmatrix._runtime.core cimport FW_SPAN, allocate, release

import operator

cdef enum:
    WAY_BACK = 64  # tokens that can be taken back, in spite of a window

cdef str NO_GRADIENT = "attention over a decoding cache, which has no gradient rule"


@cython.final
cdef class SharedPage:
    def __dealloc__(self):
        if self.page.data != NULL:
            release(self.page.data, self.page.heads * head_bytes(&self.page))


cdef SharedPage new_page(Page form, Py_ssize_t room):
    cdef SharedPage shared = SharedPage.__new__(SharedPage)
    form.room = min(round_up(room, ROOM_UNIT), FW_SPAN)
    form.data = allocate(form.heads * head_bytes(&form))
    if form.data == NULL:
        raise MemoryError(f"no memory for the keys and values of {form.room} tokens")
    shared.page = form
    return shared


@cython.final
@cython.no_gc
cdef class History:
    def __cinit__(self):
        self.pages = ()


cdef History changed(History old, tuple pages, Py_ssize_t length):
    cdef History new = History.__new__(History)
    new.pages, new.length = pages, length
    new.dropped, new.earliest, new.trace = old.dropped, old.earliest, old.trace
    return new


cdef History shortened(History old, length):
    length = operator.index(length)
    if not 0 <= length <= old.length:
        raise ValueError(f"a cache of {old.length} tokens cannot go back to {length}")
    cdef Py_ssize_t kept = length
    if kept == 0:
        return History.__new__(History)
    if kept < old.earliest:
        raise ValueError(
            f"a window has dropped keys, so the cache can go back to {old.earliest} tokens, but "
            f"not to {kept}"
        )
    return changed(old, old.pages[:ceil_div(kept, FW_SPAN) - old.dropped], kept)


cdef History extended(History old, Page form, Plane tokens, Py_ssize_t count, Py_ssize_t room):
    cdef tuple pages = old.pages
    cdef list added = []
    cdef SharedPage page, last
    cdef Py_ssize_t at, part, length = old.length, stop = length + count
    room = room if room >= stop else stop + stop // 4
    while length < stop:
        at = length % FW_SPAN
        part = min(FW_SPAN - at, stop - length)
        page = last = pages[len(pages) - 1] if at else None
        if last is None or last.filled > at or last.page.room < at + part:
            page = new_page(form, room - (length - at))
        page.filled = at + part
        if page is not last:
            added.append(page)
            if at:
                copy_tokens(&page.page, &last.page, at)
                pages = pages[:len(pages) - 1]
        write_tokens(&page.page, at, part, moved(tokens, length - old.length, 0))
        length += part
    return changed(old, pages + tuple(added) if added else pages, stop)


cdef int drop_pages(History new, Py_ssize_t back_to, Py_ssize_t window) except -1:
    """Those that no query from that place on can see."""
    cdef Py_ssize_t dropped = max(back_to - window + 1, 0) // FW_SPAN
    if dropped > new.dropped:
        new.pages, new.dropped = new.pages[dropped - new.dropped:], dropped
        new.earliest = max(new.earliest, dropped * FW_SPAN + window - 1)
    return 0


@cython.final
@cython.no_gc
cdef class KeyValues:
    """KeyValues(room=0)\n--\n
    One sequence's keys and values in one layer, for `remember` and `cached_attention`.

    Its `len` is the number of tokens that it has seen. It grows by itself, and `room` is a hint of
    how many tokens will come.
    """

    def __cinit__(self):
        self.history = History.__new__(History)

    def __init__(self, room=0):
        if operator.index(room) < 0:
            raise ValueError(f"room must be at least 0, not {room}")
        self.room = min(operator.index(room), widest_window())

    def __len__(self):
        return self.history.length

    def __repr__(self):
        return f"<KeyValues of {self.history.length} tokens>"

    @property
    def nbytes(self):
        """The memory that it holds, with what it shares with its copies."""
        cdef SharedPage shared
        cdef Py_ssize_t total = 0
        for shared in self.history.pages:
            total += shared.page.heads * head_bytes(&shared.page)
        return total

    @property
    def earliest(self):
        """The least length above 0 that it can go back to, or 0 if no window has dropped keys."""
        return self.history.earliest

    def copy(self, length=None):
        """A new one with the first `length` tokens, or with all. The two share their memory for
        as far as they agree."""
        cdef KeyValues other = KeyValues.__new__(KeyValues)
        other.history = self.history if length is None else shortened(self.history, length)
        other.room = self.room
        return other

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def truncate(self, length):
        """Forget all but the first `length` tokens."""
        self.history = shortened(self.history, length)


cdef tuple read_caches(caches, Py_ssize_t count):
    cdef tuple given = tuple(caches)
    for cache in given:
        if type(cache) is not KeyValues:
            raise TypeError(f"each cache must be a KeyValues, not {type(cache).__name__}")
    if len(given) != count:
        raise ValueError(f"there are {count} sequences, but {len(given)} caches")
    return given


cdef Py_ssize_t read_window(window) except -1:
    if window is None:
        return widest_window()
    size = operator.index(window)
    if size < 1 or isinstance(window, bool):
        raise ValueError(f"window must be at least 1, or None, not {window}")
    return min(size, widest_window())


cdef int check_fits(History history, const Page* wanted) except -1:
    if not history.pages:
        return 0
    cdef const Page* held = &(<SharedPage>history.pages[0]).page
    if (
        held.heads != wanted.heads or held.head_size != wanted.head_size
        or held.itemsize != wanted.itemsize
    ):
        raise ValueError(f"the cache holds {described(held)}, not {described(wanted)}")
    return 0


cdef str described(const Page* page):
    return f"{page.heads} key heads of size {page.head_size} in float{8 * page.itemsize}"


cdef int record_cached(Matrix out, tuple operands) except -1:
    return record_fault(out, operands, NO_GRADIENT)


def remember(caches, keys_values, lengths, *, Py_ssize_t kv_heads, window=None):
    """Add flat (tokens, keys and values side by side) to the caches, lengths[i] to caches[i].

    With `window`, a cache drops the keys that attention with that window no longer sees. It can
    still go back by 64 tokens, and to where it stood before this call.
    """
    cdef Matrix x = as_matrix(keys_values)
    if x.ndim != 2 or not 1 <= kv_heads <= cols(x) or cols(x) % (2 * kv_heads):
        raise ValueError(
            f"shape {x.shape} is not (tokens, keys and values side by side) for {kv_heads} heads"
        )
    cdef Indices starts = read_starts(lengths, rows(x), "lengths", "tokens")
    cdef tuple given = read_caches(caches, starts.count - 1)
    cdef Py_ssize_t i, count, reach = read_window(window)
    cdef Matrix table = with_rows(x, x.is_f64)
    cdef Page form = Page(NULL, 0, kv_heads, cols(x) // (2 * kv_heads), table.grid.itemsize)
    cdef KeyValues cache
    cdef History old, new
    for cache in given:  # so that an error leaves them all as they were
        check_fits(cache.history, &form)
    for i, cache in enumerate(given):
        old, count = cache.history, starts.data[i + 1] - starts.data[i]
        check_fits(old, &form)  # another thread may have filled it since
        new = extended(old, form, corner(&table.grid, starts.data[i], 0), count, cache.room)
        drop_pages(new, min(old.length, new.length - WAY_BACK), reach)
        if any_tape and count:
            new.trace = new_matrix(1, 1, 1, 1, False)
            record_cached(new.trace, (x, old.trace))
        cache.history = new
