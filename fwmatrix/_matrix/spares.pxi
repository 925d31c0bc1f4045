# Making and freeing an object as Cython does costs more than a small product. So a Matrix, a Tag or
# a Saved that dies gives up what it holds, and is kept as a spare. A `__dealloc__` cannot keep its
# object, so each of these types has a destructor of ours, which must reset every field.

cdef extern from "fwmatrix/_runtime/storage.h":
    """
    static inline void fw_prefetch(const void *start, size_t size) {
        _Pragma("GCC unroll 8") for (size_t byte = 0; byte < size; byte += FW_ALIGNMENT)
            __builtin_prefetch((const char *)start + byte);
    }
    """
    void prefetch "fw_prefetch"(const void* start, size_t size)
    bint FW_REUSE_MEMORY

cdef extern from "Python.h":
    ctypedef void (*Destructor "destructor")(PyObject* item) noexcept
    ctypedef struct Slots "PyTypeObject":
        Destructor tp_dealloc
    void Py_SET_REFCNT(PyObject* item, Py_ssize_t count)

cdef enum:
    MOST_SPARES = 4096  # of a type, for a long tape; so many matrices take 2 MB


cdef struct Spares:
    int count
    Destructor destroy  # Cython's
    PyObject* items[MOST_SPARES]  # with one reference each


cdef void keep_spares(Spares* spares, type kind, Destructor retire) noexcept:
    """`retire` must `revive` its object, reset it, and then `put_spare` it."""
    spares.destroy = (<Slots*>kind).tp_dealloc
    (<Slots*>kind).tp_dealloc = retire


cdef inline void revive(PyObject* item) noexcept:
    Py_SET_REFCNT(item, 1)


cdef inline void put_spare(Spares* spares, PyObject* item) noexcept:
    if spares.count < MOST_SPARES and FW_REUSE_MEMORY:
        spares.items[spares.count] = item
        spares.count += 1
    else:
        Py_SET_REFCNT(item, 0)
        spares.destroy(item)


cdef inline object take_spare(Spares* spares, size_t size):
    """There must be one. The next is fetched, as a long tape has pushed it out of the cache."""
    spares.count -= 1
    if spares.count:
        prefetch(spares.items[spares.count - 1], size)
    item = <object>spares.items[spares.count]
    Py_DECREF(item)
    return item
