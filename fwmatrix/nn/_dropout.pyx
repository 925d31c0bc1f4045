"""Inverted dropout."""

cimport cython
from libc.stdint cimport uint64_t

from fwmatrix._kernels cimport random
from fwmatrix._matrix.generator cimport draw_key
from fwmatrix._matrix.matrix cimport Matrix, Step, any_tape, as_matrix, contiguous, like, record


@cython.final
cdef class DropoutMask:
    """Which elements one call of `dropout` kept. It holds a key, not the elements."""

    cdef uint64_t key
    cdef double rate
    cdef tuple shape

    def __cinit__(self, uint64_t key, double rate, tuple shape not None):
        if not 0 <= rate < 1:
            raise ValueError(f"the dropout rate must be at least 0 and below 1, not {rate}")
        self.key, self.rate, self.shape = key, rate, shape

    def __reduce__(self):
        return DropoutMask, (self.key, self.rate, self.shape)

    cdef Matrix apply(self, Matrix x):
        x = contiguous(x, x.is_f64)
        cdef Matrix out = like(x)
        if x.is_f64:
            random.dropout(self.key, self.rate, x.f64, out.f64)
        else:
            random.dropout(self.key, self.rate, x.f32, out.f32)
        cdef Step step = record(dropout_rule, out, (x,)) if any_tape else None
        if step is not None:
            step.settings = self
        return out


def dropout(x, double rate, *, seed=None):
    """Zero each element with probability `rate`, and divide the rest by 1 - rate: (out, mask)."""
    cdef Matrix inputs = as_matrix(x)
    cdef DropoutMask mask = DropoutMask(draw_key(seed), rate, inputs.shape)
    return mask.apply(inputs), mask


cdef tuple dropout_rule(Step step, Matrix d):
    return ((<DropoutMask>step.settings).apply(d),)
