"""The compiled LU, Cholesky and triangular solves: every edge of a panel, at every level."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

from fwmatrix import Matrix
from fwmatrix._linalg import careful, least_squares
from fwmatrix.testing import LAYOUTS, assert_close, invertible, matrices, with_layout

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("simd_level")]

SIZES = [*range(1, 19), 31, 32, 33, 63, 64, 65, 129, 150]
EPS = 2.0**-52


def dominant(n, seed=0):
    """Its condition number is below 3, and its rows are shuffled, so that LU has to pivot."""
    rng = np.random.default_rng(seed)
    return (rng.uniform(-1, 1, (n, n)) + 2 * n * np.eye(n))[rng.permutation(n)] / (2 * n)


@pytest.fixture
def no_careful_path(monkeypatch):
    monkeypatch.delattr(careful, "examine")
    monkeypatch.delattr(least_squares, "shortest_solution")


@pytest.mark.usefixtures("no_careful_path")
@pytest.mark.parametrize("n", SIZES)
def test_every_size_takes_the_short_path(n):
    a, b = dominant(n), np.random.default_rng(n).normal(size=(n, n + 3))
    A, bound = with_layout(a, LAYOUTS[n % 5]), 8 * n * EPS
    assert_close(A.solve(b), np.linalg.solve(a, b), atol=bound * np.abs(b).max())
    assert_close(A.solve(b[:, 0]), np.linalg.solve(a, b[:, 0]), atol=bound * np.abs(b).max())
    assert_close(A.inv(), np.linalg.inv(a), atol=bound)
    assert_close(A.det(), np.linalg.det(a), rtol=bound)
    assert_close(A.slogdet(), tuple(np.linalg.slogdet(a)), atol=bound)
    assert_close((A * A.T).cholesky(), np.linalg.cholesky(a @ a.T), atol=bound)
    for part in (a[:, : n // 2 + 1], a[: n // 2 + 1]):
        sides, inverse = b[: len(part)], np.linalg.pinv(part)
        assert_close(Matrix(part).pinv(), inverse, atol=2 * bound)
        assert_close(Matrix(part).lstsq(sides), inverse @ sides, atol=2 * bound * np.abs(b).max())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", SIZES)
def test_lu_and_triangular_solves(n, dtype):
    rng, eps = np.random.default_rng(n), np.finfo(dtype).eps
    for shape in [(n, n), (n, n + 21), (n + 21, n)]:
        a = rng.normal(size=shape).astype(dtype)
        P, L, U = with_layout(a, LAYOUTS[n % 5]).lu()
        assert np.eye(len(a)) == P.T * P and L.tril() == L and U.triu() == U
        assert L.diagonal() == [1] * n and abs(L).max() == 1 and L.dtype == dtype
        assert_close(P * L * U, a, atol=2 * n * eps * np.asarray(P * abs(L) * abs(U)))
    t = (rng.uniform(-1, 1, (n, n)) / n + np.diag(rng.uniform(1, 2, n))).astype(dtype)
    b = rng.normal(size=(n, n + 70)).astype(dtype)
    for lower, unit in [(True, False), (False, False), (True, True), (False, True)]:
        is_read = np.tri(n, k=-unit, dtype=bool) if lower else np.tri(n, k=-unit, dtype=bool).T
        T = with_layout(np.where(is_read, t, np.nan), LAYOUTS[n % 5])
        expected = np.linalg.solve(np.where(is_read, t, 0) + unit * np.eye(n), b)
        for key in (np.s_[:], np.s_[:, 0]):
            x = T.solve_triangular(b[key], lower=lower, unit_diagonal=unit)
            assert_close(x, expected[key], atol=8 * n * eps * np.abs(b).max())


@pytest.mark.parametrize(("count", "n"), [(1, 300), (3, 70), (999, 3)])
def test_the_bits_are_those_of_one_matrix_on_one_thread(count, n, set_threads):
    A = Matrix([dominant(n, seed) for seed in range(count)])
    for call in (
        Matrix.inv,
        Matrix.det,
        lambda A: A.solve(A.T),
        lambda A: (A * A.T).cholesky(),
        lambda A: A.lu().U,
        lambda A: A.solve_triangular(A, unit_diagonal=True),
    ):
        set_threads(1)
        alone = Matrix([call(each) for each in A])
        for threads in (2, 5):
            set_threads(threads)
            assert call(A) == alone


@given(matrices(elements=st.integers(-2, 2)))
def test_lu_takes_any_rank(A):
    P, L, U = A.lu()
    assert_close(P * L * U, A, atol=64 * np.finfo(A.dtype).eps)


@given(invertible(max_cond=100))
def test_slogdet_agrees_with_det(A):
    sign, size = A.slogdet()
    assert_close(sign * math.exp(size), A.det(), rtol=64 * np.finfo(A.dtype).eps)


def test_slogdet_neither_overflows_nor_invents_a_sign():
    assert_close((Matrix.identity(201) / -100).slogdet(), (-1, -201 * math.log(100)), ulps=2)
    assert Matrix([[1, 2], [2, 4]]).slogdet() == (0, -math.inf)
    assert Matrix.zeros(0, 0).slogdet() == (1, 0)
    assert_close(Matrix([[1 + 1e-12]]).slogdet().logabsdet, math.log(1 + 1e-12), ulps=1)
    assert Matrix.ones(3, 1, 1, dtype="float32").slogdet().sign.dtype == "float32"


@pytest.mark.parametrize("n", [17, 40, 120])
def test_singular_whole_numbers_have_the_determinant_zero(n):
    rng = np.random.default_rng(n)
    balanced = rng.integers(-9, 10, (n, n))
    balanced[:, 0] -= balanced.sum(1)
    for a in (balanced, rng.integers(-3, 4, (n, n - 1)) @ rng.integers(-3, 4, (n - 1, n))):
        assert Matrix(a).det() == Matrix(a / 8, "float32").det() == 0


def test_a_determinant_is_zero_where_inv_says_singular():
    u = 1e3 * np.random.default_rng(0).normal(size=(30, 29))
    A = Matrix(u @ u.T)
    with pytest.raises(LinAlgError, match="singular"):
        A.inv()
    assert (A.det(), A.slogdet()) == (0, (0, -math.inf))


def kernel(x, z):
    return np.exp(-(np.subtract.outer(x, z) ** 2) / 2)


@pytest.mark.usefixtures("no_careful_path")
@pytest.mark.parametrize("bits", [0, 2])
@pytest.mark.parametrize("n", [30, 400])
def test_an_ill_conditioned_kernel_takes_the_short_path(n, bits):
    x = np.linspace(0, n / 40, n)
    units = 2.0 ** np.random.default_rng(0).integers(-bits, bits + 1, n)
    k = kernel(x, x) + 1e-10 * np.eye(n)
    a, slack = k * np.outer(units, units), EPS * np.linalg.cond(k)
    A, b = Matrix(a), np.sin(x) * units
    assert_close(A.cholesky() * A.cholesky().T, a, atol=n * EPS * a.max())
    with pytest.warns(RuntimeWarning, match="ill-conditioned"):
        solution = A.solve(b)
    with pytest.warns(RuntimeWarning, match="ill-conditioned"):
        sign, size = A.slogdet()
    expected = np.linalg.solve(a, b)
    assert_close(solution, expected, atol=16 * slack * np.abs(expected).max())
    assert_close((sign, size), tuple(np.linalg.slogdet(a)), atol=slack)


@pytest.mark.usefixtures("no_careful_path")
def test_a_plainly_singular_matrix_takes_the_short_path():
    x, u = np.linspace(0, 10, 400), np.random.default_rng(0).normal(size=(100, 50))
    for A in (Matrix(kernel(x, x)), Matrix(u @ u.T)):
        assert A.det() == 0
        with pytest.raises(LinAlgError, match="singular"):
            A.solve(A[0])


@pytest.mark.parametrize("order", [6, 7, 8, 12])
def test_a_triangle_whose_inverse_grows_slowly_is_not_doubted(order):
    A = Matrix(np.linalg.matrix_power(np.eye(150) - np.eye(150, k=-1), order))
    assert A.det() == 1
    assert_close(A.inv()[-1, 0], math.comb(148 + order, order - 1), rtol=1e-9)


@pytest.mark.parametrize("variance", [1, 1e8, 1e-8])
@pytest.mark.parametrize(
    ("dtype", "noise", "jitter"), [("float64", 1e-8, 1e-10), ("float32", 1e-2, 1e-4)]
)
def test_a_posterior_covariance_is_symmetric_enough(dtype, noise, jitter, variance):
    x, z = np.linspace(0, 10, 50, dtype=dtype), np.linspace(0, 10, 90, dtype=dtype)
    seen = kernel(x, x) + noise * np.eye(50, dtype=dtype)
    posterior = kernel(z, z) - kernel(z, x) @ np.linalg.solve(seen, kernel(x, z))
    a = variance * (posterior + jitter * np.eye(90, dtype=dtype))
    L, bound = Matrix(a).cholesky(), 90 * np.finfo(dtype).eps * a.max()
    assert_close((L * L.T).tril(), np.tril(a), atol=bound)
    assert_close(Matrix(a).eigh()[0], np.linalg.eigvalsh(a), atol=90 * bound)


@pytest.mark.parametrize("rows", [[[2, 1], [1.001, 2]], [[1e-5, -4e10], [-7e6, 7e22]]])
def test_a_real_asymmetry_is_refused(rows):
    with pytest.raises(LinAlgError, match="asymmetric"):
        Matrix(rows).cholesky()


def test_right_sides_near_the_ends_of_the_range():
    A = Matrix([[2e50, 1e50], [1, 3]])
    for size in (1e-250, 1e250):
        assert_close(A.solve([4e50 * size, 7 * size]), [size, 2 * size], ulps=4)
        assert_close(
            Matrix([[1, 0], [1, 1], [1, 2]]).lstsq([6 * size, 0, 0]), [5 * size, -3 * size]
        )


@pytest.mark.parametrize(
    ("rows", "b", "message"),
    [
        ([[1, 2], [0, 0]], [1, 1], "singular: element 1 of its diagonal is 0"),
        ([[[1]], [[0]]], [1], "matrix 1 of the stack is singular"),
        ([[1, math.nan], [0, 1]], [1, 0], r"non-finite: it has nan at \[0, 1\]"),
        ([[math.inf]], [1], "non-finite"),
        ([[1]], [math.inf], "b is non-finite"),
        ([[1, 2]], [1], "non-square"),
    ],
)
def test_a_bad_triangle(rows, b, message):
    with pytest.raises(LinAlgError, match=message):
        Matrix(rows).solve_triangular(b)
