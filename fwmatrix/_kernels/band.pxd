from fwmatrix._kernels.grid cimport Grid, row_at
from fwmatrix._runtime.core cimport FW_BAND_ROWS, fw_band

cdef enum:
    BAND_BYTES = 16384  # it is read several times, so it must stay in L1


cdef inline Py_ssize_t band_rows(Py_ssize_t row_bytes) noexcept nogil:
    cdef Py_ssize_t rows = FW_BAND_ROWS
    while rows > 1 and rows * row_bytes > BAND_BYTES:
        rows //= 2
    return rows


cdef inline fw_band band_at(
    const Grid* x, const Grid* out, Py_ssize_t row, Py_ssize_t stop
) noexcept nogil:
    """The first few rows from `row` to `stop`, all in one matrix of the stack."""
    cdef Py_ssize_t rows = band_rows(x.shape[2] * x.itemsize)
    if x.shape[0] > 1:
        rows = min(rows, x.shape[1] - row % x.shape[1])
    return fw_band(
        min(rows, stop - row), x.shape[2], row_at(x, row), x.strides[1], row_at(out, row),
        out.strides[1],
    )
