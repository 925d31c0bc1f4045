"""fwmatrix.testing: the strategies keep their promises, and assert_close can fail."""

import itertools
import re
import sys

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from fwmatrix import Matrix
from fwmatrix.testing import (
    LAYOUTS,
    assert_close,
    chains,
    invertible,
    matrices,
    orthogonal,
    positive_definite,
    shapes,
    with_layout,
)


def smallest(strategy, condition=lambda _: True):
    search = settings(max_examples=1000, derandomize=True, phases=[Phase.generate, Phase.shrink])
    return find(strategy, condition, settings=search)


def slack(A):
    """How far rounding can move a singular value, as a share of the largest.

    Up to two rotations are each made of fewer than n turns of every row, and a turn is good to 3
    eps; the products, the rounding to the dtype and LAPACK add a few n eps more.
    """
    return 16 * len(A) * np.finfo(A.dtype).eps


@given(shapes(min_dims=2, max_dims=3, min_side=1, max_side=4))
def test_shapes_keep_their_limits(shape):
    assert len(shape) in (2, 3)
    assert set(shape) <= {1, 2, 3, 4}


@given(matrices())
def test_default_matrices_are_small_and_moderate(A):
    sizes = np.abs(A)
    assert A.ndim == 2
    assert 1 <= min(A.shape) <= max(A.shape) <= 8
    assert ((sizes == 0) | (sizes >= 1e-3) & (sizes <= 100)).all()


@given(matrices((2, st.integers(40, 50), 9), dtype="float32", elements=st.integers(3, 5)))
def test_large_matrices_keep_to_their_options(A):
    assert (A.shape[::2], A.dtype) == ((2, 9), "float32")
    assert 40 <= A.shape[1] <= 50
    assert set(np.unique(A)) <= {3, 4, 5}


@pytest.mark.parametrize(
    ("strategy", "condition"),
    [
        (matrices(), lambda A: A.dtype == "float32"),
        (matrices(), lambda A: min(np.asarray(A).strides) < 0),
        (matrices(shapes()), lambda A: A.size == 0 and A.ndim == 3),
        (matrices(3, elements=st.floats()), lambda A: np.isnan(A).any()),
        (orthogonal(3), lambda Q: np.linalg.det(Q) < 0),
        (invertible(3, max_cond=1e6), lambda A: np.linalg.cond(A) > 1e4),
    ],
)
def test_hard_cases_are_reached(strategy, condition):
    search = settings(max_examples=2000, derandomize=True, phases=[Phase.generate])
    assert condition(find(strategy, condition, settings=search))


def test_layouts_differ_only_in_strides():
    values = np.arange(6, dtype="float32").reshape(2, 3)
    arrays = [np.asarray(with_layout(values, layout)) for layout in LAYOUTS]
    for array in arrays:
        np.testing.assert_array_equal(array, values, strict=True)
    assert [a.strides for a in arrays] == [(12, 4), (4, 8), (20, 4), (64, 8), (-12, -4)]
    padded = arrays[LAYOUTS.index("padded")]
    assert np.isnan(np.lib.stride_tricks.as_strided(padded, (2, 4))[:, 3]).all()
    with pytest.raises(ValueError, match="layout must be one of"):
        with_layout(values, "fortran")


@given(chains(3))
def test_chains_can_be_multiplied(chain):
    assert len(chain) == 3
    for A, B in itertools.pairwise(chain):
        assert (A.shape[1], A.dtype) == (B.shape[0], B.dtype)


@given(orthogonal())
def test_orthogonal(Q):
    assert Q.shape == (len(Q), len(Q))
    assert_close(np.linalg.svdvals(np.array(Q, "d")), np.ones(len(Q)), atol=slack(Q))


@given(invertible(max_cond=50))
def test_invertible(A):
    values = np.linalg.svdvals(np.array(A, "d"))
    assert A.shape == (len(A), len(A))
    assert 1 - 50 * slack(A) <= values.min() <= values.max() <= 50 + 50 * slack(A)


@given(positive_definite(max_cond=50))
def test_positive_definite(A):
    values = np.linalg.eigvalsh(np.array(A, "d"))
    assert A == A.T
    assert 1 - 50 * slack(A) <= values.min() <= values.max() <= 50 + 50 * slack(A)


@pytest.mark.parametrize("max_cond", [0.5, np.inf, np.nan])
def test_a_bad_max_cond(max_cond):
    with pytest.raises(ValueError, match="max_cond"):
        smallest(invertible(max_cond=max_cond))


def test_examples_shrink():
    A = smallest(matrices(), lambda A: A.max() >= 5)
    assert (A.tolist(), A.dtype) == ([[5]], "float64")
    A = smallest(matrices(), lambda A: len(A) > 2)
    assert Matrix.zeros(3, 1) == A
    assert np.asarray(A).flags.c_contiguous
    assert smallest(chains(), lambda pair: len(pair[1]) > 1) == ([[0, 0]], [[0], [0]])
    assert smallest(matrices((20, 20)), lambda A: A.size) == Matrix.zeros(20, 20)
    for square in (orthogonal, invertible, positive_definite):
        assert smallest(square(), lambda A: len(A) > 1) == Matrix.identity(2)


def test_a_failure_tells_the_layout():
    @given(matrices((2, 2), layout="reversed"))
    def fails(A):
        raise ArithmeticError

    with pytest.raises(ArithmeticError) as failure:
        fails()
    assert "the layout 'reversed'" in "".join(failure.value.__notes__)


def test_without_hypothesis_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    with pytest.raises(ModuleNotFoundError, match="pip install hypothesis"):
        from fwmatrix.testing import matrices  # noqa: F401


def test_the_worst_element_is_shown_with_its_ulps():
    actual = Matrix([[1 + 3 * 2**-23, 1024], [1 + 8 * 2**-23, 1024 + 4 * 2**-13]], "float32")
    with pytest.raises(AssertionError) as failure:
        assert_close(actual, [[1, 1024], [1, 1024]], ulps=2)
    assert str(failure.value).splitlines() == [
        "3 of 4 elements are not close; the worst is at [1, 0]",
        "  actual    1.000001",
        "  expected  1.0",
        "  off by    9.54e-07, which is 8 ULPs of float32",
        "  allowed   2.38e-07",
    ]


@pytest.mark.parametrize(
    ("expected", "inside", "outside", "options"),
    [
        (1.0, 1.0, 1 + 2**-52, {"ulps": 0}),
        (1.0, 1 + 2**-51, 1 + 3 * 2**-52, {"ulps": 2}),
        (1.0, np.float32(1 + 2**-22), np.float32(1 + 3 * 2**-23), {"ulps": 2}),
        (0.0, 5e-324, 1e-323, {"ulps": 1}),
        (-8.0, -10.0, -10.1, {"rtol": 0.25}),
        (8.0, 5.0, 4.9, {"rtol": 0.25, "atol": 1}),
        ([0, 0], [1, 2], [2, 1], {"atol": Matrix([1, 2])}),
        ([1, 0], [1, 100 * 2**-52], [1, 101 * 2**-52], {}),
        ([np.inf, 1], [np.inf, 1], [np.inf, 1.001], {}),
        (np.inf, np.inf, -np.inf, {"atol": np.inf}),
        (np.inf, np.inf, 1e308, {"rtol": 1}),
        (1e39, np.float32(np.inf), np.float64(np.inf), {}),
        (np.nan, np.nan, 1.0, {"atol": np.inf}),
        (1.0, 1.0, np.nan, {"atol": np.inf}),
        (1.0, 1.0, 2.0, {"atol": np.nan}),
        ([np.nan, 1], [np.nan, 1], [1, np.nan], {}),
        (np.ones((1, 2)), Matrix.ones(1, 2), Matrix.ones(2), {}),
        (np.ones((0, 2)), Matrix.ones(0, 2), Matrix.ones(2, 0), {}),
    ],
)
def test_either_side_of_each_bound(expected, inside, outside, options):
    assert_close(inside, expected, **options)
    with pytest.raises(AssertionError):
        assert_close(outside, expected, **options)


def test_nan_can_be_forbidden():
    with pytest.raises(AssertionError, match="actual    nan"):
        assert_close([np.nan], [np.nan], equal_nan=False)


@pytest.mark.parametrize("name", ["rtol", "atol", "ulps"])
def test_bad_bounds(name):
    with pytest.raises(ValueError, match=f"{name} must be 0 or more"):
        assert_close([1], [1], **{name: -1})
    with pytest.raises(ValueError, match=rf"{name} has shape \(2, 1\)"):
        assert_close([1, 2], [1, 2], **{name: [[1], [1]]})


def test_rtol_and_ulps_judge_each_element_by_itself():
    for bound in ({"rtol": 1e-5}, {"ulps": 100}):
        with pytest.raises(AssertionError, match=r"worst is at \[1\]"):
            assert_close(Matrix([1e6, 1], dtype="float32"), [1e6, -4], **bound)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_counterexample_is_printed_with_every_bit(dtype):
    failing = Matrix([[59.26386260986328, -0.0], [-np.inf, 1e-7 / 3]], dtype)

    @given(st.just(failing))
    def check(A):
        raise KeyError

    with pytest.raises(KeyError) as failure:
        check()
    rebuilt = eval(re.search(r"A=(Matrix.*\))", "".join(failure.value.__notes__))[1])
    assert np.asarray(rebuilt).tobytes() == np.asarray(failing).tobytes()


def test_complex_numbers_are_judged_by_their_distance():
    assert_close(Matrix([[0, -1], [1, 0]]).eigvals(), [1j, -1j])
    assert_close(np.complex64([1 + 1e-8j]), [1], ulps=1)
    assert_close([3 + 4j], [3 + 4.4j], rtol=0.1)
    with pytest.raises(
        AssertionError, match=r"actual    1j\n  expected  \(-0-1j\)\n  off by    2,"
    ):
        assert_close([1j], [-1j])


def test_a_tuple_is_compared_part_by_part():
    A = Matrix([[1, 2], [3, 4], [5, 6]])
    assert_close(A.svd(), np.linalg.svd(np.asarray(A), full_matrices=False))
    with pytest.raises(AssertionError, match="in part 1, 1 of 1 elements"):
        assert_close((A, A[0, :1]), (A, [2]))
    with pytest.raises(AssertionError, match="2 parts, but 1"):
        assert_close((A, A), [A])


@pytest.mark.parametrize(
    ("elements", "is_allowed"),
    [
        (st.floats(0, 1, exclude_min=True), lambda x: (x > 0) & (x <= 1)),
        (st.floats(1, 2, exclude_min=True, exclude_max=True), lambda x: (x > 1) & (x < 2)),
        (st.floats(0.7, 0.8) | st.floats(-0.8, -0.7), lambda x: (abs(x) >= 0.7) & (abs(x) <= 0.8)),
        (st.floats(-0.1, 0.1).filter(bool), lambda x: (x != 0) & (abs(x) <= 0.1)),
        (st.floats(allow_nan=False, allow_infinity=False), np.isfinite),
        (st.just(0.1), lambda x: x == float(np.float32(0.1))),
    ],
)
@given(st.data())
def test_float32_elements_keep_their_bounds(elements, is_allowed, data):
    A = data.draw(matrices(elements=elements, dtype="float32"))
    assert is_allowed(np.asarray(A, np.float64)).all()


@given(matrices(shapes(min_dims=4, max_dims=6, min_side=1, max_side=3)))
def test_many_axes_are_drawn_and_compared(A):
    other, last = np.array(A), [side - 1 for side in A.shape]
    assert_close(A, other, ulps=0)
    other[tuple(last)] += 1
    with pytest.raises(AssertionError, match=re.escape(f"the worst is at {last}")):
        assert_close(A, other, ulps=1)
