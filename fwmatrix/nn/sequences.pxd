from fwmatrix._matrix.indices cimport Indices, even_starts, read_starts
from fwmatrix._matrix.matrix cimport Matrix, check_few_if_empty, rows, sheets


cdef inline int check_sequences(Matrix x, lengths, str what) except -1:
    if not 2 <= x.ndim <= 3:
        raise ValueError(f"expected shape (seq, d) or (batch, seq, d), not {x.shape}")
    if x.ndim == 3 and lengths is not None:
        raise ValueError(f"{what} go with sequences packed as (tokens, d), not with {x.shape}")
    return 0


cdef inline Indices sequence_starts(Matrix x, lengths, str what):
    """For x of shape (seq, d), (batch, seq, d), or flat (tokens, d) with lengths."""
    check_sequences(x, lengths, what)
    if lengths is None:
        check_few_if_empty(x)
        return even_starts(sheets(x), rows(x))
    return read_starts(lengths, rows(x), what, "tokens")
