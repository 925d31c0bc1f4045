"""Masks, order, running sums, ranges and joins, with NumPy as the oracle."""

import itertools
import operator
import pickle

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy_oracle import (
    ANY_FLOAT,
    WHOLE,
    any_matrix,
    any_shape,
    assert_array,
    assert_same,
    broadcastable,
)

import fwmatrix
from fwmatrix import Matrix, nn
from fwmatrix.testing import LAYOUTS, assert_close, matrices, with_layout

pytestmark = [
    pytest.mark.usefixtures("simd_level"),
    pytest.mark.filterwarnings("ignore:.* encountered in"),
]

COMPARISONS = [operator.gt, operator.ge, operator.lt, operator.le]
TABLES = any_matrix(min_dims=2)


def axis_of(A, data):
    return data.draw(st.integers(-A.ndim, A.ndim - 1))


def mask_for(shape, data):
    return np.random.default_rng(data.draw(st.integers(0, 99))).random(shape) < 0.5


@given(broadcastable(ANY_FLOAT | WHOLE))
def test_comparisons(pair):
    (A, B), (a, b) = pair, map(np.asarray, pair)
    for compare in COMPARISONS:
        for left, right in [(A, B), (A, b), (a, B)]:
            assert_array(compare(left, right), compare(a, b))
        assert_array(compare(0.1, A), compare(0.1, a))
    assert_array(A.equal(B), a == b)
    assert_array(A.isnan(), np.isnan(a))
    assert_array(A.isfinite(), np.isfinite(a))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(9001,), (150, 131), (700, 3), (3, 70, 65)])
def test_past_every_tile_and_run(shape, layout):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 10, (2, *shape)).astype(float)
    A, B, mask = with_layout(a, layout), Matrix(b), b > 0
    assert_array(A > B, a > b)
    assert_same(A - B, a - b)
    assert_same(A + with_layout(b, layout), a + b)
    assert_same(fwmatrix.where(mask, A, B), np.where(mask, a, b))
    assert_same(A[mask], a[mask])
    assert A.argmax() == a.argmax()
    for axis, length in enumerate(shape):
        places = rng.integers(-length, length, 2 * length)
        assert_same(A.take(places, axis), a.take(places, axis))
        assert_same(A.cumsum(axis), a.cumsum(axis))
        assert_same(A.topk(3, axis).values, np.flip(np.sort(a, axis), axis).take(range(3), axis))


@pytest.mark.filterwarnings("error")
def test_the_intended_spellings_do_not_warn():
    A = Matrix([[1, 2], [3, 4]])
    assert A.hadamard(A > 2) == [[0, 0], [3, 4]]
    assert A @ (A > 2) == [[2, 2], [4, 4]]
    assert A * True == A
    assert 2 in A and 2.5 not in A


@given(broadcastable(), st.data())
def test_where(pair, data):
    (A, B), (a, b) = pair, map(np.asarray, pair)
    mask = mask_for(data.draw(st.sampled_from([a.shape, b.shape, ()])), data)
    listed = mask.tolist() if mask.size and mask.ndim else mask
    assert_same(fwmatrix.where(mask, A, B), np.where(mask, a, b))
    assert_same(fwmatrix.where(mask, 0.1, B), np.where(mask, 0.1, b))
    assert_same(fwmatrix.where(listed, A, 0), np.where(mask, a, 0))
    assert_same(fwmatrix.where(A, 1, 2), np.where(a, 1.0, 2.0))


@given(any_matrix(ANY_FLOAT), st.data())
def test_indexing_by_a_mask(A, data):
    a, mask = np.array(A), mask_for(A.shape[::-1], data).T
    assert_same(A[mask], a[mask])
    for value in (7, np.arange(mask.sum())):
        A[mask] = a[mask] = value
        assert_same(A, a)


@given(matrices(elements=WHOLE), st.data())
def test_indexing_by_places(A, data):
    a = np.array(A)
    i, j = (data.draw(st.lists(st.integers(-n, n - 1), min_size=3, max_size=3)) for n in a.shape)
    for key in [i, (slice(None), j), (i, j), (np.array(i), np.array(j)), (i, j[:1])]:
        assert_same(A[key], a[key])


@given(any_matrix(ANY_FLOAT | WHOLE), st.data())
def test_sorting(A, data):
    a, axis = np.array(A), data.draw(st.sampled_from([None, axis_of(A, data)]))
    assert_same(A.sort(axis), np.sort(a, axis))
    assert_array(A.argsort(axis, stable=True), np.argsort(a, axis, stable=True))
    assert_same(A.sort(axis), np.take_along_axis(a, A.argsort(axis), axis))
    assert_same(A, a)


@given(any_matrix(ANY_FLOAT | WHOLE), st.data())
def test_topk_puts_nan_first_and_keeps_ties_in_order(A, data):
    a, axis = np.array(A), axis_of(A, data)
    k = data.draw(st.integers(0, a.shape[axis]))
    order = np.lexsort((-np.where(np.isnan(a), 0, a), ~np.isnan(a)), axis).take(range(k), axis)
    values, indices = pickle.loads(pickle.dumps(A.topk(k, axis)))
    assert_array(indices, order)
    assert_same(values, np.take_along_axis(a, order, axis))


@given(any_matrix(st.integers(-2, 2)), st.data())
def test_running_sums_and_products(A, data):
    a, axis = np.array(A), data.draw(st.sampled_from([None, axis_of(A, data)]))
    assert_same(A.cumsum(axis), a.cumsum(axis))
    assert_same(A.prod(axis), a.prod(axis))
    assert_same(A.prod(axis, keepdims=True), a.prod(axis, keepdims=True))


def test_long_running_sums_do_not_drift():
    tenths = Matrix.ones(2_000_000, 2, dtype="float32") / 10
    assert_close(tenths.cumsum(0)[-1], [2e5, 2e5], ulps=1)


@given(any_matrix(ANY_FLOAT | st.integers(-9, 9).map(lambda n: n / 2)), st.integers(-3, 5))
def test_rounding(A, decimals):
    a = np.array(A)
    for ours, theirs in [(A.floor(), np.floor(a)), (A.ceil(), np.ceil(a)), (A.round(), a.round())]:
        assert_same(ours, theirs)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(a)].all()
    expected = a.round(decimals)
    assert_same(A.round(decimals), np.where(np.isinf(expected) & (decimals > 0), a, expected))


def test_rounding_to_more_places_than_a_float_has():
    assert Matrix([1e308, 0.123, 0]).round(400) == [1e308, 0.123, 0]
    assert Matrix([1e30, 5], "float32").round(-400) == [0, 0]


@given(TABLES, st.integers(-6, 6))
def test_diagonals_and_triangles(A, k):
    a = np.array(A)
    assert_same(A.diagonal(k), np.linalg.diagonal(a, offset=k))
    assert_same(A.triu(k), np.triu(a, k))
    assert_same(A.tril(k), np.tril(a, k))


def test_a_diagonal_is_a_view_that_cannot_be_written():
    A = Matrix.identity(2)
    diagonal = A.diagonal()
    A[1, 1] = 5
    assert diagonal == [1, 5]
    with pytest.raises(ValueError, match="read-only"):
        diagonal[0] = 2
    assert A.diagonal(10**30).size == 0 and A.triu(-(10**30)) == A


@given(any_matrix())
def test_transpose(A):
    a = np.asarray(A)
    assert_same(A.transpose(), a.transpose())
    for order in list(itertools.permutations(range(-1, A.ndim - 1)))[:: 1 if A.ndim < 4 else 23]:
        assert_same(A.transpose(*order), a.transpose(order))
        assert np.asarray(A.transpose(order)).ctypes.data == a.ctypes.data or not a.size


@given(any_matrix(), st.data())
def test_reshape_is_a_view_whenever_numpys_is(A, data):
    a = np.asarray(A)
    assume(a.size)
    factors = st.sampled_from([n for n in range(1, a.size + 1) if a.size % n == 0])
    first, second = data.draw(factors), data.draw(factors)
    shape = (first, -1, second) if a.size % (first * second) == 0 else (first, -1)
    assert_same(A.reshape(shape), a.reshape(shape))
    assert np.shares_memory(A.reshape(shape), a) == np.shares_memory(a.reshape(shape), a)


@given(any_matrix(min_side=1), st.data())
def test_softmax_along_any_axis(A, data):
    axis, terms = axis_of(A, data), np.exp(np.array(A, float))
    assert_close(nn.softmax(A, axis=axis), terms / terms.sum(axis, keepdims=True), ulps=32)


@given(st.floats(-9, 9), st.floats(-9, 9), st.sampled_from([1, 0.1, -0.3]), st.integers(0, 9))
def test_ranges(start, stop, step, count):
    assert_close(Matrix.arange(start, stop, step), np.arange(start, stop, step), atol=2e-15)
    for endpoint in (True, False):
        expected = np.linspace(start, stop, count, endpoint=endpoint)
        assert_close(Matrix.linspace(start, stop, count, endpoint=endpoint), expected, atol=2e-15)
    assert_same(Matrix.arange(count, dtype="float32"), np.arange(count, dtype="float32"))
    assert Matrix.linspace(start, stop, count + 2)[-1] == stop


@given(st.integers(0, 5), st.none() | st.integers(0, 5), st.integers(-6, 6))
def test_eye(n, m, k):
    assert_same(Matrix.eye(n, m, k), np.eye(n, m, k))


@given(any_shape(max_dims=5), st.data())
def test_stack(shape, data):
    parts = data.draw(st.lists(matrices(shape), min_size=1, max_size=3))
    axis = data.draw(st.integers(-len(shape) - 1, len(shape)))
    assert_same(fwmatrix.stack(iter(parts), axis), np.stack([np.array(p) for p in parts], axis))


@given(
    st.lists(st.integers(0, 3), min_size=4, max_size=4),
    st.sampled_from([(), (2,), (2, 1, 3)]),
    st.data(),
)
def test_block(sides, stacked, data):
    rows = [[data.draw(matrices((*stacked, m, n))) for n in sides[2:]] for m in sides[:2]]
    assert_same(fwmatrix.block(rows), np.block([[np.array(part) for part in row] for row in rows]))


def test_blocks_may_be_vectors_and_numbers():
    v = Matrix([1, 2], "float32")
    assert_same(fwmatrix.block([v, 3]), np.array([1, 2, 3], "float32"))
    assert_same(fwmatrix.block([[v, 3], [0, v]]), np.array([[1, 2, 3], [0, 1, 2]], "float32"))
    assert_same(fwmatrix.stack([1, 2.5]), np.array([1, 2.5]))


@given(any_matrix(), any_matrix())
def test_kron(A, B):
    assert_same(fwmatrix.kron(A, B), np.kron(np.array(A), np.array(B)))


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("A > [1, 2, 3]", ValueError, "cannot be broadcast"),
        ("A > None", TypeError, "not supported"),
        ("where([True, False, True], A, 0)", ValueError, r"mask of shape \(3,\)"),
        ("A.sort(2)", np.exceptions.AxisError, "no axis 2"),
        ("A.cumsum(10**30)", np.exceptions.AxisError, "no axis"),
        ("A.topk(3)", ValueError, "from 0 to the axis's length, 2, not 3"),
        ("A.round(0.5)", TypeError, "integer"),
        ("A.transpose(0, 0)", ValueError, "each axis .* once"),
        ("A.transpose(0)", ValueError, "each axis .* once"),
        ("A[0].diagonal()", ValueError, "Matrix.diag"),
        ("Matrix.arange(0, 1, 0)", ValueError, "in steps of 0"),
        ("Matrix.arange(1e30)", ValueError, "too large"),
        ("Matrix.linspace(0, 1, -1)", ValueError, "negative"),
        ("stack([])", ValueError, "nothing to stack"),
        ("stack([A, A[0]])", ValueError, r"\(2, 2\) and \(2,\)"),
        ("stack([A[None, None, None, None]])", ValueError, "at most six axes"),
        ("block([[A, A[0]]])", ValueError, "does not line up"),
        ("block([[A, A], [A]])", ValueError, "row 1 of the blocks is 2 wide, but row 0 is 4"),
        ("block([[A], A])", ValueError, "must be a list"),
        ("block([[A, [[1], [2]]]])", ValueError, "make it a Matrix"),
    ],
)
def test_errors_name_the_cause(statement, error, message):
    with pytest.raises(error, match=message):
        eval(statement, {**vars(fwmatrix), "A": Matrix([[1, 2], [3, 4]])})
