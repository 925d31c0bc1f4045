from fwmatrix._matrix.matrix cimport Matrix, Shape


cpdef int check_matrix(Matrix m, str method, bint square=*) except -1
cpdef int check_finite(Matrix m, bint is_b=*) except -1
cpdef int check_symmetric(Matrix m, str method) except -1
cpdef double epsilon(Matrix m) except -1
cpdef Matrix as_columns(Matrix a, Matrix b)
cpdef Matrix like_sides(Matrix x, Matrix b)
cpdef Matrix plain(Matrix m)
cdef double doubtful(Matrix m) noexcept
cdef bint is_finite(Matrix m) except -1
cdef Shape solution_shape(Matrix a, Matrix columns) noexcept
cdef Matrix per_matrix(Matrix m)
cdef Matrix in_dtype(Matrix x, bint is_f64)
cdef int check_range(Matrix x) except -1
