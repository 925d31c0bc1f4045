"""Triangular factors and solves, for each matrix of a stack. No operand is empty."""

from libc.math cimport fabs, sqrt
from libc.string cimport memcpy, memset

from fwmatrix._kernels.blocking cimport Plane, moved, plane_of
from fwmatrix._kernels.factor cimport (
    Triangle, factor_cholesky, factor_lu, padded_row, run_stack, substitute
)
from fwmatrix._kernels.grid cimport Grid, ceil_div, grid_of, read, write
from fwmatrix._runtime.core cimport FW_SUBTRACT, fw_table, table_for

cdef enum:
    STRIP = 8  # rows compared with their columns at once, so that cache lines are used whole


cdef struct Job:
    const fw_table* ops
    Grid a, permutation, lower, upper
    double* least_pivots
    bint is_lower, is_unit


cdef int lu(
    floating[:, :, :] a, floating[:, :, :] permutation, floating[:, :, :] lower,
    floating[:, :, :] upper,
) except -1:
    """a = permutation lower upper, where a has contiguous rows, and the others are zeros."""
    cdef Job job = Job(
        table_for(sizeof(floating)), grid_of(a), grid_of(permutation), grid_of(lower),
        grid_of(upper), NULL, False, False,
    )
    cdef Py_ssize_t m = a.shape[1], n = a.shape[2]
    cdef Py_ssize_t work_bytes = m * (padded_row(n, sizeof(floating)) + sizeof(Py_ssize_t))
    return run_stack(lu_task, &job, a.shape[0], work_bytes, cycles(m, n, min(m, n)))


cdef int cholesky(double[:, :, :] a, floating[:, :, :] lower, double* least_pivots) except -1:
    """a has contiguous rows. A pivot is taken as a share of its diagonal element, and the least is
    not positive, or is NaN, if the matrix has no such factor."""
    cdef Job job
    cdef Py_ssize_t n = a.shape[1]
    job.ops, job.a, job.lower = table_for(8), grid_of(a), grid_of(lower)
    job.least_pivots = least_pivots
    return run_stack(cholesky_task, &job, a.shape[0], n * padded_row(n, 8), cycles(n, n, n))


cdef int solve(floating[:, :, :] t, bint is_lower, bint is_unit, floating[:, :, :] x) except -1:
    """A contiguous x becomes inverse(t) x. One triangle may serve the whole stack."""
    cdef Job job
    job.ops, job.a, job.lower = table_for(sizeof(floating)), grid_of(t), grid_of(x)
    job.is_lower, job.is_unit = is_lower, is_unit
    return run_stack(solve_task, &job, x.shape[0], 0, cycles(t.shape[1], t.shape[1], x.shape[2]))


cdef inline double cycles(double m, double n, double k) noexcept nogil:
    return 200 + 60 * n + m * n * (k + 40) / 24


cdef int lu_task(const void* context, Py_ssize_t sheet, char* memory) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t i, swaps, m = job.a.shape[1], n = job.a.shape[2], size = job.ops.itemsize
    cdef Plane work = Plane(memory, padded_row(n, size), size), a = plane_of(&job.a, sheet)
    cdef Plane lower = plane_of(&job.lower, sheet), upper = plane_of(&job.upper, sheet)
    cdef Py_ssize_t* order = <Py_ssize_t*>moved(work, m, 0).data
    for i in range(m):
        copy_padded(moved(a, i, 0).data, n * size, moved(work, i, 0))
    if factor_lu(job.ops, m, n, work, order, &swaps):
        return 1
    for i in range(m):
        write(moved(plane_of(&job.permutation, sheet), order[i], i).data, size, 1)
        negate(job.ops, min(i, n), moved(work, i, 0).data, moved(lower, i, 0).data)
        if i < n:
            write(moved(lower, i, i).data, size, 1)
            memcpy(moved(upper, i, i).data, moved(work, i, i).data, (n - i) * size)
    return 0


cdef int cholesky_task(const void* context, Py_ssize_t sheet, char* memory) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t i, n = job.a.shape[1]
    cdef Plane work = Plane(memory, padded_row(n, 8), 8), a = plane_of(&job.a, sheet)
    cdef Plane lower = plane_of(&job.lower, sheet)
    cdef double least = 1, pivot
    cdef double* row
    for i in range(n):
        copy_padded(moved(a, i, 0).data, (i + 1) * 8, moved(work, i, 0))
    if factor_cholesky(job.ops, n, work):
        return 1
    for i in range(n):
        row = <double*>moved(work, i, 0).data
        pivot = row[i] * row[i] / read(moved(a, i, i).data, 8)
        least = pivot if pivot < least or pivot != pivot else least
        if lower.col == 8:
            negate_row(row, i + 1, n, <double*>moved(lower, i, 0).data)
        else:
            negate_row(row, i + 1, n, <float*>moved(lower, i, 0).data)
    job.least_pivots[sheet] = least
    return 0


cdef int solve_task(const void* context, Py_ssize_t sheet, char* memory) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Py_ssize_t n = job.lower.shape[1], cols = job.lower.shape[2]
    cdef Plane x = plane_of(&job.lower, sheet)
    cdef Triangle t = Triangle(n, plane_of(&job.a, sheet), job.is_lower, job.is_unit)
    if substitute(job.ops, t, x, cols):
        return 1
    negate(job.ops, n * cols, x.data, x.data)
    return 0


cdef inline void copy_padded(const char* source, Py_ssize_t size, Plane row) noexcept nogil:
    memcpy(row.data, source, size)
    memset(row.data + size, 0, row.row - size)


cdef inline void negate(const fw_table* ops, Py_ssize_t n, const char* x, char* out) noexcept nogil:
    """As 0 - x, which is never -0."""
    cdef double zero = 0
    ops.map[<int>FW_SUBTRACT](n, &zero, True, x, False, out)


cdef inline void negate_row(
    const double* row, Py_ssize_t count, Py_ssize_t n, floating* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = <floating>(0 - row[j])
    memset(out + count, 0, (n - count) * sizeof(floating))


cdef Py_ssize_t find_asymmetry(double[:, :, :] a, double loose, double tight) noexcept nogil:
    """The flat place of an element that differs from its mirror image by more than a `loose` share
    of their diagonal elements and a `tight` one of their rows' largest; or -1. Rows are contiguous.
    """
    cdef Py_ssize_t sheet, strip, i, j, n = a.shape[1]
    cdef const double* row
    cdef double gap
    for sheet in range(a.shape[0]):
        for strip in range(ceil_div(n, STRIP)):
            for j in range(strip * STRIP + 1, n):
                row = &a[sheet, j, 0]
                for i in range(strip * STRIP, min((strip + 1) * STRIP, j)):
                    if a[sheet, i, j] == row[i]:
                        continue
                    gap = fabs(a[sheet, i, j] - row[i])
                    if gap / loose <= sqrt(fabs(a[sheet, i, i])) * sqrt(fabs(row[j])) < 1e308:
                        continue
                    gap /= tight
                    if gap <= fabs(row[i]):
                        continue  # without the rows' largest, which are at least that
                    if not gap <= sqrt(largest(&a[sheet, i, 0], n)) * sqrt(largest(row, n)) < 1e308:
                        return (sheet * n + i) * n + j
    return -1


cdef inline double largest(const double* row, Py_ssize_t n) noexcept nogil:
    cdef const fw_table* ops = table_for(8)
    return max(ops.largest(n, row), -ops.smallest(n, row))
