import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy_oracle import ANY_FLOAT, WHOLE, any_matrix, assert_same, broadcastable

import fwmatrix
from fwmatrix import Matrix
from fwmatrix.testing import LAYOUTS, assert_close, matrices, with_layout

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on NaN and overflow

# Each is correctly rounded, so NumPy's result is the only right one.
BINARY = [
    (operator.add, np.add),
    (operator.sub, np.subtract),
    (Matrix.hadamard, np.multiply),
    (Matrix.divide, np.divide),
    (Matrix.maximum, np.maximum),
    (Matrix.minimum, np.minimum),
]
UNARY = [(operator.neg, np.negative), (abs, np.abs), (Matrix.sign, np.sign), (Matrix.sqrt, np.sqrt)]


@pytest.fixture
def A():
    return Matrix([[1, 2], [3, 4]])


def test_star_is_the_matrix_product(A):
    B = Matrix([[5, 6], [7, 8]])
    assert (A * B).tolist() == (A @ B).tolist() == [[19, 22], [43, 50]]
    assert (A * Matrix([1, 1])).tolist() == [3, 7]
    assert ([1, 1] * A).tolist() == [4, 6]
    assert_same(Matrix([1, 2]) @ Matrix([3, 4]), 11)


@given(broadcastable())
def test_element_wise_operations_broadcast_and_promote(pair):
    for ours, numpys in BINARY:
        assert_same(ours(*pair), numpys(*map(np.asarray, pair)))


@given(any_matrix(ANY_FLOAT))
def test_operations_on_one_matrix(A):
    for ours, numpys in UNARY:
        assert_same(ours(A), numpys(np.asarray(A)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf"])
def test_each_function_is_the_one_it_names(name, dtype):
    A = Matrix([[0.25, 0.5], [1.5, 3]], dtype).T
    result = getattr(A, name)()
    assert result.dtype == dtype
    # Only a wrong function is looked for: the kernels' tests hold each to its ULPs.
    assert_close(result, np.vectorize(getattr(math, name))(A.tolist()))


@pytest.mark.parametrize("exponent", [2, 0.5, 3, -1, 0, [2, 0.5], np.float64(2), np.float64(0.5)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_power_is_element_wise(dtype, exponent):
    a = np.array([[0, 4], [-16, 0.25], [np.nan, np.inf]], dtype)  # every finite power is exact
    assert_same(Matrix(a).power(exponent), np.power(a, exponent))


@given(any_matrix(ANY_FLOAT), st.none() | WHOLE, st.none() | WHOLE)
def test_clip(A, low, high):
    limits = (-np.inf if low is None else low, np.inf if high is None else high)
    assert_same(A.clip(low, high), np.clip(np.asarray(A), *limits))
    assert not np.shares_memory(A.clip(low, high), A)


NUMBERS = [3, 0.1, True, 2**40 + 1, np.array(0.1), np.array(3, "f")]
NUMBERS += [np.dtype(code).type(3) for code in "?bhiqBHIQefd"]


@pytest.mark.parametrize("number", NUMBERS, ids=repr)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_number_promotes_as_in_numpy(dtype, number):
    a = np.array([[0.1, 2], [3, 4]], dtype)
    for op in (operator.add, operator.sub, operator.mul):
        assert_same(op(Matrix(a), number), op(a, number))
        assert_same(op(number, Matrix(a)), op(number, a))
    assert_same(Matrix(a) / number, a / number)


@pytest.mark.parametrize("code", "?bhiqBHIQefd")
def test_an_array_promotes_as_in_numpy(code):
    a, other = np.float32([[0.5, 2], [3, 4]]), np.eye(2).astype(code)
    assert_same(Matrix(a) - other, a - other)
    assert_same(Matrix(a) @ other, a @ other)


def test_a_fraction_is_a_number(A):
    assert_same(Fraction(1, 2) * A.astype("float32"), np.float32([[0.5, 1], [1.5, 2]]))


@st.composite
def factors(draw):
    pairs = mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=4, min_side=0, max_side=3
    )
    return [draw(matrices(shape, elements=WHOLE)) for shape in draw(pairs).input_shapes]


@given(factors())
def test_products_in_any_layout(pair):
    assert_same(pair[0] @ pair[1], np.matmul(*map(np.asarray, pair)))


@pytest.mark.parametrize("left", [(4,), (3, 4), (1, 3, 4), (2, 3, 4), (2, 1, 4), (0, 3, 4)])
def test_products_of_vectors_matrices_and_stacks(left):
    rng = np.random.default_rng(0)
    for right in [(4,), (4, 5), (1, 4, 5), (left[0] if len(left) == 3 else 2, 4, 5)]:
        a, b = rng.integers(-9, 9, left).astype("f"), rng.integers(-9, 9, right).astype("d")
        for layout in LAYOUTS:
            assert_same(with_layout(a, layout) @ with_layout(b, layout), a @ b)


@pytest.mark.parametrize(("m", "k", "n"), [(3, 0, 4), (0, 3, 4), (3, 4, 0), (0, 0, 0)])
def test_empty_products_are_zeros(m, k, n):
    Matrix.ones(m, n)  # leaves ones in the memory that the product will get
    assert_same(Matrix.ones(m, k) * Matrix.ones(k, n), np.zeros((m, n)))
    assert Matrix([]) @ Matrix([]) == 0


def test_strided_and_fortran_ordered_factors():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 150, 150)).astype("f")
    assert_same(Matrix(a)[::2, ::-1] * Matrix(b), a[::2, ::-1] @ b)
    assert_same(Matrix(a) * Matrix(b)[::-1, ::3], a @ b[::-1, ::3])
    A, B = (Matrix.from_numpy(np.asfortranarray(x)) for x in (a, b))
    assert_same(A * B, a @ b)


@given(matrices(st.sampled_from([(0, 0), (1, 1), (3, 3), (2, 3, 3)]), elements=st.integers(-2, 2)))
def test_matrix_power(A):
    for exponent in range(8):  # elements stay below 6 ** 7, so exact
        assert_same(A**exponent, np.linalg.matrix_power(np.asarray(A), exponent))
        assert not np.shares_memory(A**exponent, A)
    assert A**2.0 == A ** np.int8(2) == A * A


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("A / A", TypeError, r"A\.divide\(B\)"),
        ("A /= A", TypeError, r"A\.divide\(B\)"),
        ("A / [1, 2]", TypeError, r"A\.divide\(B\)"),
        ("1 / A", TypeError, r"power\(-1\)"),
        ("np.float64(1) / A", TypeError, r"A\.divide\(B\)"),
        ("A ** 0.5", TypeError, r"A\.power\(p\)"),
        ("A ** A", TypeError, r"A\.power\(p\)"),
        ("A ** np.inf", TypeError, "needs an integer"),
        ("v ** 2", ValueError, r"square.*A\.power\(p\)"),
        ("wide ** 2", ValueError, r"square.*\(2, 3\)"),
        ("2 ** A", TypeError, "unsupported"),
        ("v * v", TypeError, "v @ w.*hadamard"),
        ("v *= v", TypeError, "v @ w.*hadamard"),
        ("np.ones(2) * v", TypeError, "array @ A.*hadamard"),
        ("v.T", ValueError, "reshape"),
        ("A @ 2", TypeError, r"use \*"),
        ("wide * A", ValueError, r"\(2, 3\) and \(2, 2\)"),
        ("A + wide", ValueError, r"\(2, 2\) and \(2, 3\)"),
        ("Matrix.ones(3, 2, 2) * Matrix.ones(2, 2, 2)", ValueError, "broadcast"),
        ("v += A", ValueError, r"\(2, 2\) cannot be broadcast to \(2,\)"),
        ("v += [[1, 2]]", ValueError, "cannot be broadcast"),
        ("A *= wide", ValueError, "in place"),
        ("v @= v", ValueError, "in place"),
        ("A + '1'", TypeError, "unsupported"),
        ("A += None", TypeError, "None"),
        ("A * 1j", TypeError, "complex"),
        ("A < None", TypeError, "not supported"),
        ("hash(A)", TypeError, "unhashable"),
        ("bool(A)", ValueError, "neither true nor false"),
        ("float(v)", TypeError, "not one number"),
    ],
)
def test_errors_name_the_cause_and_change_nothing(A, statement, error, message):
    v = Matrix([1, 2])
    with pytest.raises(error, match=message):
        exec(statement, {"A": A, "v": v, "wide": Matrix.ones(2, 3), "Matrix": Matrix, "np": np})
    assert (A.tolist(), v.tolist()) == ([[1, 2], [3, 4]], [1, 2])


def test_an_unknown_operand_gets_its_turn(A):
    class Other:
        def __rmul__(self, left):
            return "mine"

    assert A * Other() == "mine"


@pytest.mark.parametrize(
    ("op", "operand", "expected"),
    [
        (operator.iadd, [10, 20], [[11, 22], [13, 24]]),
        (operator.isub, 1, [[0, 1], [2, 3]]),
        (operator.imul, 2, [[2, 4], [6, 8]]),
        (operator.imul, [[0, 1], [1, 0]], [[2, 1], [4, 3]]),
        (operator.imatmul, [[0, 1], [1, 0]], [[2, 1], [4, 3]]),
        (operator.itruediv, 2, [[0.5, 1], [1.5, 2]]),
        (operator.ipow, 2, [[7, 10], [15, 22]]),
    ],
)
def test_in_place_operators_keep_the_object_its_memory_and_its_dtype(op, operand, expected):
    a = np.float32([[1, 2], [3, 4]])
    A = Matrix.from_numpy(a)
    assert op(A, operand) is A
    assert a.tolist() == expected


def test_adding_float64_into_float32_rounds_once():
    A = Matrix([1], "float32")
    A += Matrix([2**-24 + 2**-50])  # rounded to float32 first, it would tie and be lost
    assert A[0] == 1 + 2**-23


def test_equality_as_a_condition_is_about_the_shape_and_every_element(A):
    for equal in (A.copy(), A.astype("float32"), A.tolist(), np.array(A)):
        assert equal == A
        assert not bool(equal != A)
    for other in (A.T, A.reshape(1, 2, 2), A[0], 1, None, "A", [[1, 2], [3]], [1j], [10**400]):
        assert not bool(other == A)
        assert other != A
    assert Matrix([[1, 1]]) != Matrix.ones(2, 2)
    assert Matrix.zeros(0, 2) != Matrix.zeros(0, 3)
    assert Matrix([np.nan]) != Matrix([np.nan])
    assert Matrix([0.0, np.inf]) == Matrix([-0.0, np.inf])
    assert Matrix([0.1]) != Matrix([0.1], "float32")


@pytest.mark.parametrize("options", [{}, {"rtol": 0.5}, {"atol": 1}, {"equal_nan": True}])
def test_allclose(options):
    values = [0, 1e-9, 1e-7, 1, 1 + 1e-6, 1 + 1e-4, 2, np.inf, -np.inf, np.nan]
    for x in values:
        for y in values:
            assert Matrix([[x], [x]]).allclose([y, y], **options) is np.allclose(x, y, **options)


def test_one_element_converts_to_a_number():
    assert (float(Matrix([[2.5]])), int(Matrix([2.5]))) == (2.5, 2)
    assert Matrix([1])
    assert not Matrix([0])


def test_numpy_on_the_left(A):
    a, swap = np.array(A), np.array([[0, 1], [1, 0]])
    assert_same(np.float32(2) * A, 2 * a)
    assert_same(swap @ A, swap @ a)
    assert_same(np.ma.array(swap) * A, swap @ a)
    assert_same(swap + A, swap + a)
    assert_same(swap - A, swap - a)


@given(any_matrix(), any_matrix())
def test_outer(v, w):
    assert_same(fwmatrix.outer(v, w), np.outer(np.asarray(v), np.asarray(w)))
