"""What is process-wide: the dispatch table, the threads and the storage pool."""

import operator
import os


cdef extern from "fwmatrix/_runtime/levels.h":
    enum:
        FW_LEVEL_COUNT

    ctypedef struct fw_level:
        const char* name
        bint supported
        const fw_table* float32
        const fw_table* float64

    void fw_list_levels(fw_level* levels)


cdef extern from "fwmatrix/_runtime/threads.h" nogil:
    enum:
        FW_MAX_THREADS

    int fw_threads_init()
    void fw_set_threads(int count)
    int fw_get_threads()
    int fw_awake_threads()
    bint fw_threads_are_taken()
    int fw_run(Task task, const void* job, Py_ssize_t count, Py_ssize_t chunks, bint wakes)
    void* fw_scratch(int slot, size_t size)


cdef extern from "fwmatrix/_runtime/read_ahead.h":
    void fw_note_weights(const void* start, size_t size)


cdef extern from "fwmatrix/_runtime/storage.h":
    void* fw_allocate(size_t size)
    void fw_release(void* block, size_t size)
    size_t fw_pooled_bytes()


cdef enum:
    # More chunks than threads, so that a thread that is held up leaves its share to the others.
    CHUNKS_PER_THREAD = 16

cdef fw_level[FW_LEVEL_COUNT] levels
cdef const fw_level* level = &levels[0]
fw_list_levels(levels)

cdef int error = fw_threads_init()
if error:
    raise OSError(error, os.strerror(error))

MAX_THREADS = FW_MAX_THREADS


cdef const fw_table* table_for(Py_ssize_t itemsize) noexcept nogil:
    return level.float32 if itemsize == 4 else level.float64


cdef inline bint is_large(double cycles) noexcept nogil:
    return cycles >= 2 * CHUNK_CYCLES


cdef int threads_for(double cycles) noexcept nogil:
    """How many threads a job of that size is worth at this moment."""
    if cycles < 2 * SHARE_CYCLES or fw_threads_are_taken():
        return 1
    cdef int threads = fw_get_threads() if is_large(cycles) else fw_awake_threads()
    return <int>min(cycles / SHARE_CYCLES, threads)


cdef int share(Task task, const void* job, Py_ssize_t count, double cycles) noexcept nogil:
    """Does a job of `count` independent items, which together take roughly `cycles`.

    A large job wakes the threads, and a small one uses those that are awake. A task may share a
    job of its own, which it does alone if the threads are taken. Returns 1 if a task did.
    """
    if count < 2:
        return task(job, 0, 1) if count else 0
    cdef Py_ssize_t threads = threads_for(cycles), each = 1
    if is_large(cycles):
        each = <Py_ssize_t>min(max(cycles / (CHUNK_CYCLES * threads), 1), CHUNKS_PER_THREAD)
    return fw_run(task, job, count, min(each * threads, count), is_large(cycles))


cdef int run(Task task, const void* job, Py_ssize_t count, double cycles) except -1:
    """`share`, for a caller with the GIL, which a large job releases."""
    cdef int failed
    if is_large(cycles):
        with nogil:
            failed = share(task, job, count, cycles)
    else:
        failed = share(task, job, count, cycles)
    if failed:
        raise MemoryError("no memory for a kernel's scratch space")
    return 0


cdef void note_weights(const void* start, size_t size) noexcept:
    fw_note_weights(start, size)


cdef char* scratch(int slot, size_t size) noexcept nogil:
    return <char*>fw_scratch(slot, size)


cdef char* allocate(size_t size) noexcept:
    return <char*>fw_allocate(size)


cdef void release(void* block, size_t size) noexcept:
    fw_release(block, size)


def pooled_bytes():
    """The memory that the storage pool is holding for reuse."""
    return fw_pooled_bytes()


def simd_levels():
    """Each level's name, from the plainest up, and whether this processor can run it."""
    return {levels[i].name.decode(): levels[i].supported for i in range(FW_LEVEL_COUNT)}


def get_simd_level():
    return level.name.decode()


def set_simd_level(name):
    global level
    known = simd_levels()
    if name not in known:
        raise ValueError(f"{name!r} is not an instruction set; choose from {', '.join(known)}")
    cdef int chosen = list(known).index(name)
    if not levels[chosen].supported:
        usable = ", ".join(filter(known.get, known))
        raise ValueError(f"this processor lacks {name}; it has {usable}")
    level = &levels[chosen]


def get_num_threads():
    """How many threads an operation may use, the caller's included."""
    return fw_get_threads()


def set_num_threads(count):
    """Set how many threads an operation may use. Results do not depend on it."""
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    fw_set_threads(count)
