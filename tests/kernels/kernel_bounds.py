"""Running error analysis: arithmetic in long double that carries a bound on a kernel's error.

Each operation passes on its operands' errors and adds its own rounding, by the standard model:
fl(x op y) = (x op y)(1 + d), with |d| <= u = eps / 2. So a formula written once gives both the
right value and how far from it a kernel that follows the formula in its dtype can be.
"""

import math

import numpy as np

from fwmatrix.testing import assert_close

# The accuracy that is promised, in ULPs; test_kernel_functions.py holds the kernels to it.
ULPS = {"exp": 1.5, "log": 1.5, "tanh": 2, "erf": 2, "sin": 1, "cos": 1, "log1p": 1.5}


def sum_depth(n):
    """The most roundings that one of n terms meets: 32 in its chain, up to 10 for the tail and
    for joining chains and lanes, and one for each halving of a long sum."""
    return min(n, 42 + math.ceil(math.log2(max(n, 1))))


class Bounded:
    """`value` is right to long double precision, and a kernel's result is within `error` of it."""

    __array_ufunc__ = None

    def __init__(self, value, dtype, error=0):
        self.value, self.dtype = np.asarray(value, np.longdouble), np.dtype(dtype)
        self.error = np.where(np.isfinite(self.value), error, np.longdouble(0))
        self.shape, self.u = self.value.shape, np.longdouble(np.finfo(dtype).eps) / 2

    def rounded(self, value, error=0, times=1):
        """A result that inherits `error` and is then rounded, perhaps into the subnormals."""
        size, step = np.abs(value) + error, np.finfo(self.dtype).smallest_subnormal
        gamma = times * self.u / (1 - times * self.u)
        return Bounded(value, self.dtype, error + gamma * size + times * np.minimum(size, step))

    def operand(self, other):
        """A constant is rounded to the dtype, if it does not fit."""
        if isinstance(other, Bounded):
            return other
        value = np.asarray(other, np.longdouble)
        return Bounded(value, self.dtype, np.abs(value - value.astype(self.dtype)))

    def moved(self, function):
        """For a function that only moves elements about."""
        return Bounded(function(self.value), self.dtype, function(self.error))

    def __getitem__(self, key):
        return self.moved(lambda x: x[key])

    def __setitem__(self, key, other):
        self.value[key], self.error[key] = other.value, other.error

    def reshape(self, *shape):
        return self.moved(lambda x: x.reshape(*shape))

    @property
    def T(self):
        return self.moved(lambda x: x.swapaxes(-1, -2))

    def zeros(self, *shape):
        return Bounded(np.zeros(shape), self.dtype)

    def where(self, test, otherwise):
        other = self.operand(otherwise)
        value = np.where(test, self.value, other.value)
        return Bounded(value, self.dtype, np.where(test, self.error, other.error))

    def __neg__(self):
        return Bounded(-self.value, self.dtype, self.error)

    def __abs__(self):
        return Bounded(np.abs(self.value), self.dtype, self.error)

    def __add__(self, other):
        other = self.operand(other)
        return self.rounded(self.value + other.value, self.error + other.error)

    def __sub__(self, other):
        return self + -self.operand(other)

    def __rsub__(self, other):
        return -self + other

    def __mul__(self, other):
        other = self.operand(other)
        error = self.error * (np.abs(other.value) + other.error) + np.abs(self.value) * other.error
        return self.rounded(self.value * other.value, error)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other):
        other = self.operand(other)
        value = self.value / other.value
        least = np.maximum(np.abs(other.value) - other.error, 0)
        return self.rounded(value, (self.error + np.abs(value) * other.error) / least)

    def __rtruediv__(self, other):
        return self.operand(other) / self

    def __matmul__(self, other):
        """In any order, each of k terms is rounded at most k times."""
        a, b = np.abs(self.value), np.abs(other.value)
        inherited = self.error @ (b + other.error) + a @ other.error
        error = self.rounded(a @ b, inherited, times=self.shape[-1]).error
        return Bounded(self.value @ other.value, self.dtype, error)

    def sum(self, axis=-1, keepdims=False, depth=sum_depth):
        def total(x):
            return x.sum(axis, keepdims=keepdims)

        terms = self.value.size if axis is None else self.shape[axis]
        error = self.rounded(total(np.abs(self.value)), total(self.error), depth(terms)).error
        return Bounded(total(self.value), self.dtype, error)

    def mean(self, axis=-1, keepdims=False):
        terms = self.value.size if axis is None else self.shape[axis]
        return self.sum(axis, keepdims) / terms

    def _rising(self, function, times, lowest=-np.inf):
        value = function(self.value)
        above = function(self.value + self.error) - value
        below = value - function(np.maximum(self.value - self.error, lowest))
        return self.rounded(value, np.maximum(above, below), times)

    def sqrt(self):
        return self._rising(np.sqrt, 1, lowest=0)

    def exp(self):
        return self._rising(np.exp, 2 * ULPS["exp"])  # a ULP is at most 2 u

    def log(self):
        return self._rising(np.log, 2 * ULPS["log"], lowest=0)

    def tanh(self):
        return self._rising(np.tanh, 2 * ULPS["tanh"])

    def flushed(self):
        """A result at the very bottom of the normal range, or below it, may become 0."""
        size = np.abs(self.value)
        low = size - self.error < 1.01 * np.finfo(self.dtype).smallest_normal
        return Bounded(self.value, self.dtype, self.error + np.where(low, size, 0))


def exact(values):
    array = np.asarray(values)
    return Bounded(array, array.dtype)


def check(actual, twin):
    """`actual` is within the twin's bound; it may be a tuple, for a tuple of twins."""
    __tracebackhide__ = True
    if isinstance(twin, tuple):
        for each, its_twin in zip(actual, twin, strict=True):
            check(each, its_twin)
        return
    assert np.isfinite(twin.error).all(), "the bound says nothing about this input"
    result = np.asarray(actual, twin.dtype if isinstance(actual, float) else None)
    assert result.dtype == twin.dtype
    assert_close(result, twin.value, atol=twin.error)


def check_equal(actual, expected):
    """The same dtype, shape and numbers. Any NaN equals any other."""
    __tracebackhide__ = True
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)
