import math

import numpy as np
import pytest

from fwmatrix import Matrix, fivewin
from fwmatrix.testing import assert_close

SQUARE, OTHER = [[1, -2], [3, 4]], [[5, 6, 0], [7, 8, 1]]
STACK = [[[1, 2], [3, 4]], [[5, 6], [9, 10]]]


@pytest.mark.parametrize("form", [list, Matrix, lambda data: Matrix(data, "float32")])
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("FW_Matrix", [SQUARE], SQUARE),
        ("hb_MatrixMultiply", [SQUARE, OTHER], [[-9, -10, -2], [43, 50, 4]]),
        ("hb_MatrixTranspose", [OTHER], [[5, 7], [6, 8], [0, 1]]),
        ("hb_ReLU", [SQUARE], [[1, 0], [3, 4]]),
        ("hb_Softmax", [[[1000, 1000], [-2000, -1000]]], [[0.5, 0.5], [0, 1]]),
        ("hb_Matrix3DAdd", [STACK, STACK[::-1]], [[[6, 8], [12, 14]]] * 2),
        ("hb_Matrix3DAvg", [STACK], [[2, 3], [7, 8]]),
        ("hb_Matrix3DExpand", [SQUARE, 4], [[[0.25, -0.5]] * 4, [[0.75, 1]] * 4]),
    ],
)
def test_lists_or_a_matrix_give_a_new_matrix(name, arguments, expected, form):
    given = [form(each) if isinstance(each, list) else each for each in arguments]
    result = getattr(fivewin, name)(*given)
    assert type(result) is Matrix
    assert result.tolist() == expected
    assert result.dtype == Matrix(given[0]).dtype
    result += 1
    assert given == arguments


def test_fw_matrix_multiplies_with_a_star():
    assert fivewin.FW_Matrix([[1, 2], [3, 4]]) * fivewin.FW_Matrix([[5, 6], [7, 8]]) == [
        [19, 22],
        [43, 50],
    ]


def test_softmax_is_by_row():
    assert_close(fivewin.hb_Softmax([[0, math.log(3)], [0, 0]]), [[0.25, 0.75], [0.5, 0.5]])


def test_expand_is_the_gradient_of_avg():
    # Avg is linear, so its gradient is its adjoint: <Avg X, M> = <X, Expand M>. All is exact.
    X, M = Matrix(STACK), Matrix(SQUARE)
    expanded = fivewin.hb_Matrix3DExpand(M, 2)
    assert fivewin.hb_Matrix3DAvg(X).hadamard(M).sum() == X.hadamard(expanded).sum()


def test_adam_update_works_in_place_with_bias_correction():
    W, m, v = Matrix(SQUARE), fivewin.hb_MatrixZero(2, 2), fivewin.hb_MatrixZero(2, 2)
    w, first, second = np.array(W), 0, 0
    for t, dW in enumerate(np.array(STACK), 1):
        fivewin.hb_AdamUpdate(W, dW.tolist(), m, v, t, 0.1, 0.8, 0.9, 1e-3)
        first, second = 0.8 * first + 0.2 * dW, 0.9 * second + 0.1 * dW**2
        w -= 0.1 * first / (1 - 0.8**t) / (np.sqrt(second / (1 - 0.9**t)) + 1e-3)
        for actual, expected in ((W, w), (m, first), (v, second)):
            assert_close(actual, expected)


@pytest.mark.parametrize("place", [0, 2, 3])
def test_adam_update_refuses_lists_that_it_would_have_to_change(place):
    arguments = [Matrix.ones(2, 2) for _ in range(4)]
    arguments[place] = arguments[place].tolist()
    with pytest.raises(TypeError, match=r"in place.*list"):
        fivewin.hb_AdamUpdate(*arguments, 1, 0.1, 0.9, 0.999, 1e-8)
    assert all(each == Matrix.ones(2, 2) for each in arguments)


def test_random_and_zero():
    A = fivewin.hb_MatrixRandom(40, 50, seed=0)
    assert A.shape == (40, 50)
    assert -0.5 <= A.min() < -0.49 < 0.49 < A.max() < 0.5  # 0.99 ** 2000 is 2e-9
    assert fivewin.hb_MatrixRandom(40, 50, seed=0) == A
    assert fivewin.hb_MatrixRandom(2, 2) != fivewin.hb_MatrixRandom(2, 2)
    assert fivewin.hb_MatrixZero(1, 2).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("hb_MatrixMultiply", [OTHER, SQUARE], r"\(2, 3\) and \(2, 2\)"),
        ("hb_MatrixTranspose", [[[1, 2], [3]]], "ragged"),
        ("hb_Matrix3DAdd", [STACK, OTHER], r"\(2, 2, 2\) and \(2, 3\)"),
        ("hb_Matrix3DExpand", [STACK, 2], r"\(batch, d\)"),
        ("hb_Matrix3DExpand", [SQUARE, -1], "negative"),
    ],
)
def test_wrong_shapes(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(fivewin, name)(*arguments)
