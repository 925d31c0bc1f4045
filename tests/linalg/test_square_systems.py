"""inv, solve, det and rank: exact answers, the verdict on singularity, and the warnings."""

import math

import mpmath
import numpy as np
import pytest
from numpy.linalg import LinAlgError

from fwmatrix import Matrix
from fwmatrix.testing import assert_close

pytestmark = pytest.mark.filterwarnings("error")

DTYPES = ["float64", "float32"]
EPS = 2.0**-52
ONE_TO_NINE = [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
SINGULAR = [
    ONE_TO_NINE,
    [[3, 2, 1], [2, 2, 0], [1, 0, 1]],
    [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]],
    [[16, 2, 3, 13], [5, 11, 10, 8], [9, 7, 6, 12], [4, 14, 15, 1]],
    [[1, 2, 3], [4, 0, 0], [5, 0, 0]],
    [[1, 2], [0, 0]],
    [[0]],
]


def hilbert(n, dtype="float64"):
    return Matrix(1 / (np.arange(n)[:, None] + np.arange(n) + 1), dtype)


def patterned(kind, n, rng):
    """Diagonally dominant by a factor of two, and then shuffled."""
    i, j = np.indices((n, n))
    mask = {
        "dense": True,
        "lower": i > j,
        "arrow": (i == 0) | (j == 0),
        "tridiagonal": abs(i - j) == 1,
        "sparse": rng.random((n, n)) < 0.3,
        "graded": 10.0 ** -rng.integers(0, 12, (n, n)),
    }[kind]
    a = rng.uniform(-1, 1, (n, n)) * mask * (i != j)
    a += np.diag(2 * abs(a).sum(1) + 1)
    return a[rng.permutation(n)][:, rng.permutation(n)]


def test_exercises_come_out_in_round_numbers():
    A = Matrix([[1, 2, 3], [0, 1, 4], [5, 6, 0]])
    assert A.inv().tolist() == [[-24, 18, 5], [20, -15, -4], [-5, 4, 1]]
    assert A.inv() == A**-1
    assert A.inv() * A.inv() == A**-2
    assert A.solve([7, 12, 5]).tolist() == [73, -60, 18]
    assert A.solve([4, 4, 5]).tolist() == [1, 0, 1]
    assert A.det() == 1
    assert Matrix([[1, 2], [3, 4]]).det() == -2
    assert Matrix([[0.5, 7], [0.25, 3]]).det() == -0.25


def test_zeros_of_an_inverse_are_exact():
    rng = np.random.default_rng(0)
    for _ in range(50):
        lower, upper = rng.integers(-2, 3, (2, 4, 4))
        a = (np.tril(lower, -1) + np.eye(4)) @ (np.triu(upper, 1) + np.eye(4))
        assert Matrix(a).inv() == np.rint(np.linalg.inv(a))


def test_whole_numbers_have_an_exact_determinant():
    rng = np.random.default_rng(0)
    for n in range(1, 8):
        stack = rng.integers(-9, 10, (12, n, n))
        with mpmath.workdps(50):
            exact = [int(mpmath.nint(mpmath.det(mpmath.matrix(a.tolist())))) for a in stack]
        assert Matrix(stack).det().tolist() == exact


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", SINGULAR)
def test_all_methods_agree_on_what_is_singular(rows, dtype):
    A, n = Matrix(rows, dtype), len(rows)
    for call in (A.inv, lambda: A.solve([1] * n), lambda: A**-1):
        with pytest.raises(LinAlgError, match=f"singular to {dtype}"):
            call()
    assert (A.det(), A.rank(), A.cond()) == (0, n - 1, math.inf)
    assert A.null_space().shape == (n, 1)
    assert round((A.pinv() * A).trace()) == n - 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_rounded_product_of_low_rank_is_singular(dtype):
    rng = np.random.default_rng(0)
    for n in [*range(2, 12), 40, 90]:
        A = Matrix(rng.normal(size=(n, n - 1)), dtype) * Matrix(rng.normal(size=(n - 1, n)), dtype)
        assert A.rank() == n - 1


def test_badly_scaled_is_not_singular():
    assert (1e-20 * Matrix.identity(3)).inv() == Matrix.identity(3) / 1e-20
    D = Matrix.diag([1, 1e-20])
    assert D.inv() == D.pinv() == Matrix.diag([1, 1 / 1e-20])
    assert (D.rank(), D.det(), D.cond()) == (2, 1e-20, 1 / 1e-20)
    assert Matrix.diag([1e-200, 1e200]).solve([1, 1]) == [1 / 1e-200, 1 / 1e200]


@pytest.mark.parametrize("shift", [5000, 1e30])
def test_a_float32_translation(shift):
    T = Matrix.identity(4, dtype="float32")
    T[:3, 3] = shift
    for A in (T, T.T):
        assert A.inv() == 2 * Matrix.identity(4) - A
        assert (A.rank(), A.det()) == (4, 1)


@pytest.mark.parametrize(("dtype", "bits"), [("float64", 480), ("float32", 40)])
@pytest.mark.parametrize("kind", ["dense", "lower", "arrow", "tridiagonal", "sparse", "graded"])
def test_scaling_changes_neither_verdict_nor_accuracy(kind, dtype, bits):
    rng = np.random.default_rng(0)
    for n in (2, 3, 5, 8, 12):
        a = patterned(kind, n, rng).astype(dtype).astype(float)
        with mpmath.workdps(200):
            exact = mpmath.matrix(a.tolist())
            inverse, det = np.array((exact**-1).tolist(), float), float(mpmath.det(exact))
        inverse[abs(inverse) < 1e-150] = 0
        for _ in range(3):
            rows, columns = rng.integers(-bits, bits, (2, n))
            A = Matrix(np.ldexp(a, rows[:, None] + columns), dtype)
            # A backward error of (n + 1) eps in each element moves X by that times |X| |A| |X|.
            reach = (n + 1) * np.finfo(dtype).eps * abs(inverse) @ abs(a) @ abs(inverse)
            undo = -columns[:, None] - rows
            bound = np.ldexp(reach, undo).max(0) + np.finfo(dtype).smallest_subnormal
            assert_close(A.inv(), np.ldexp(inverse, undo), atol=bound)
            assert A.rank() == n
            # The scales cancel in the determinant, whose logarithm is a sum of n terms up to n.
            B = Matrix(np.ldexp(a, rows[:, None] - rng.permutation(rows)), dtype)
            assert_close(B.det(), det, rtol=np.finfo(dtype).eps + 8 * n * n * EPS)


def test_scaling_does_not_change_the_rank():
    rng = np.random.default_rng(0)
    for trial in range(200):
        m, n, k = rng.integers(1, 9, 3)
        u, v = (rng.integers(-5, 6, s) * (rng.random(s) < 0.6) for s in [(m, k), (k, n)])
        a = (u @ v)[:, :m] if trial % 2 else u @ v
        rows, columns = (10.0 ** rng.integers(-150, 151, side) for side in a.shape)
        assert Matrix(rows[:, None] * a * columns).rank() == np.linalg.matrix_rank(a)


def test_a_triangular_matrix_is_regular_however_its_inverse_grows():
    L = Matrix(np.eye(80) - np.tri(80, k=-1))
    assert (L.rank(), L.det(), L.inv()[-1, 0], L.T.inv()[0, -1]) == (80, 1, 2**78, 2**78)


def test_growth_in_the_lu_does_no_harm():
    a = np.eye(120) - np.tri(120, k=-1)
    a[:, -1] = np.linspace(1, 1.9, 120)
    x = np.random.default_rng(0).uniform(-1, 1, 120)
    assert_close(Matrix(a).solve(a @ x), x, atol=120 * EPS * np.linalg.cond(a))


@pytest.mark.parametrize(
    "call",
    [
        lambda A: A.inv(),
        lambda A: A**-1,
        lambda A: A.solve([1] * len(A)),
        lambda A: A.lstsq([1] * len(A)),
        lambda A: A.pinv(),
        lambda A: A.det(),
    ],
)
@pytest.mark.parametrize(("n", "dtype"), [(10, "float64"), (5, "float32")])
def test_ill_conditioning_warns_at_the_callers_line(call, n, dtype):
    call(hilbert(n - 2, dtype))
    with pytest.warns(RuntimeWarning, match=r"condition number \d\.\de\+\d\d.*digit") as caught:
        call(hilbert(n, dtype))
    assert [(w.filename, w.lineno) for w in caught] == [(__file__, call.__code__.co_firstlineno)]


def test_float32_is_judged_by_its_own_precision():
    A = Matrix([[1, 1], [1, 1 + 2**-22]], "float32")
    assert (A.rank(), A.astype("float64").rank()) == (1, 2)


@pytest.mark.parametrize("rows", [[[1, 1], [1, 1 + EPS]], [[1e8 + 1, 1e8], [1e8, 1e8 - 1]]])
def test_a_determinant_within_rounding_of_zero_is_zero(rows):
    assert (Matrix(rows).det(), Matrix(rows).rank()) == (0, 1)


def test_a_small_determinant_that_keeps_digits_is_not():
    with pytest.warns(RuntimeWarning, match="ill-conditioned"):
        assert Matrix([[1e6 + 1, 1e6], [1e6, 1e6 - 1]]).det() == -1


def test_a_graphs_laplacian():
    ring = 2 * np.eye(30) - np.roll(np.eye(30), 1, 0) - np.roll(np.eye(30), -1, 0)
    assert Matrix(ring).det() == 0
    assert Matrix(ring[1:, 1:]).det() == 30  # the ring's spanning trees
    assert Matrix.zeros(30, 30).det() == 0


@pytest.mark.parametrize("n", range(1, 7))
def test_each_right_side_of_a_small_system_is_solved_and_checked_as_if_alone(n):
    a = Matrix.normal(n, n, seed=n) + 4 * Matrix.eye(n)
    for sides in range(2, 9):
        b = Matrix.normal(n, sides, seed=sides)
        assert a.solve(b).T.tolist() == [a.solve(column).tolist() for column in b.T]
        for column in range(sides):
            spoiled = b.copy()
            spoiled[-1, column] = math.nan
            with pytest.raises(LinAlgError, match="non-finite"):
                a.solve(spoiled)


def test_results_out_of_range_are_refused():
    with pytest.raises(LinAlgError, match=r"1e-400 in size, underflows float64.*slogdet"):
        (Matrix.identity(200) / 100).det()
    with pytest.raises(LinAlgError, match="1e40 in size, overflows float32"):
        Matrix.diag([1e20, -1e20], dtype="float32").det()
    with pytest.raises(LinAlgError, match="overflows float64"):
        Matrix([[1e-320]]).inv()
    assert Matrix.diag([2.0**900, 2.0**900, 2.0**-900, 2.0**-900]).det() == 1


def test_a_stack_names_the_matrix_at_fault():
    stack = Matrix([np.eye(3), 2 * np.eye(3), ONE_TO_NINE, np.zeros((3, 3))])
    assert stack.rank().tolist() == [3, 3, 2, 0]
    assert stack.det() == [1, 8, 0, 0]
    assert stack.cond() == [1, 1, math.inf, math.inf]
    with pytest.raises(LinAlgError, match="matrix 2 of the stack is singular"):
        stack.inv()
    with pytest.warns(RuntimeWarning, match="matrix 1 of the stack is ill-conditioned"):
        Matrix([np.eye(10), hilbert(10)]).inv()
