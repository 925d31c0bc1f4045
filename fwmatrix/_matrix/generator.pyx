"""Seeds. Each random operation takes one 64-bit key, and derives all its numbers from that."""

cimport cython

from fwmatrix._kernels.random cimport random_bits
from fwmatrix._matrix.indices cimport Indices, new_indices

import operator
import os


@cython.final
cdef class Generator:
    """Generator(seed=None)\n--\n
    A stream of random numbers that several callers can share, as `seed=generator`.

    `seed` is an integer, another generator to branch off from, or None for the stream that
    `fwmatrix.seed` sets.
    """

    cdef uint64_t key, drawn

    def __init__(self, seed=None):
        self.key, self.drawn = draw_key(seed), 0

    def permutation(self, Py_ssize_t n):
        """The numbers from 0 to n - 1, as a list in random order."""
        if n < 0:
            raise ValueError(f"cannot shuffle {n} items")
        cdef Indices order = new_indices(n)
        cdef uint64_t key = draw_key(self)
        cdef Py_ssize_t i, j
        for i in range(n):
            j = random_bits(key, i) % <uint64_t>(i + 1)
            order.data[i] = i
            order.data[i], order.data[j] = order.data[j], order.data[i]
        return order.to_list()

    @property
    def state(self):
        """Two integers. Assigning them brings the stream back to that place."""
        return self.key, self.drawn

    @state.setter
    def state(self, state):
        cdef uint64_t key, drawn
        key, drawn = state
        self.key, self.drawn = key, drawn

    def __reduce__(self):
        return Generator, (0,), self.state

    def __setstate__(self, state):
        self.state = state


cdef object fresh_seed():
    return int.from_bytes(os.urandom(8), "little")


cdef Generator default = Generator(fresh_seed())


cdef uint64_t draw_key(seed) except? 0:
    cdef Generator generator
    if seed is None or type(seed) is Generator:
        generator = default if seed is None else seed
        generator.drawn += 1
        return random_bits(generator.key, generator.drawn)
    if hasattr(seed, "bytes"):  # NumPy's generators
        return int.from_bytes(seed.bytes(8), "little")
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or a Generator, not {seed!r:.60}") from None
    if not 0 <= number < 2 ** 64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {number}")
    return random_bits(number, 0)


def seed(value):
    """Seed the stream that is used wherever no `seed=` is given. None makes it unpredictable."""
    default.key, default.drawn = draw_key(fresh_seed() if value is None else value), 0
