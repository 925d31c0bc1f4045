from fwmatrix._matrix.matrix cimport Matrix, as_matrix, cols


cdef inline int wrong_gradient(Matrix d_out, tuple shape) except -1:
    raise ValueError(f"d_out has shape {d_out.shape}, but the output had shape {shape}")


cdef inline Matrix feature_vector(values, str name, Matrix other, str other_name):
    """A number for each column of `other`, as a vector or as one row."""
    cdef Matrix vector = as_matrix(values)
    if cols(vector) != cols(other) or vector.grid.shape[0] != 1 or vector.grid.shape[1] != 1:
        raise ValueError(
            f"{name} has shape {vector.shape}, but {other_name} of shape {other.shape} needs "
            f"({cols(other)},)"
        )
    return vector
