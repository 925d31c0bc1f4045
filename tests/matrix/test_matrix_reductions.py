import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy_oracle import ANY_FLOAT, any_matrix, assert_same, gamma

from fwmatrix import Matrix
from fwmatrix.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on empty means


def every_reduction(ndim):
    subsets = [c for n in range(ndim + 1) for c in itertools.combinations(range(ndim), n)]
    for axis in (None, *range(-ndim, ndim), *subsets[:: 1 + len(subsets) // 9]):
        yield {"axis": axis}
        yield {"axis": axis, "keepdims": True}


@given(any_matrix())
def test_sum_and_mean(A):
    # The sums are exact, so a mean is one correctly rounded division.
    for options in every_reduction(A.ndim):
        assert_same(A.sum(**options), np.asarray(A).sum(**options))
        assert_same(A.mean(**options), np.asarray(A).mean(**options))


@given(any_matrix(ANY_FLOAT, min_side=1))
def test_extremes(A):
    for options in every_reduction(A.ndim):
        assert_same(A.max(**options), np.asarray(A).max(**options))
        assert_same(A.min(**options), np.asarray(A).min(**options))


@given(
    any_matrix(st.sampled_from([0, 1, 2, -np.inf, np.inf]), min_side=1)
    | any_matrix(ANY_FLOAT, min_side=1)
)
def test_the_first_extreme_or_nan_is_located(A):
    for axis in (None, *range(-A.ndim, A.ndim)):
        np.testing.assert_array_equal(A.argmax(axis), np.asarray(A).argmax(axis), strict=True)
        np.testing.assert_array_equal(A.argmin(axis), np.asarray(A).argmin(axis), strict=True)
    assert type(A.argmax()) is int


@given(any_matrix(min_side=1), st.sampled_from([0, 1]))
def test_variance(A, ddof):
    # A deviation takes two roundings, so its square five; then up to n for the sum and quotient,
    # and one for a root. Deviations sum to zero, so an error in the mean adds only its square, and
    # whole numbers that are all equal have an exact mean. Twice that, for NumPy's own error.
    rtol = 2 * gamma(A.size + 6, A.dtype)
    a = np.array(A, np.float64)
    for options in every_reduction(A.ndim):
        assert_close(A.var(ddof=ddof, **options), a.var(ddof=ddof, **options), rtol=rtol)
        assert_close(A.std(ddof=ddof, **options), a.std(ddof=ddof, **options), rtol=rtol)


def test_variance_under_a_large_mean():
    assert Matrix([2**24 - 1, 2**24 - 2], "float32").var() == 0.25


def test_a_reduction_never_returns_its_operand():
    A = Matrix([[1, 2]])
    for name in ("sum", "mean", "max", "min", "var", "std"):
        for options in every_reduction(2):
            assert not np.shares_memory(getattr(A, name)(**options), A)
    assert A.tolist() == [[1, 2]]


def test_empty_axes():
    A = Matrix.zeros(0, 3)
    assert_same(A.sum(axis=0), np.zeros(3))
    assert_same(A.mean(axis=0), np.full(3, np.nan))
    assert_same(A.var(), np.nan)
    assert_same(A.max(axis=1), np.zeros(0))
    assert A.argmax(axis=1).shape == (0,)
    for reduce in (A.max, A.min, A.argmax, A.argmin):
        for axis in (None, 0):
            with pytest.raises(ValueError, match="empty"):
                reduce(axis)


@pytest.mark.parametrize(
    ("axis", "error", "message"),
    [
        (2, np.exceptions.AxisError, "no axis 2"),
        (-3, np.exceptions.AxisError, "no axis -3"),
        ((0, -2), ValueError, "twice"),
        (1.0, TypeError, "integer"),
    ],
)
def test_bad_axes(axis, error, message):
    with pytest.raises(error, match=message):
        Matrix.ones(2, 2).sum(axis)


@pytest.mark.usefixtures("simd_level")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [5, 16, 63, 64, 131, 700])
def test_the_first_of_equal_extremes_is_found_at_each_place(n, dtype):
    from_here_on = Matrix.ones(n, n, dtype=dtype).triu()
    for rows in (from_here_on, Matrix.identity(n, dtype=dtype)):
        assert rows.argmax(1).tolist() == (-rows).argmin(1).tolist() == list(range(n))
