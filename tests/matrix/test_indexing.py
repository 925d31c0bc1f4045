import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy_oracle import WHOLE, any_matrix, assert_same, keys

import fwmatrix
from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, matrices, with_layout

STACK = np.arange(24.0).reshape(2, 3, 4)
KEYS = [
    0,
    -1,
    np.int8(1),
    np.array(1),
    (),
    ...,
    np.s_[1, 2],
    np.s_[1, -1, -4],
    np.s_[..., 1],
    np.s_[1, ..., ::-2],
    np.s_[:, 1],
    np.s_[::-1, 5:, :],
    np.s_[-100:100, 2:0:-1],
    np.s_[:: 2**62, :: -(2**70)],
    np.s_[0, None],
    np.s_[0, 0, :, None],
    np.s_[0, 0, 0, None],
    [1, 0, -1],
    [],
    np.s_[np.array([1]), ...],
    np.s_[:, [True, False, True]],
    np.s_[[0, 1], :, [3, 0]],
    STACK % 5 == 0,
]


@pytest.mark.parametrize("key", KEYS)
def test_each_kind_of_key_reads_and_writes(key):
    for layout in LAYOUTS:
        A, a = with_layout(STACK, layout), STACK.copy()
        assert_same(A[key], a[key])
        A[key] = a[key] = -1.0
        assert_same(A, a)


@given(any_matrix(), st.data())
def test_indexing_gives_numpys_view(A, data):
    key = data.draw(keys(A.shape))
    picked, expected = A[key], np.asarray(A)[key]
    assert_same(picked, expected)
    if expected.ndim and expected.size:
        assert np.asarray(picked).ctypes.data == expected.ctypes.data


@given(any_matrix(), st.data())
def test_assignment_broadcasts(A, data):
    key, a = data.draw(keys(A.shape)), np.array(A)
    target = a[key].shape
    shape = tuple(data.draw(st.sampled_from([side, 1])) for side in target)
    shape = shape[data.draw(st.integers(0, len(shape))) :]
    value = data.draw(matrices(shape, elements=WHOLE) if shape else WHOLE)
    A[key], a[key] = value, np.asarray(value)
    assert_same(A, a)


def test_a_list_of_indices_copies_and_can_be_assigned_to():
    A = Matrix([[1, 2], [3, 4]], "float32")
    assert not np.shares_memory(A[[0]], A)
    A[[1]] += [10, 20]
    A[[1, 0]] = A
    assert_same(A, np.float32([[13, 24], [1, 2]]))
    with pytest.raises(ValueError, match="six axes"):
        A[np.zeros((1,) * 6, int)]


def test_chained_indices_and_rows_are_views():
    A = Matrix([[1, 2], [3, 4]])
    A[0][1] = 20
    A.T[0, 1] += 27
    for row in A:
        row += 1
    assert A.tolist() == [[2, 21], [31, 5]]
    assert A[0][1] == A[0, 1] == 21
    assert list(reversed(A[0])) == [21, 2]
    assert 31 in A
    assert 30 not in A


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "index 2 is out of range for axis 0, of length 2"),
        ((0, -4), IndexError, "index -4 is out of range for axis 1, of length 3"),
        (2**70, IndexError, "index-sized"),
        ((0, 0, 0), IndexError, "too many"),
        ((..., ...), IndexError, "only one"),
        ((None,) * 5, IndexError, "six axes"),
        (slice(None, None, 0), ValueError, "zero"),
        (slice(0.5), TypeError, "integers"),
        (1.0, TypeError, "float"),
        (True, TypeError, "bool"),
        (np.True_, TypeError, "bool"),
        (Matrix([0]), TypeError, "not by Matrix"),
        ([0, 2], IndexError, "index 2 is out of bounds"),
        ([0.0], IndexError, "integer"),
        ([True], IndexError, "boolean index did not match"),
    ],
)
def test_bad_keys(key, error, message):
    A = Matrix.zeros(2, 3)
    with pytest.raises(error, match=message):
        A[key]
    with pytest.raises(error, match=message):
        A[key] = 1.0
    assert Matrix.zeros(2, 3) == A


def test_the_shape_is_fixed():
    A = Matrix.zeros(2, 3)
    with pytest.raises(ValueError, match=r"\(2,\) to shape \(3,\)"):
        A[0] = [1, 2]
    with pytest.raises(ValueError, match=r"\(2,\) to shape \(\)"):
        A[0, 0] = [1, 2]
    with pytest.raises(TypeError, match="fixed"):
        del A[0]


@given(any_matrix(min_dims=2))
def test_transpose_swaps_the_last_two_axes(A):
    assert_same(A.T, np.swapaxes(np.asarray(A), -1, -2))
    assert np.shares_memory(A.T, A) == (A.size > 0)


@pytest.mark.parametrize("shape", [(24,), (-1,), (6, 4), (2, -1), (4, 3, 2), (2, 3, 4), (1, -1, 1)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_reshape_is_a_view_whenever_numpys_is(layout, shape):
    A = with_layout(STACK, layout)
    expected = np.asarray(A).reshape(shape)
    for reshaped in (A.reshape(shape), A.reshape(*shape)):
        assert_same(reshaped, expected)
        assert np.shares_memory(reshaped, A) == np.shares_memory(expected, A)


@pytest.mark.parametrize("shape", [(5,), (5, -1), (-1, -1), (-2, -12), (0, -1), (1,) * 6 + (24,)])
def test_bad_reshapes(shape):
    with pytest.raises(ValueError, match=r"cannot reshape|six axes"):
        Matrix(STACK).reshape(shape)


def test_empty_reshapes():
    assert Matrix.zeros(0, 3).reshape(-1, 5).shape == (0, 5)
    with pytest.raises(ValueError, match="too large"):
        Matrix([]).reshape(0, 2**40, 2**40)


@given(any_matrix(min_side=1), st.data())
def test_take(A, data):
    for axis in (None, *range(-A.ndim, A.ndim)):
        length = A.size if axis is None else A.shape[axis]
        indices = data.draw(st.lists(st.integers(-length, length - 1), max_size=4))
        expected = np.asarray(A).take(np.intp(indices), axis)
        assert_same(A.take(indices, axis), expected)
        assert_same(A.take(np.int16(indices), axis=axis), expected)


@pytest.mark.parametrize(
    ("indices", "axis", "error", "message"),
    [
        ([2], 0, IndexError, "index 2 is out of range"),
        ([-25], None, IndexError, "index -25 is out of range"),
        ([2**70], 0, ValueError, "out of range"),
        ([0], 3, np.exceptions.AxisError, "no axis 3"),
        ([0.0], 0, TypeError, "integer"),
        ([True, False], 0, TypeError, "integer"),
        ([[0]], 0, ValueError, "flat"),
        (0, 0, TypeError, "list"),
    ],
)
def test_bad_takes(indices, axis, error, message):
    with pytest.raises(error, match=message):
        Matrix(STACK).take(indices, axis)


@given(any_matrix(), st.data())
def test_concatenate(A, data):
    axis = data.draw(st.integers(-A.ndim, A.ndim - 1))
    sides = list(A.shape)
    sides[axis] = st.integers(0, 3)
    parts = [A, *data.draw(st.lists(matrices(sides), max_size=2))]
    expected = np.concatenate([np.asarray(part) for part in parts], axis)
    assert_same(fwmatrix.concatenate(iter(parts), axis=axis), expected)


@pytest.mark.parametrize(
    ("parts", "axis", "message"),
    [
        ([], 0, "nothing"),
        ([[[1, 2]], [[1]]], 0, r"\(1, 2\) and \(1, 1\)"),
        ([[[1, 2]], [1, 2]], 0, r"\(1, 2\) and \(2,\)"),
        ([[1], [2]], 1, "no axis 1"),
    ],
)
def test_bad_concatenations(parts, axis, message):
    with pytest.raises(ValueError, match=message):
        fwmatrix.concatenate(parts, axis)
