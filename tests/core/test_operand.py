"""A Parameter is an operand wherever a Matrix is."""

import operator

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Matrix, Tape, nn
from fwmatrix.testing import assert_close
from transformer import SGD, Model, Parameter

VALUES = [[0.5, -0.25], [0.75, 0.125]]


@fwmatrix.custom_gradient
def sine(x):
    return fwmatrix.sin(x), lambda d: d.hadamard(fwmatrix.cos(x))


NAMES = {
    "sine": sine,
    **vars(fwmatrix),
    "np": np,
    "A": Matrix([[1, 2], [3, 5]]),
    "a": np.eye(2) + 1,
}
EXPRESSIONS = [
    *(f"{left} {op} {right}" for op in "+-*@" for left, right in ["Aw", "wA", "ww", "wa"]),
    *("a + w", "a - w", "a @ w", "[1, 2] * w", "2 * w", "np.float64(2) * w", "1 - w", "w / 2"),
    *("w ** 2", "-w", "+w", "abs(w)", "A * w.T", "A.hadamard(w)", "A.dot(w)", "A.solve(w)"),
    *("hstack([w, A])", "vstack([A, w])", "stack([w, w])", "concatenate([w, A])", "kron(w, A)"),
    *("block([[w, A]])", "where(w > 0, w, 0)", "exp(w)", "arcsin(w)", "arctan2(A, w)"),
    *("Matrix(w)", "Matrix([w, w])", "A.copy().__iadd__(w)", "nn.softmax(w)", "nn.gelu(w)"),
    *("nn.linear(A, w)", "nn.linear(w, A)", "nn.embedding(w, [1, 1])", "nn.mean_pool(w)"),
    *("nn.layer_norm(w, A[0], A[1])", "nn.dropout(w, 0.5, seed=0)[0]"),
    *("w + detach(w)", "where(w, w, 0)", "(w + 0).sum() * w", "w / (w + 0).sum()", "sine(w)"),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_value_and_the_gradient_are_those_of_its_matrix(expression):
    def compute(w):
        return eval(expression, {**NAMES, "w": w})

    parameter = Parameter(VALUES)
    assert type(compute(parameter)) is Matrix
    assert compute(parameter) == compute(Matrix(VALUES))
    with Tape() as tape:
        tape.backward(compute(parameter).sin().sum())
    assert_close(parameter.grad, fwmatrix.grad(lambda w: compute(w).sin().sum())(Matrix(VALUES)))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_are_masks(name):
    compare, parameter, values = getattr(operator, name), Parameter(VALUES), np.array(VALUES)
    for other in (0.5, Matrix([0.5, 0]), np.array([0.5, 0])):
        assert compare(parameter, other).tolist() == compare(values, np.array(other)).tolist()
        assert compare(other, parameter).tolist() == compare(np.array(other), values).tolist()


def test_lists_and_sets_tell_equal_parameters_apart():
    first, second = Parameter(VALUES), Parameter(VALUES)
    assert first != second
    assert [None, first, second].index(second) == 2
    assert len({first, second, first}) == 2


def test_what_would_be_lost_or_ambiguous_is_refused():
    parameter = Parameter(VALUES)
    with pytest.raises(TypeError, match=r"write to its \.value"):
        parameter -= 1
    with pytest.raises(TypeError, match="hadamard"):
        np.eye(2) * parameter


@pytest.mark.parametrize("precision", [None, "int8"])
def test_a_packed_weight_is_read_and_stays_packed(precision):
    packed = nn.pack(Matrix(VALUES, "float32"), precision)
    parameter = Parameter._holding(packed)
    assert NAMES["A"] * parameter == NAMES["A"] * packed.unpack()
    assert parameter + 1 == packed.unpack() + 1
    assert type(parameter.stored) is nn.PackedWeight


class Line(Model):
    def __init__(self):
        super().__init__()
        self.W, self.b = Parameter([[0.0], [0.0]]), Parameter([0.0])

    def forward(self, x):
        return x * self.W + self.b


def test_fit_trains_it():
    x, model = Matrix.normal(32, 2, seed=0), Line()
    model.fit(x, x * [[2], [-3]] + 1, loss="mse", optimizer=SGD(lr=0.2), epochs=60, verbose=False)
    assert_close(model.W.value, [[2], [-3]], atol=1e-3)
    assert_close(model.b.value, [1], atol=1e-3)
