import array
from collections import deque
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from numpy_oracle import ANY_FLOAT, any_matrix, assert_same

import fwmatrix
from fwmatrix import Matrix

REAL_DTYPES = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]


def unaligned(values):
    room = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    room[...] = values
    assert not room.flags.aligned
    return room


@pytest.mark.parametrize(
    "data",
    [
        [1, 2.5, True],
        [[1, 2], [3, 4]],
        ((1, 2), [3, 4]),
        [[[1], [2]], [[3], [4]]],
        [],
        [[], []],
        [[[]]],
        range(3),
        deque([1, 2]),
        array.array("i", [1, 2]),
        [np.arange(2), [3, 4]],
        [Matrix([1, 2]), Matrix([3, 4])],
        [Fraction(1, 3), Decimal("0.1"), np.True_, 2**70],
        [np.nan, -np.inf, 5e-324],
    ],
)
def test_sequences_become_float64(data):
    expected = np.array(data, np.float64)
    A = Matrix(data)
    assert_same(A, expected)
    assert (A.shape, A.ndim, A.size) == (expected.shape, expected.ndim, expected.size)
    assert len(A) == len(expected)
    assert A.dtype == "float64"


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", REAL_DTYPES)
def test_every_real_dtype_in_either_byte_order(code, order):
    data = np.arange(6).reshape(2, 3).astype(np.dtype(code).newbyteorder(order))
    assert_same(Matrix(data), data.astype("f" if code == "f" else "d"))
    for dtype in ("float32", np.float64, float):
        assert_same(Matrix(data.T, dtype=dtype), data.T.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unaligned_data_is_copied(dtype):
    values = np.arange(40, dtype=dtype).reshape(2, 20)
    assert_same(Matrix(unaligned(values)), values)
    assert_same(Matrix(values) + unaligned(values), 2 * values)
    records = np.zeros(5, [("flag", "u1"), ("x", dtype)])
    records["x"] = range(5)
    assert_same(Matrix(records["x"]), values[0, :5])


@given(any_matrix(ANY_FLOAT))
def test_copies_are_equal_and_apart(A):
    a = np.asarray(A)
    for copy in (Matrix(A), Matrix(a), A.copy(), +A, A.astype(A.dtype)):
        assert_same(copy, a)
        assert np.asarray(copy).flags.c_contiguous
        assert not np.shares_memory(copy, a)
    np.testing.assert_equal(A.tolist(), a.tolist())
    with np.errstate(over="ignore"):
        assert_same(A.astype("float32"), a.astype("float32"))
    assert_same(A.astype("float64"), a.astype("float64"))


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, r"row \[0\] has length 2, but row \[1\] has length 1"),
        ([[1, 2], 3], ValueError, r"row \[1\] is a single value"),
        ([[[1], [2]], [[3], []]], ValueError, r"row \[1\]\[1\] has length 0"),
        ([np.ones(2), np.ones(3)], ValueError, "ragged"),
        (np.array([[1], [1, 2]], object), TypeError, "ragged"),
        ([[1, 2], [3, "x"]], TypeError, r"str 'x' at \[1, 1\]"),
        (["1", "2"], TypeError, r"str '1' at \[0\]"),
        ([1, None], TypeError, r"None at \[1\]"),
        ([1, 2j], TypeError, "complex"),
        ([Fraction(1), 2j], TypeError, "complex"),
        (np.ones(2, complex), TypeError, "complex"),
        (np.ones(2, "datetime64[s]"), TypeError, "datetime64"),
        ([1.5, np.timedelta64(1, "s")], TypeError, "timedelta64"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, "masked"),
        (np.ones((1,) * 6 + (2,)), ValueError, r"one to six axes.*1, 1, 2\)"),
        ([10**400], OverflowError, "too large"),
        (3, TypeError, "not the number 3"),
        (None, TypeError, "None"),
        (["12"], TypeError, "str"),
        ({1, 2}, TypeError, "set"),
    ],
)
def test_bad_data_is_named(data, error, message):
    with pytest.raises(error, match=message):
        Matrix(data)


@pytest.mark.parametrize("dtype", ["int32", "float16", complex, bool])
def test_other_dtypes_are_refused(dtype):
    for make in (Matrix, Matrix.diag, fwmatrix.asmatrix, Matrix.zeros, Matrix.uniform):
        with pytest.raises(ValueError, match="float32 or float64"):
            make([1], dtype=dtype)


def test_a_matrix_cannot_be_left_blank_or_made_again():
    with pytest.raises(TypeError):
        Matrix.__new__(Matrix)
    A = Matrix([1, 2])
    A.__init__([[3, 4, 5]])
    assert A.tolist() == [1, 2]
    for name in ("shape", "ndim", "dtype"):
        with pytest.raises(AttributeError):
            setattr(A, name, 1)


@given(any_matrix(min_side=1))
def test_from_numpy_shares_any_layout(A):
    a = np.asarray(A)
    B = Matrix.from_numpy(a)
    B += 100
    assert a.min() > 90
    a[...] = 7
    assert_same(B, a)


@pytest.mark.parametrize(
    "data",
    [[1.0], np.ones(2, int), np.ones(2, np.dtype("d").newbyteorder()), unaligned(np.ones(2))],
)
def test_from_numpy_never_copies(data):
    with pytest.raises(TypeError, match="copies"):
        Matrix.from_numpy(data)


def test_asmatrix_copies_only_when_it_must():
    A, a = Matrix([1, 2]), np.ones(2)
    assert fwmatrix.asmatrix(A) is A
    assert fwmatrix.asmatrix(A, "float64") is A
    assert_same(fwmatrix.asmatrix(A, "float32"), np.float32([1, 2]))
    assert not np.shares_memory(fwmatrix.asmatrix(a), a)


def test_to_numpy_makes_a_new_array():
    A = Matrix([1, 2])
    assert not np.shares_memory(fwmatrix.to_numpy(A), A)
    np.testing.assert_array_equal(fwmatrix.to_numpy(A, "int32"), np.int32([1, 2]), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 4), (0, 3)])
def test_zeros_and_ones(shape, dtype):
    assert_same(Matrix.ones(*shape, dtype=dtype), np.ones(shape, dtype))
    assert_same(Matrix.zeros(shape, dtype=dtype), np.zeros(shape, dtype))  # where the ones were


def test_identity_and_diag():
    for n in (0, 1, 4):
        assert_same(Matrix.identity(n), np.eye(n))
    assert_same(Matrix.identity(2, dtype="float32"), np.eye(2, dtype="float32"))
    wide = np.arange(6.0).reshape(2, 3)
    for values in (np.float32([1, 2]), np.zeros(0), wide, wide.T):
        assert_same(Matrix.diag(values), np.diag(values))
    with pytest.raises(ValueError, match="a vector or a matrix"):
        Matrix.diag(Matrix.ones(2, 2, 2))


@pytest.mark.parametrize("make", [Matrix.zeros, Matrix.ones, Matrix.uniform, Matrix.normal])
@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((), ValueError, "one to six axes"),
        ((1,) * 7, ValueError, "one to six axes"),
        ((2, -1), ValueError, "negative"),
        ((-(2**13), -(2**13)), ValueError, "negative"),
        ((2.0, 2), TypeError, "integers"),
        ((2**32, 2**32), ValueError, "too large"),
        ((2**22, 2**21, 2**21), ValueError, "too large"),
        ((0, 2**40, 2**40), ValueError, "too large"),
        ((2**64,), ValueError, "too large"),
    ],
)
def test_bad_shapes(make, shape, error, message):
    with pytest.raises(error, match=message):
        make(*shape)
