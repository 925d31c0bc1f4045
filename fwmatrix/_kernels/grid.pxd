from cython cimport floating


# A memoryview's layout, in a form that a job can carry to another thread. Strides are in bytes.
cdef struct Grid:
    char* data
    Py_ssize_t itemsize
    Py_ssize_t[3] shape
    Py_ssize_t[3] strides


cdef inline Grid grid_of(floating[:, :, :] view) noexcept nogil:
    """An axis of length 1 gets a stride of 0, which is all that broadcasting needs."""
    cdef Grid grid
    cdef int axis
    grid.data = view._data
    grid.itemsize = sizeof(floating)
    for axis in range(3):
        grid.shape[axis] = view.shape[axis]
        grid.strides[axis] = 0 if view.shape[axis] == 1 else view.strides[axis]
    return grid


cdef inline Grid for_broadcast(Grid grid) noexcept nogil:
    cdef int axis
    for axis in range(3):
        if grid.shape[axis] == 1:
            grid.strides[axis] = 0
    return grid


cdef inline Py_ssize_t row_count(const Grid* grid) noexcept nogil:
    return grid.shape[0] * grid.shape[1]


cdef inline Py_ssize_t element_count(const Grid* grid) noexcept nogil:
    return grid.shape[0] * grid.shape[1] * grid.shape[2]


cdef inline char* row_at(const Grid* grid, Py_ssize_t row) noexcept nogil:
    """Rows are numbered through the whole stack."""
    if grid.shape[0] == 1:
        return grid.data + row * grid.strides[1]
    return (
        grid.data + row // grid.shape[1] * grid.strides[0] + row % grid.shape[1] * grid.strides[1]
    )


cdef inline double read(const char* place, Py_ssize_t itemsize) noexcept nogil:
    return (<const float*>place)[0] if itemsize == 4 else (<const double*>place)[0]


cdef inline void write(char* place, Py_ssize_t itemsize, double value) noexcept nogil:
    if itemsize == 4:
        (<float*>place)[0] = <float>value
    else:
        (<double*>place)[0] = value


cdef inline Py_ssize_t distance(Py_ssize_t stride) noexcept nogil:
    return -stride if stride < 0 else stride


cdef inline Py_ssize_t ceil_div(Py_ssize_t total, Py_ssize_t part) noexcept nogil:
    return (total + part - 1) // part


cdef inline Py_ssize_t round_up(Py_ssize_t total, Py_ssize_t unit) noexcept nogil:
    return ceil_div(total, unit) * unit


cdef inline Py_ssize_t boundary(
    Py_ssize_t part, Py_ssize_t parts, Py_ssize_t total, Py_ssize_t unit
) noexcept nogil:
    """Where a part starts, when total is cut evenly at multiples of unit."""
    if part == 0 or part == parts:
        return total if part else 0
    return min(total, ceil_div(total, unit) * part // parts * unit)
