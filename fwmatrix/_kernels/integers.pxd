from fwmatrix._kernels.blocking cimport Packing
from fwmatrix._runtime.core cimport fw_map, fw_table


# w[p, j] = means[p] + factors[p] (H q)[p, j] scales[j], for p < k and j < n, with q in the panels
# of fw_integer_strip. H is `hadamard` on the first `rotated` rows.
cdef struct Weights:
    Py_ssize_t k, n, lines, rotated
    Packing packing
    const char* panels
    const float* scales
    const float* factors
    const float* means


cdef int project(
    const fw_table* ops, float[:, :, :] x, const Weights* w, const float* bias, fw_map activation,
    float[:, :, :] out,
) except -1
