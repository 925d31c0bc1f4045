"""Stacks of four to six axes give what each of their matrices would."""

import math

import numpy as np
import pytest
from numpy.linalg import LinAlgError

from fwmatrix import Matrix, _linalg
from fwmatrix.testing import assert_close

WITH_B = ["solve", "solve_triangular", "lstsq"]
ALONE = {method.__name__: {} for method in _linalg.METHODS if method.__name__ not in WITH_B}
ALONE |= {"norm": {"ord": "nuc", "axis": (-2, -1)}, "cond": {"p": 1}, "cholesky": {"upper": True}}
del ALONE["null_space"]


def definite(leading, dtype="float64"):
    a = np.random.default_rng(0).normal(size=(*leading, 3, 3))
    return Matrix(a @ a.mT + 9 * np.eye(3), dtype)


def parts(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("leading", [(2, 3), (1, 1), (2, 1, 2), (2, 1, 2, 2), (2, 0)])
@pytest.mark.parametrize("name", ALONE)
def test_each_matrix_gets_its_own_result(name, leading, dtype):
    stack = definite(leading, dtype).swapaxes(0, 1)
    found = getattr(stack, name)(**ALONE[name])
    one = getattr(definite((1,), dtype), name)(**ALONE[name])
    assert type(found) is type(one)
    for part, like in zip(parts(found), parts(one), strict=True):
        assert (part.shape, part.dtype) == (stack.shape[:-2] + like.shape[1:], like.dtype)
    for place in np.ndindex(stack.shape[:-2]):
        alone = getattr(stack[place][None], name)(**ALONE[name])
        for part, expected in zip(parts(found), parts(alone), strict=True):
            assert_close(part[place], expected[0])


@pytest.mark.parametrize("name", WITH_B)
@pytest.mark.parametrize(
    ("leading", "b_shape"),
    [
        ((2, 3), (3,)),
        ((2, 3), (3, 2)),
        ((2, 3), (3, 3, 2)),
        ((2, 1), (4, 3, 2)),
        ((1, 1), (4, 3, 2)),
        ((), (2, 2, 3, 1)),
        ((2,), (3, 1, 3, 1)),
        ((2, 1, 2, 1), (2, 1, 3, 3, 2)),
        ((0, 1), (2, 3, 1)),
    ],
)
def test_leading_axes_broadcast(name, leading, b_shape):
    a, b = definite(leading).triu(), np.random.default_rng(1).normal(size=b_shape)
    assert_close(getattr(a, name)(b), np.linalg.solve(np.asarray(a), b))


def with_one(matrix):
    stack = definite((2, 3))
    stack[1, 2] = matrix
    return stack


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: with_one(1).inv(), r"matrix \[1, 2\] of the stack is singular"),
        (lambda: with_one(1).solve(Matrix.ones(2, 1, 1, 3, 1)), r"matrix \[1, 2\] of the stack"),
        (lambda: with_one(1)[1].solve(Matrix.ones(2, 1, 3, 1)), "matrix 2 of the stack"),
        (lambda: with_one(0).solve_triangular([1, 2, 3]), r"matrix \[1, 2\] .* singular"),
        (lambda: with_one(-1).cholesky(), r"matrix \[1, 2\] .* not positive definite"),
        (lambda: with_one(np.tri(3)).eigh(), r"matrix \[1, 2\] of the stack is asymmetric"),
        (lambda: with_one(np.eye(3)[[1, 2, 0]]).eig(), r"matrix \[1, 2\] .* complex"),
        (lambda: with_one(math.nan).det(), r"matrix \[1, 2\] .* nan at \[1, 2, 0, 0\]"),
        (lambda: with_one(math.nan).qr(), r"matrix \[1, 2\] .* nan at \[1, 2, 0, 0\]"),
        (lambda: definite((2, 1, 1)).solve(with_one(math.inf)), r"matrix \[1, 2\] of b"),
        (lambda: definite((2, 3)).solve(definite((2,))), r"\(2, 3, 3, 3\) and \(2, 3, 3\) differ"),
        (lambda: definite((2, 3)).lstsq([1, 2]), r"\(2, 3, 3, 3\) needs a b with 3 elements"),
        (lambda: Matrix.ones(2, 2, 2, 3).inv(), r"shape \(2, 2, 2, 3\) is non-square"),
        (lambda: definite((2, 3)).null_space(), "one matrix"),
    ],
)
def test_messages_use_the_axes_that_were_given(call, message):
    with pytest.raises(LinAlgError, match=message):
        call()
