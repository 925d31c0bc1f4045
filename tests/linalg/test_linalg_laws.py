"""Properties of inverses, powers and decompositions.

LAPACK's results are exact for a matrix within a small multiple of n eps, in norm. `slack` is that
multiple; a product of factors is off by slack |A|, and whatever involves an inverse by cond more.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fwmatrix import Matrix
from fwmatrix.testing import assert_close, invertible, matrices, orthogonal, positive_definite

pytestmark = pytest.mark.filterwarnings("error")


def slack(A):
    return 8 * max(A.shape) * float(np.finfo(A.dtype).eps)


def size(A):
    return np.linalg.norm(A.astype("float64"), 2)


def cond(A):
    return np.linalg.cond(A.astype("float64"))


def assert_orthonormal(Q):
    assert_close(Q.T * Q, np.eye(Q.shape[1]), atol=slack(Q))


@given(invertible() | invertible(dtype="float64", max_cond=1e9))
def test_inverse(A):
    X, bound = A.inv(), slack(A) * cond(A)
    assert_close(A * X, np.eye(len(A)), atol=bound)
    assert_close(X * A, np.eye(len(A)), atol=bound)
    assert_close(X.inv(), A, atol=bound * size(A))
    assert_close(A.T.inv(), X.T, atol=bound * size(X))
    assert_close(A.pinv(), X, atol=bound * size(X))
    assert_close(A.cond(), cond(A), rtol=bound)
    assert A.rank() == len(A)


@given(invertible(), st.data())
def test_solve_undoes_a_product(A, data):
    x = data.draw(matrices((len(A), st.integers(1, 3)), dtype=A.dtype))
    assert_close(A.solve(A * x), x, atol=slack(A) * cond(A) * size(x))


@given(invertible(max_cond=10), st.integers(-4, 4), st.integers(-4, 4))
def test_exponents_add(A, p, q):
    # Each of the factors brings an error of slack * cond, relative to the product of their norms.
    norms = np.prod([size(A if k > 0 else A.inv()) ** abs(k) for k in (p, q)])
    bound = (abs(p) + abs(q)) * slack(A) * cond(A) * norms
    assert_close(A**p * A**q, A ** (p + q), atol=bound)


@given(invertible(max_cond=30), st.data())
def test_determinants_multiply(A, data):
    B = data.draw(invertible(len(A), max_cond=30, dtype=A.dtype))
    # A relative change of d in norm changes a determinant by up to n cond d.
    assert_close((A * B).det(), A.det() * B.det(), rtol=len(A) * slack(A) * cond(A) * cond(B))


@given(orthogonal())
def test_an_orthogonal_matrix(Q):
    assert_close(Q.inv(), Q.T, atol=slack(Q))
    assert_close(abs(Q.det()), 1, atol=slack(Q))


@given(invertible(st.integers(2, 8), max_cond=100), st.data())
def test_penrose_conditions(B, data):
    A = B[:, : data.draw(st.integers(1, len(B) - 1))]
    A = data.draw(st.sampled_from([A, A.T, A.take([0, *range(A.shape[1])], axis=1)]))
    # Dropping columns cannot raise the condition number, and repeating one at most doubles it.
    X, bound = A.pinv(), 2 * slack(A) * cond(B)
    assert_close(A * X * A, A, atol=bound * size(A))
    assert_close(X * A * X, X, atol=bound * size(X))
    assert_close((A * X).T, A * X, atol=bound)
    assert_close((X * A).T, X * A, atol=bound)


@given(matrices(), st.sampled_from(["reduced", "complete"]))
def test_qr(A, mode):
    Q, R = A.qr(mode)
    assert_orthonormal(Q)
    assert np.triu(R) == R
    assert_close(Q * R, A, atol=slack(A) * size(A))


@given(matrices())
def test_svd(A):
    U, S, Vh = A.svd()
    assert_orthonormal(U)
    assert_orthonormal(Vh.T)
    assert S.tolist() == sorted(abs(S), reverse=True)
    assert_close(U * Matrix.diag(S) * Vh, A, atol=slack(A) * size(A))


@given(positive_definite(), st.floats(0, 1000))
def test_eigh(P, shift):
    A = P - shift * Matrix.identity(len(P), dtype=P.dtype)
    values, V = A.eigh()
    assert_orthonormal(V)
    assert_close(V * Matrix.diag(values) * V.T, A, atol=slack(A) * size(A))
    assert_close(sorted(A.eigvals()), values, atol=slack(A) * size(A))


@given(invertible(max_cond=10))
def test_eig(P):
    spectrum = np.arange(1.0, len(P) + 1)
    A = P * Matrix.diag(spectrum, dtype=P.dtype) * P.inv()
    values, V = A.eig()
    assert_close(A * V, V * Matrix.diag(values), atol=slack(A) * size(A))
    # Forming A costs one cond(P), and the Bauer-Fike theorem another.
    assert_close(sorted(values), spectrum, atol=slack(A) * len(P) * cond(P) ** 2)


@given(positive_definite())
def test_cholesky(A):
    L = A.cholesky()
    assert np.tril(L) == L
    assert A.cholesky(upper=True) == L.T
    assert_close(L * L.T, A, atol=slack(A) * size(A))
