"""expm, rref, and eigenvalues that are complex or repeated."""

import math
import warnings
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError

from fwmatrix import Matrix, grad
from fwmatrix.testing import assert_close, matrices

pytestmark = pytest.mark.filterwarnings("error")

EPS = 2.0**-52
TENTHS = st.integers(-40, 40).map(lambda n: n / 10)
SQUARE = st.integers(1, 5).flatmap(lambda n: matrices((n, n), elements=TENTHS))


def exact_expm(a):
    with mpmath.workdps(60):
        return np.array(mpmath.expm(mpmath.matrix(np.array(a, float).tolist())).tolist(), float)


@given(SQUARE)
def test_expm(A):
    expected = exact_expm(A)
    share = np.finfo(A.dtype).eps + 16 * (1 + A.norm()) * EPS
    assert A.expm().dtype == A.dtype
    assert_close(A.expm(), expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 1e8], [0, -1]],  # halving by the norm would lose eight digits
        [[-49, 24], [-64, 31]],  # the series cancels
        [[0, -200], [200, 0]],
        [[1e-200, 0], [0, 0]],
        [[-1e60, 0], [0, -1e70]],
    ],
)
def test_expm_of_hard_matrices(rows):
    expected = exact_expm(rows)
    assert_close(Matrix(rows).expm(), expected, atol=1e-13 * np.abs(expected).max())


def test_each_matrix_of_a_stack_is_halved_for_itself():
    stack = Matrix.normal(3, 4, 4, seed=0).hadamard([[[0]], [[0.1]], [[30]]])
    assert stack.expm() == Matrix([each.expm() for each in stack])
    assert stack.expm()[0] == np.eye(4)
    assert Matrix.zeros(2, 0, 0).expm().shape == (2, 0, 0)


@pytest.mark.parametrize("A", [Matrix([[100]], "float32"), Matrix.diag([1e17, 1])])
def test_an_expm_that_overflows_is_refused(A):
    with pytest.raises(LinAlgError, match="overflows"):
        A.expm()


STIFF = [
    [[-1e-3, 0, 0], [0, -1e15, 0], [0, 0, -50]],
    [[-1, 1, 0], [0, -1e17, 1e17], [0, 0, 0]],
    [[-1, 1, 0], [1e17, -3e17, 2e17], [0, 0, 0]],  # a fast state that also leads back
    [[0, -2, 0], [2, 0, 0], [1, 1, -1e18]],  # a slow rotation
    [[3, 1e45, 0], [0, -1e45, 0], [0, 1, 1e-9]],
]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("rows", STIFF[:4])
def test_a_fast_rate_does_not_hide_a_slow_one(rows, dtype):
    for order in ([0, 1, 2], [1, 2, 0], [2, 1, 0]):
        a = np.array(rows, dtype)[order][:, order]
        assert_close(Matrix(a).expm(), exact_expm(a), rtol=512 * np.finfo(dtype).eps, atol=1e-30)


def test_stiff_matrices_in_a_stack_and_on_a_tape():
    stack = Matrix([*STIFF, np.eye(3)])
    assert stack.expm() == Matrix([each.expm() for each in stack])
    assert_close(stack.expm()[4], exact_expm(STIFF[4]), rtol=1e-13, atol=1e-30)
    slope = grad(lambda rate: Matrix([[-rate, rate], [0, -1e17]]).expm()[0, 0])(2.0)
    assert_close(slope, -math.exp(-2), rtol=1e-13)


def test_an_expm_that_hangs_on_the_last_bits():
    exchange = Matrix([[-1, 1], [1, -1]])
    assert_close((1e6 * exchange).expm(), np.full((2, 2), 0.5), rtol=1e7 * EPS)
    with pytest.warns(RuntimeWarning, match="ill-conditioned"):
        assert_close((1e12 * exchange).expm(), np.full((2, 2), 0.5), rtol=1e13 * EPS)
    for A in (1e17 * exchange, 1e30 * exchange, Matrix([[0, -1e18], [1e18, 0]])):
        with pytest.raises(LinAlgError, match="would be rounding error"):
            A.expm()


def exact_rref(a):
    rows, top = [[Fraction(x) for x in row] for row in a.tolist()], 0
    for j in range(a.shape[1]):
        if (i := next((i for i in range(top, len(rows)) if rows[i][j]), None)) is not None:
            pivot, rows[i] = [x / rows[i][j] for x in rows[i]], rows[top]
            rows = [[x - row[j] * p for x, p in zip(row, pivot, strict=True)] for row in rows]
            rows[top], top = pivot, top + 1
    return np.array(rows, float)


@pytest.mark.parametrize("bits", [0, 60])
def test_rref_has_the_exact_pivots_and_zeros(bits):
    rng = np.random.default_rng(bits)
    for _ in range(200):
        m, n, k = rng.integers(1, 8, 3)
        u, v = (rng.integers(-5, 6, s) * (rng.random(s) < 0.7) for s in [(m, k), (k, n)])
        rows, columns = (rng.integers(-bits, bits + 1, side) for side in (m, n))
        a = np.ldexp(u @ v, rows[:, None] + columns)
        assert_close(Matrix(a).rref(), exact_rref(a), ulps=2)


def test_rref_of_decimals_stacks_and_nothing():
    assert_close(
        (Matrix.arange(1, 10).reshape(3, 3) / 10).rref(), [[1, 0, -1], [0, 1, 2], [0, 0, 0]]
    )
    assert_close(Matrix([[1, 1, 0], [1, 1 + 2**-20, 1]]).rref(), [[1, 0, -(2**20)], [0, 1, 2**20]])
    assert Matrix([[[0, 2]], [[0, 0]]], "float32").rref() == [[[0, 1]], [[0, 0]]]
    assert Matrix.zeros(0, 3).rref().shape == (0, 3)


@given(SQUARE)
def test_complex_eigenvectors(A):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*defective")
        values, vectors = A.eig(complex=True)
    assert values.dtype == vectors.dtype == np.promote_types(A.dtype, np.complex64)
    bound = 64 * len(A) * np.finfo(A.dtype).eps * A.norm() + np.finfo(A.dtype).tiny
    assert_close(np.asarray(A) @ vectors, vectors * values, atol=bound)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("block", [2, 3])
def test_a_defective_root_stays_real_and_warns(block, dtype):
    rng = np.random.default_rng(block)
    jordan = np.diag([2.0] * block + [5]) + np.diag([1.0] * (block - 1) + [0], 1)
    for _ in range(100):
        lower, upper = rng.integers(-2, 3, (2, block + 1, block + 1))
        p = (np.tril(lower, -1) + np.eye(block + 1)) @ (np.triu(upper, 1) + np.eye(block + 1))
        A = Matrix(np.rint(p @ jordan @ np.linalg.inv(p)), dtype)
        with pytest.warns(RuntimeWarning, match="defective"):
            values, V = A.eig()
        assert A.eigvals().dtype == dtype
        assert_close(values.sort(), np.diag(jordan), atol=(1e4 * EPS) ** (1 / block))
        assert_close(A * V, V.hadamard(values), atol=100 * np.finfo(dtype).eps * A.norm())


@pytest.mark.parametrize(
    "rows", [[[1, -1e-9], [1e-9, 1]], [[0, 1], [-1e-12, 0]], [[1, 1], [-1e-10, 1]]]
)
def test_a_slight_rotation_stays_complex(rows):
    assert Matrix(rows).eigvals().imag.all()
    assert Matrix(rows).eig(complex=True).eigenvalues.imag.all()


def test_close_or_repeated_roots_are_not_defective():
    for rows in ([[1, 1], [0, 1.001]], np.eye(3), np.zeros((2, 2)), np.ones((4, 4))):
        assert Matrix(rows).eig().eigenvectors.rank() == len(rows)
    with pytest.warns(RuntimeWarning, match="matrix 1 of the stack is defective"):
        Matrix([np.eye(2), [[1, 1], [0, 1]]]).eig()
