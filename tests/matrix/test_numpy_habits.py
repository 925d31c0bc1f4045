"""What a user of NumPy types is right, or is refused with the cause."""

import copy
import math
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given
from numpy_oracle import any_matrix, assert_array, assert_same

import fwmatrix
from fwmatrix import Matrix
from fwmatrix.testing import assert_close


@pytest.fixture
def A():
    return Matrix([[1, 2], [3, 4]])


def test_an_accuracy():
    p, y = Matrix([0.9, 0.2, 0.6, 0.4]), [1, 0, 0, 0]
    for labels in (y, np.array(y), Matrix(y)):
        assert np.mean(p.round() == labels) == np.mean(labels == p.round()) == 0.75
        assert (p.round() != labels).sum() == 1


def test_a_causal_mask(A):
    mask = Matrix.ones(2, 2).tril()
    assert fwmatrix.where(mask == 0, -math.inf, A).tolist() == [[1, -math.inf], [3, 4]]
    A[mask != 1] = 0
    assert A[A == 0].tolist() == [0]


def test_where_refuses_one_bool(A):
    for condition in (A.tolist() == 0, A == [1, 2, 3]):
        with pytest.raises(TypeError, match="must be a mask"):
            fwmatrix.where(condition, A, 0)


def test_what_is_made_from_an_equality_is_a_plain_mask(A):
    mask, plain = A == 2, np.asarray(A) == 2
    for make in (operator.invert, lambda m: m & m, lambda m: m[0], lambda m: m.any(0)):
        assert_array(make(mask), make(plain))
    assert_array(pickle.loads(pickle.dumps(mask)), plain)
    assert repr(mask) == repr(plain)
    for made in (~mask, mask.T, mask.reshape(-1), copy.copy(mask)):
        with pytest.raises(ValueError, match="ambiguous"):
            bool(made)


def test_lists_of_matrices_compare_and_search(A):
    assert [A.copy(), A.T] == [A, A.T]
    assert [A[0], Matrix.ones(3), A.T, A.copy()].index(A) == 3


def test_eigenvalues_and_places_are_arrays():
    assert_array(Matrix.diag([2, 3]).eigvals() * 2, np.array([4.0, 6.0]))
    P = Matrix([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]])
    assert_array(P.argmax(axis=1) == [0, 1, 1], np.array([True, True, False]))
    assert_array(P.argmin(axis=1) + 1, np.array([2, 1, 2], np.intp))


def test_complex_eigenvectors_can_be_checked():
    turn = Matrix([[0, -1], [1, 0]])
    values, vectors = turn.eig(complex=True)
    for product in (turn @ vectors, turn.dot(vectors), (vectors.T @ turn.T).T):
        np.testing.assert_allclose(product, vectors * values)


@pytest.mark.parametrize(
    "statement",
    [
        "A * (A > 1)",
        "A * (A == 1)",
        "(A > 1) * A",
        "A *= A > 1",
        "A * (A > 1).tolist()",
        "a * A",
        "a *= A",
        "(a * 1j) * A",
        "a.astype(object) * A",
    ],
)
def test_a_star_that_could_mean_either_product_is_refused(A, statement):
    a = np.array(A)
    with pytest.raises(TypeError, match="hadamard"):
        exec(statement, {"A": A, "a": a})
    assert A.tolist() == a.tolist() == [[1, 2], [3, 4]]


def test_an_array_is_changed_in_place(A):
    a = np.zeros((2, 2))
    for row in a:
        row += Matrix([1, 2])
    a[1] -= A[1]
    assert a.tolist() == [[1, 2], [-2, -2]]
    assert operator.imatmul(a, A) is a
    assert a.tolist() == [[7, 10], [-8, -12]]


def test_ufuncs_follow_numpys_rules(A):
    a = np.array(A)
    assert_array(np.exp(A), np.exp(a))
    assert_array(np.multiply(A, A), a * a)
    assert_array(np.add.reduce(A), a.sum(0))
    assert_array(a / A, np.ones((2, 2)))
    assert_array(a**A, a**a)
    np.add(a, 1, out=A)
    assert_same(A, a + 1)


def test_equality_with_complex_or_masked_numbers_is_never_one_false(A):
    a = np.array(A)
    assert np.mean(operator.eq(A, a + np.diag([1j, 0]))) == 0.75
    with pytest.raises(ValueError, match="masked"):
        operator.eq(A, np.ma.array(a, mask=a > 3))


@pytest.mark.parametrize("rows", [([1, 2], [3, 4]), ((1, 2), (3, 4)), (1, 2), ([1], [2], [3])])
def test_rows_without_their_list(rows):
    with pytest.raises(TypeError, match="all its rows in one list"):
        Matrix(*rows)


@pytest.mark.parametrize(
    "text",
    [
        "1 2; 3 -4",
        "[1, 2; 3, -4]",
        "1,2;3,-4;",
        "\n 1\t2\r\n 3 -4e0\n",
        "1 2\r3 -4",
        "1. 2 ; +3 -4",
    ],
)
def test_a_matrix_from_text(text):
    assert_same(Matrix(text), np.array([[1.0, 2], [3, -4]]))
    assert Matrix(text, "float32").dtype == "float32"


@pytest.mark.parametrize("text", ["", "1 - 2", "1,5 2,5", "1,,2", "data.csv", "[[1, 2], [3, 4]]"])
def test_text_that_is_not_rows_of_numbers(text):
    with pytest.raises(ValueError, match="not rows of numbers"):
        Matrix(text)


def test_ragged_text():
    with pytest.raises(ValueError, match="ragged"):
        Matrix("1 2; 3")


@given(any_matrix())
def test_spellings_for_one_matrix(A):
    a = np.asarray(A)
    assert_same(A.ravel(), a.ravel())
    assert_same(A.flatten(), a.flatten())
    assert not np.shares_memory(A.flatten(), A)
    assert_same(A.squeeze(), a.squeeze())
    assert_same(A.abs(), abs(a))
    assert_same(round(A / 7, 2), (a / 7).round(2))
    assert_same(round(A / 7), (a / 7).round())
    for axis, length in enumerate(a.shape):
        for sections in (max(length, 1), [1], [-1, 1, 9]):
            parts = A.split(sections, axis=axis - a.ndim)
            for ours, theirs in zip(parts, np.split(a, sections, axis), strict=True):
                assert_same(ours, theirs)


def test_parts_are_views(A):
    A.split(2, axis=-1)[1][...] = 0
    A.ravel()[0] = 7
    A[None].squeeze(0)[1, 0] = 8
    assert A.tolist() == [[7, 0], [8, 0]]
    assert_same(A[:1, :1].item(), 7)


def test_dot(A):
    a = np.array(A)
    for other in (A, a[0], [[1], [2]], 2, np.float32(2), np.array(2)):
        assert_same(A.dot(other), a.dot(other))
    assert_same(A[0].dot(A[1]), 11)
    assert_same(A[0].dot([a, a]), a[0].dot([a, a]))


def test_joining_vectors_and_numbers(A):
    assert fwmatrix.hstack([A[0], 5, [6]]).tolist() == [1, 2, 5, 6]
    assert fwmatrix.vstack([A, [5, 6]]).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert fwmatrix.vstack([1, 2]).tolist() == [[1], [2]]


@pytest.mark.parametrize("name", ["tan", "arcsin", "arccos", "arctan"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_trigonometry(name, dtype):
    function, exact = getattr(fwmatrix, name), getattr(math, name.replace("arc", "a"))
    A = Matrix([[-0.5, 0], [0.25, 1]], dtype).T
    assert function(A) == getattr(A, name)()
    assert function(A).dtype == dtype
    assert_close(function(A), np.vectorize(exact)(A.tolist()))
    assert_same(function(0.5), exact(0.5))


def test_arctan2():
    assert_same(fwmatrix.arctan2(1, -1), 3 * math.pi / 4)
    assert_close(fwmatrix.arctan2(Matrix([1, -1]), 0), [math.pi / 2, -math.pi / 2])
    assert_close(fwmatrix.arctan2(0, [1, -1]), [0, math.pi])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("A.split(3)", "no 3 equal parts"),
        ("A.split(0)", "no 0 equal parts"),
        ("A.split(2, axis=2)", "out of bounds"),
        ("A.swapaxes(0, 2)", "no axis 2"),
        ("A.squeeze(0)", "does not have length 1"),
        ("A.item()", "not one number"),
        ("A.dot([A, A])", "use A @ B"),
        ("hstack([])", "nothing"),
        ("hstack([A, A[0]])", r"\(2, 2\) and \(2,\)"),
    ],
)
def test_errors_name_the_cause(A, statement, message):
    with pytest.raises(ValueError, match=message):
        eval(statement, {**vars(fwmatrix), "A": A})


def test_attention_by_heads():
    x = np.random.default_rng(0).normal(size=(2, 5, 36))
    q, k, v = (part.reshape(2, 5, 3, -1).swapaxes(1, 2) for part in Matrix(x).split(3, axis=-1))
    mask = Matrix.ones(5, 5).tril()
    weights = fwmatrix.nn.softmax(fwmatrix.where(mask == 0, -math.inf, q * k.T / 2))
    a, b, c = np.moveaxis(x.reshape(2, 5, 3, 3, 4), 2, 0)
    terms = np.tril(np.exp(np.einsum("bihd,bjhd->bhij", a, b) / 2))
    expected = np.einsum("bhij,bjhd->bhid", terms / terms.sum(-1, keepdims=True), c)
    assert_close(weights * v, expected, atol=1e-14)
