from cython cimport floating


cdef int lu(
    floating[:, :, :] a, floating[:, :, :] permutation, floating[:, :, :] lower,
    floating[:, :, :] upper,
) except -1
cdef int cholesky(double[:, :, :] a, floating[:, :, :] lower, double* least_pivots) except -1
cdef int solve(floating[:, :, :] t, bint is_lower, bint is_unit, floating[:, :, :] x) except -1
cdef Py_ssize_t find_asymmetry(double[:, :, :] a, double loose, double tight) noexcept nogil
