"""Shapes, dtypes and types, with NumPy as the oracle; bad input; the docstrings and the sample."""

import doctest
import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.linalg import LinAlgError

from fwmatrix import Matrix, _linalg
from fwmatrix.testing import LAYOUTS, assert_close, with_layout

pytestmark = pytest.mark.filterwarnings("error")

DTYPES = ["float64", "float32"]
NAMES = [method.__name__ for method in _linalg.METHODS]
SQUARE_ONLY = ["det", "inv", "eigh", "eig", "eigvals", "cholesky"]
ANY_SHAPE = ["pinv", "rank", "trace", "norm", "qr", "svd"]
ORACLES = {
    "rank": np.linalg.matrix_rank,
    "svd": lambda a: np.linalg.svd(a, full_matrices=False),
}


def well_conditioned(shape, dtype="float64"):
    """Symmetric and positive definite if square. The condition number is below 3."""
    a = np.random.default_rng(0).uniform(-0.5, 0.5, shape)
    if shape[-1] == shape[-2]:
        a = (a + a.mT) / 2
    return (a + max(shape[-2:]) * np.eye(*shape[-2:])).astype(dtype)


def assert_like_numpy(ours, theirs):
    if isinstance(theirs, tuple):
        assert ours._fields == theirs._fields
        for pair in zip(ours, theirs, strict=True):
            assert_like_numpy(*pair)
        return
    if isinstance(ours, Matrix | np.ndarray):
        assert ours.dtype == theirs.dtype
    else:
        assert type(ours) in (int, float)
    assert_close(np.asarray(ours, theirs.dtype), theirs)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SQUARE_ONLY + ANY_SHAPE)
def test_like_numpy(name, dtype):
    shapes = [(1, 1), (4, 4), (40, 40), (3, 4, 4), (1, 2, 2), (0, 0), (0, 3, 3), (2, 0, 0)]
    if name in ANY_SHAPE:
        shapes += [(5, 3), (3, 5), (2, 5, 3), (0, 3), (3, 0), (0, 3, 2)]
    for shape, layout in zip(shapes, LAYOUTS * 3, strict=False):
        a = well_conditioned(shape, dtype) / max(*shape[-2:], 1)
        A = with_layout(a, layout)
        if name == "rank" and a.size == 0:
            expected = np.zeros(shape[:-2], int)
        else:
            expected = ORACLES.get(name, getattr(np.linalg, name, None))(a)
        assert_like_numpy(getattr(A, name)(), expected)
        assert a == A


@pytest.mark.parametrize("a_dtype", DTYPES)
@pytest.mark.parametrize("b_dtype", DTYPES)
@pytest.mark.parametrize("a_shape", [(3, 3), (1, 3, 3), (2, 3, 3)])
@pytest.mark.parametrize("b_shape", [(3,), (3, 1), (3, 3), (3, 0), (1, 3, 4), (2, 3, 4)])
def test_right_sides_broadcast_and_promote(a_shape, b_shape, a_dtype, b_dtype):
    a = well_conditioned(a_shape, a_dtype)
    b = np.random.default_rng(1).normal(size=b_shape).astype(b_dtype)
    assert_like_numpy(Matrix(a).solve(b), np.linalg.solve(a, b))
    assert_like_numpy(Matrix(a).lstsq(Matrix(b)), np.linalg.solve(a, b))


def test_empty_and_zero_systems():
    assert Matrix.zeros(0, 0).solve([]).shape == (0,)
    assert Matrix.zeros(0, 2).lstsq([]) == Matrix.zeros(3, 2).lstsq([1, 2, 3]) == [0, 0]
    assert Matrix.zeros(2, 0).lstsq([1, 2]).shape == (0,)
    assert Matrix.zeros(0, 2).null_space() == Matrix.zeros(3, 2).null_space() == np.eye(2)
    assert Matrix.identity(2).null_space().shape == (2, 0)
    assert (Matrix([0, 0]).rank(), Matrix([0, 3]).rank(), Matrix([]).rank()) == (0, 1, 0)


@pytest.mark.parametrize("order", [None, "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf])
def test_matrix_norms_and_conditions(order):
    stack = np.random.default_rng(0).normal(size=(2, 4, 4)) + 4 * np.eye(4)
    assert_like_numpy(Matrix(stack[0]).norm(order), np.linalg.norm(stack[0], order))
    assert_like_numpy(Matrix(stack).norm(order, (1, 2)), np.linalg.norm(stack, order, (1, 2)))
    assert_like_numpy(Matrix(stack).cond(order), np.linalg.cond(stack, order))
    if order in (None, 2, -2):
        assert_like_numpy(Matrix(stack[0, :3]).cond(order), np.linalg.cond(stack[0, :3], order))


@pytest.mark.parametrize("order", [None, 0, 1, 2, 3, 0.5, -1, -3, math.inf, -math.inf])
@pytest.mark.parametrize("scale", [1, 2.0**600, 2.0**-600])
def test_vector_norms_neither_overflow_nor_underflow(order, scale):
    a = np.random.default_rng(0).normal(size=(3, 4))
    factor = 1 if order == 0 else scale
    assert_like_numpy(Matrix(a[0] * scale).norm(order), np.linalg.norm(a[0], order) * factor)
    expected = np.linalg.norm(a, order, 0, keepdims=True) * factor
    assert_like_numpy(Matrix(a * scale).norm(order, axis=0, keepdims=True), expected)


def test_norm_and_trace_pass_nan_and_infinity_on():
    assert Matrix([1, math.inf]).norm() == math.inf
    assert math.isnan(Matrix([[math.nan]]).norm()) and math.isnan(Matrix([[math.nan]]).trace())


def test_options():
    a = well_conditioned((5, 3))
    assert_like_numpy(Matrix(a).qr("r"), np.linalg.qr(a, "r"))
    assert_like_numpy(Matrix(a).svd(full_matrices=True), np.linalg.svd(a))
    assert_like_numpy(Matrix(a).svd(compute_uv=False), np.linalg.svdvals(a))
    assert_like_numpy(Matrix(a).trace(-1), np.trace(a, -1))


def test_eigenvalues_are_complex_only_where_need_be():
    A = Matrix([[0, -1, 0], [1, 0, 0], [0, 0, 1e20]])
    assert A.eigvals().tolist() == [1j, -1j, 1e20]
    with pytest.raises(LinAlgError, match=r"complex eigenvalue 0\+1j.*numpy.linalg.eig"):
        A.eig()


def test_repeated_real_eigenvalues_stay_real():
    rng = np.random.default_rng(0)
    for n in list(range(3, 9)) * 60:
        u, v = rng.integers(1, 9, (2, n))
        for A in (Matrix(np.outer(u, v)), Matrix(np.outer(u, u) + np.eye(n))):
            values, V = A.eig()
            assert_close(A * V, V * Matrix.diag(values), atol=16 * n * 2.0**-52 * A.norm())
            assert A.eigvals().dtype == np.float64


@pytest.mark.parametrize("name", [*SQUARE_ONLY, "solve"])
def test_non_square(name):
    with pytest.raises(LinAlgError, match=rf"{name} needs .* shape \(2, 3\) is non-square"):
        getattr(Matrix.ones(2, 3), name)(*[[1, 2]] * (name == "solve"))


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("name", sorted(set(NAMES) - {"norm", "trace", "solve_triangular"}))
def test_non_finite(name, value):
    arguments = [[1, 2]] * (name in ("solve", "lstsq"))
    with pytest.raises(LinAlgError, match=rf"matrix is non-finite: it has {value} at \[1, 0\]"):
        getattr(Matrix([[1, 2], [value, 4]]), name)(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Matrix([1, 2]).inv(), "needs a matrix, not a vector"),
        (lambda: Matrix([[[1]], [[math.nan]]]).det(), "matrix 1 of the stack is non-finite"),
        (lambda: Matrix.identity(2).solve([1, math.inf]), r"b is non-finite: it has inf at \[1\]"),
        (lambda: Matrix.identity(2).solve([1, 2, 3]), r"b with 2 elements, not shape \(3,\)"),
        (lambda: Matrix.ones(3, 2).lstsq([[1, 2, 3]]), "b with 3 rows"),
        (lambda: Matrix.ones(2, 1, 1).solve(Matrix.ones(3, 1, 1)), "differ in length"),
        (lambda: Matrix([[1, 2], [3, 4]]).eigh(), r"asymmetric: \[0, 1\] is 2.0 but \[1, 0\] is 3"),
        (lambda: Matrix([[1e30, 0, 0], [0, 4, 1], [0, 2, 4]]).cholesky(), "asymmetric"),
        (lambda: Matrix([[[1]], [[-1]]]).cholesky(), "matrix 1 .* not positive definite"),
        (lambda: Matrix([[2, 2], [2, 2]]).cholesky(), "not positive definite"),
        (lambda: Matrix.ones(2, 2, 2).null_space(), "one matrix"),
        (lambda: Matrix.ones(2, 3).cond(1), "non-square"),
        (lambda: Matrix.ones(0, 0).cond(), "empty"),
        (lambda: Matrix.ones(2, 2).norm(3), "a matrix norm is"),
        (lambda: Matrix.ones(2, 2, 2).norm(1), r"axis=\(1, 2\)"),
        (lambda: Matrix.ones(2, 2).qr("raw"), "mode must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("dtype", DTYPES)
def test_asymmetry_from_rounding_is_accepted(dtype):
    B, weights = Matrix.normal(30, 6, seed=0, dtype=dtype), np.linspace(1, 2, 30, dtype=dtype)
    A = B.T * Matrix.diag(weights) * B
    assert A != A.T
    assert_close(A.cholesky() * A.cholesky().T, A)


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    for name in NAMES:
        for example in doctest.DocTestFinder().find(getattr(Matrix, name), name, module=False):
            runner.run(example)
    assert runner.tries > 0 and runner.failures == 0


def test_the_sample(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "samples" / "algebra.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "x = 2, y = 3, z = -1" in printed
    assert "is singular" in printed
