from fwmatrix._matrix.indices cimport Indices, even_starts, read_starts
from fwmatrix._matrix.matrix cimport Matrix, rows, sheets


cdef inline Indices sequence_starts(Matrix x, lengths, str what):
    """For x of shape (seq, d), (batch, seq, d), or flat (tokens, d) with lengths."""
    if x.ndim < 2:
        raise ValueError(f"expected shape (seq, d) or (batch, seq, d), not {x.shape}")
    if lengths is None:
        return even_starts(sheets(x), rows(x))
    if x.ndim == 3:
        raise ValueError(f"{what} go with sequences packed as (tokens, d), not with {x.shape}")
    return read_starts(lengths, rows(x), what, "tokens")
