from fwmatrix._kernels.grid cimport Grid, row_at
from fwmatrix._runtime.core cimport FW_BAND_ROWS, fw_band

cdef enum:
    LONG_ROW_BYTES = 1024  # a longer row keeps the processor busy on its own


cdef inline fw_band band_at(
    const Grid* x, const Grid* out, Py_ssize_t row, Py_ssize_t stop
) noexcept nogil:
    """The first few rows from `row` to `stop`, all in one matrix of the stack."""
    cdef Py_ssize_t rows = 1 if x.shape[2] * x.itemsize > LONG_ROW_BYTES else FW_BAND_ROWS
    if x.shape[0] > 1:
        rows = min(rows, x.shape[1] - row % x.shape[1])
    return fw_band(
        min(rows, stop - row), x.shape[2], row_at(x, row), x.strides[1], row_at(out, row),
        out.strides[1],
    )
