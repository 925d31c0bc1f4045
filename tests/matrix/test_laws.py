"""Laws of algebra, each within what rounding allows.

A product of inner length k is within gamma(k) |A| |B| of the truth, in any order of summation, and
gammas compound by adding their arguments. Both sides of a law are that near the truth, so they are
within twice the bound of each other. The strategies' elements neither overflow nor underflow.
"""

import functools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy_oracle import gamma

from fwmatrix import Matrix
from fwmatrix.testing import assert_close, chains, matrices, orthogonal

SIDES = st.integers(0, 20)


def bound(roundings, *factors):
    sizes = [np.abs(np.asarray(factor, np.float64)) for factor in factors]
    return 2 * gamma(roundings, factors[0].dtype) * functools.reduce(np.matmul, sizes)


@given(chains(3, sides=SIDES))
def test_products_associate(chain):
    A, B, C = chain
    assert_close((A * B) * C, A * (B * C), atol=bound(len(B) + len(C), A, B, C))


@given(chains(2, sides=SIDES), st.data())
def test_products_distribute_over_sums(chain, data):
    A, B = chain
    C = data.draw(matrices(B.shape, dtype=B.dtype))
    allowed = bound(len(B) + 1, A, B) + bound(len(B) + 1, A, C)
    assert_close(A * (B + C), A * B + A * C, atol=allowed)
    assert_close((B - C).T * A.T, B.T * A.T - C.T * A.T, atol=allowed.T)


@given(chains(2, sides=SIDES))
def test_transposing_reverses_a_product(chain):
    A, B = chain
    assert A.T.T == A
    assert_close((A * B).T, B.T * A.T, atol=bound(len(B), A, B).T)


@given(chains(2, sides=SIDES), st.integers(-100, 100))
def test_a_number_moves_through_a_product(chain, c):
    A, B = chain
    assert_close((c * A) * B, (A * B) * c, atol=abs(c) * bound(len(B) + 1, A, B))


@given(matrices((SIDES, SIDES)), st.data())
def test_exact_laws(A, data):
    B = data.draw(matrices(A.shape))
    m, n = A.shape
    assert A + B == B + A
    assert A - B == -(B - A)
    assert (A + B).T == A.T + B.T
    assert A.hadamard(B) == B.hadamard(A)
    assert Matrix.identity(m, dtype=A.dtype) * A == A == A * Matrix.identity(n, dtype=A.dtype)
    assert Matrix.zeros(m, n) == A - A


@given(orthogonal(dtype="float64"), st.integers(0, 4), st.integers(0, 4))
def test_powers_add(Q, p, q):
    assert_close(Q**p * Q**q, Q ** (p + q), atol=bound((p + q) * len(Q), Q**0, *[Q] * (p + q)))
