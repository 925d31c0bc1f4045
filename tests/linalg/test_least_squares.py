"""lstsq, pinv and null_space, against certified values and mpmath."""

import re

import mpmath
import numpy as np
import pytest
from numpy.linalg import LinAlgError

from fwmatrix import Matrix
from fwmatrix.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")

EPS = 2.0**-52


def digits(actual, expected):
    """The correct digits of the worst coefficient."""
    return -np.log10(max(abs(np.asarray(actual) / expected - 1).max(), EPS / 2))


def exact_pinv(left, right):
    """Of left * right, where both have full rank."""
    f, g = mpmath.matrix(left.tolist()), mpmath.matrix(right.tolist())
    return g.T * (g * g.T) ** -1 * (f.T * f) ** -1 * f.T


def floats(m):
    return np.array(m.tolist(), float)


@pytest.mark.parametrize(("name", "degree"), [("Norris", 1), ("Pontius", 2), ("Longley", 1)])
def test_nist(shared_data, name, degree):
    path = shared_data / "nist" / f"{name}.dat"
    rows = [line.split() for line in path.read_text().splitlines()[:60]]
    certified = [float(row[1]) for row in rows if len(row) == 3 and row[0][1:].isdigit()]
    data = np.loadtxt(path, skiprows=60)
    y, x = data[:, 0], data[:, 1:]
    A = Matrix(np.hstack([np.ones((len(y), 1)), *(x ** (k + 1) for k in range(degree))]))
    correct = digits(A.lstsq(y), certified)
    print(f"{name}: {correct:.1f} digits")
    assert correct >= 10


@pytest.mark.parametrize(("low", "high", "degree"), [(-9, -3, 10), (0, 20, 10), (1990, 2020, 3)])
def test_polynomial_fits_keep_more_digits_than_qr(low, high, degree):
    rng = np.random.default_rng(0)
    x = rng.uniform(low, high, 82)
    a, y = np.vander(x, degree + 1), np.sin(x) + rng.normal(0, 0.01, 82)
    with mpmath.workdps(80):
        exact = floats(exact_pinv(a, np.eye(degree + 1)) * mpmath.matrix(y.tolist()))[:, 0]
    q, r = np.linalg.qr(a)
    by_qr = digits(np.linalg.solve(r, q.T @ y), exact)
    assert Matrix(a).rank() == degree + 1
    assert digits(Matrix(a).lstsq(y), exact) >= max(by_qr, 10)


@pytest.mark.parametrize("bits", [1, 12, 40, 240])
def test_the_shortest_solution_at_any_rank_and_scaling(bits):
    rng = np.random.default_rng(bits)
    for _ in range(60):
        m, n = rng.integers(1, 8, 2)
        k = rng.integers(1, min(m, n) + 1)
        u, v = (rng.integers(-5, 6, s) * (rng.random(s) < 0.7) * 1.0 for s in [(m, k), (k, n)])
        if np.linalg.matrix_rank(u @ v) < k:
            continue
        rows, columns = (rng.integers(-bits, bits, side) * rng.integers(2) for side in (m, n))
        A, b = Matrix(np.ldexp(u @ v, rows[:, None] + columns)), rng.normal(size=m)
        with mpmath.workdps(900):
            exact = exact_pinv(np.ldexp(u, rows[:, None]), np.ldexp(v, columns))
            inverse, x = floats(exact), floats(exact * mpmath.matrix(b.tolist()))[:, 0]
        # The plain SVD, used up to a condition number of 1000, is the least accurate route.
        bound = 1000 * max(m, n) * EPS * abs(inverse).max()
        assert_close(A.pinv(), inverse, atol=bound)
        assert_close(A.lstsq(b), x, atol=bound * abs(b).sum())
        N, sizes = A.null_space(), np.linalg.svdvals(A)
        kept = (sizes > 16 * EPS * sizes[0]).sum()
        assert kept <= k
        assert_close(N.T * N, np.eye(n - kept), atol=4 * n * EPS)
        assert_close(A * N, np.zeros((m, n - kept)), atol=(16 + 8 * n) * EPS * sizes[0])


def test_a_scaling_that_rests_on_a_negligible_column():
    a = np.array(
        [
            [0, 4, -1, -1, 2, 0],
            [0, 8, -5, -2, 1, 0],
            [0, 0, 12, 0, 12, 0],
            [4, -2, 8, 2, 2, 0],
            [0, 4, 4, -21, -1, 0],
            [0, 12, -12, -3, -3, 0],
            [20, -4, -19, -3, -18, 4.0],
        ]
    )
    rows, columns = np.array([[-236, -208, -67, 0, 86, -66, -32]]).T, [145, 92, 63, 145, 233, -202]
    a = np.ldexp(a, rows + columns)
    with mpmath.workdps(900):  # the limit of ridge regression
        m = mpmath.matrix(a.tolist())
        exact = floats((m.T * m + mpmath.mpf(10) ** -400 * mpmath.eye(6)) ** -1 * m.T)
    assert_close(Matrix(a).pinv(), exact, atol=1000 * EPS * abs(exact).max())


def test_a_null_space_has_a_cutoff():
    A = Matrix([[1, 1], [1, 1 + 1e-13]])
    assert A.null_space().shape == (2, 0)
    assert A.null_space(rcond=1e-10).shape == (2, 1)
    assert Matrix.diag([1, 1e-20]).null_space() == [[0], [1]]
    assert Matrix.diag([1, 1e-20]).null_space(rcond=0).shape == (2, 0)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", [2, 3, 5, 30])
def test_an_eigenvalue_has_its_eigenvector(n, dtype):
    rng, identity = np.random.default_rng(n), Matrix.identity(n, dtype=dtype)
    for trial in range(40):
        a = rng.normal(size=(n, n))
        if trial % 2:  # a state on its own leaves a row and a column of rounding error
            a[0, 1:] = a[1:, 0] = 0
        A = Matrix(a + a.T, dtype)
        values, vectors = A.eigh()
        for i in (0, n // 2, n - 1):
            N = (A - values[i] * identity).null_space()
            assert N.shape == (n, 1)
            assert_close(abs(N[:, 0] @ vectors[:, i]), 1, atol=1e-4)


def test_shortest_is_measured_in_the_given_units():
    assert_close(Matrix([[1, 1000]]).lstsq([1000001]), [1, 1000], ulps=8)
    # Two equal, large columns share their coefficient, and a small one keeps its own.
    A = Matrix([[1e20, 1e20, 1], [2e20, 2e20, -1], [3e20, 3e20, 5]])
    assert_close(A.lstsq([5, 1, 21]), [1e-20, 1e-20, 3], ulps=16)


def test_an_exact_fit_comes_out_in_round_numbers():
    A = Matrix([[1, t, t * t, t**3] for t in range(-2, 6)])
    for x in ([3, 0, -2, 0], [0, 0, 0, 1], [0, 5, 0, 0]):
        assert A.lstsq(A * x) == x


def test_a_heavy_row_acts_as_a_constraint():
    A = Matrix([[1, 0], [0, 1], [1e30, 1e30]])
    assert_close(A.lstsq([1, 2, 5e30]), [2, 3], ulps=8)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_many_rows_neither_hide_nor_invent_rank(dtype):
    groups = np.eye(3)[np.random.default_rng(0).integers(3, size=100_000)]
    A = Matrix(np.column_stack([np.ones(len(groups)), groups]) / 10, dtype)
    assert (A.rank(), A[:, 1:].rank(), A.T.rank()) == (3, 3, 3)


def test_a_cutoff_is_on_the_unscaled_singular_values():
    A = Matrix.diag([100, 1e-3])
    assert (A.rank(tol=1e-2), A.rank(tol=1e-4), A.rank(rtol=1e-4)) == (1, 2, 1)
    assert A.pinv(rcond=1e-4) == [[0.01, 0], [0, 0]]
    assert A.lstsq([100, 1], rcond=1e-4) == [1, 0]
    assert abs(A.null_space(rcond=1e-4)) == [[0], [1]]
    with pytest.raises(ValueError, match="not both"):
        A.rank(tol=1, rtol=1)
    with pytest.raises(ValueError, match="rcond must be 0 or more"):
        A.pinv(rcond=-1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("first", [[1, 2, 4], [1, 2, 3]])
def test_a_column_of_rounding_error_is_refused(first, dtype):
    constants = (Matrix([[x, k / 10] for x in first], dtype) for k in range(1, 99))
    centred = next(A for T in constants if (A := T - T.mean(0))[0, 1])
    for call in (lambda: centred.lstsq(first), centred.pinv):
        with pytest.raises(LinAlgError, match=r"column 1 .* rounding error.*rcond=") as caught:
            call()
    rcond = float(re.search(r"rcond=(\S+)", str(caught.value))[1])
    assert_close(centred.lstsq(first, rcond=rcond), [1, 0], atol=1e-5)


@pytest.mark.parametrize("factor", [1, 1 / 3])
@pytest.mark.parametrize(("unit", "shape"), [(1, (100, 3)), (1e9, (100, 3)), (1, (7, 20))])
def test_centred_data_is_refused_in_any_form(unit, shape, factor):
    data = unit * np.random.default_rng(0).normal(size=shape)
    data[:, 1] = unit * (1 / 9)
    data -= data.mean(0)
    data[:, 1] = data[0, 1] or np.spacing(unit / 9)
    A = Matrix(data * factor)
    with pytest.raises(LinAlgError, match=r"column 1 .* rounding error"):
        A.lstsq(np.arange(len(A)))
    if shape[0] > shape[1]:
        with pytest.raises(LinAlgError, match=r"row 1 .* rounding error"):
            A.T.pinv()


def test_rounding_error_that_adds_no_rank_is_harmless():
    assert_close(Matrix([[1 / 3, 2.0**-54]]).lstsq([1]), [3, 0], atol=8 * EPS)


def test_a_direction_that_keeps_no_digit_is_left_out():
    A = Matrix([[1, 1], [1, 1 + 70 * EPS], [1, 1 - 70 * EPS]] + [[1, 1]] * 20)
    assert A.rank() == 2 and A.cond() > 1e14
    assert_close(A.lstsq([2, 3, 1] + [2] * 20), [1, 1], atol=1e-12)


def test_a_column_in_small_units_is_data():
    t = np.array([1.0, 2, 4])
    assert_close(Matrix([t / 3, t**2 * 1e-20]).T.lstsq(t + t**2), [3, 1e20], ulps=64)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [(4, 4), (6, 9), (9, 6), (40, 40)])
def test_a_clear_gap_settles_the_rank(shape, dtype):
    rng = np.random.default_rng(0)
    for k in (1, min(shape) // 2, min(shape) - 1):
        a = (rng.normal(size=(shape[0], k)) @ rng.normal(size=(k, shape[1]))).astype(dtype)
        A, eps = Matrix(a), np.finfo(dtype).eps
        N, expected = A.null_space(), np.linalg.pinv(a.astype(float), rtol=100 * eps)
        assert (A.rank(), N.shape[1]) == (k, shape[1] - k)
        assert_close(A * N, np.zeros((len(a), N.shape[1])), atol=16 * eps * A.norm())
        assert_close(
            A.pinv(), expected, atol=16 * eps * A.norm() * np.abs(expected).sum(1).max() ** 2
        )


def test_rank_hidden_behind_a_large_row_and_column():
    A = Matrix([[1, 1, 1, 1], [1, 1, 1e-20, 2e-20], [1, 1, 3e-20, 1e-20]])
    assert A.rank() == 3
