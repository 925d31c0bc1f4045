"""assert_gradient accepts right gradients at any scale, and finds the wrong element of others."""

import re

import pytest

from fwmatrix import Matrix, custom_gradient
from fwmatrix.testing import assert_gradient

COVARIANCE = Matrix([[4, 1, 0], [1, 3, 0.5], [0, 0.5, 2]])


def spoiled(factors):
    """The identity, with a gradient that is wrong by these factors."""
    return custom_gradient(lambda x: (x * 1, lambda d: d.hadamard(factors)))


@pytest.mark.parametrize("x", [[1e3, 1e-6], [1e-12, 3e-12], [1e12, 1], [1e-30, 1e30], [0.5, 2]])
@pytest.mark.parametrize(
    "f", [Matrix.log, Matrix.sqrt, lambda x: x.power(-1), lambda x: x.power(3)]
)
def test_any_scale(f, x):
    assert_gradient(f, Matrix(x))
    with pytest.raises(AssertionError, match="wrong gradient"):
        assert_gradient(lambda x: f(spoiled(1.001)(x)), Matrix(x))


@pytest.mark.parametrize("x", [[1, 0], [0, 0], [1, 1e-4], [1e-20, 1e-20]])
def test_a_small_element_is_checked_too(x):
    assert_gradient(Matrix.exp, Matrix(x))
    with pytest.raises(AssertionError, match=r"at \[1\]"):
        assert_gradient(lambda x: spoiled([1, 2])(x).exp(), Matrix(x))


@pytest.mark.parametrize("size", [1, 1e-10, 1e10])
@pytest.mark.parametrize(
    "f", [Matrix.cholesky, lambda A: A.eigh()[0], lambda A: A.eigh()[1].power(2)]
)
def test_a_symmetric_argument(f, size):
    assert_gradient(f, size * COVARIANCE)
    with pytest.raises(AssertionError, match=r"at \[(0, 1|1, 0)\]"):
        assert_gradient(
            lambda A: f(spoiled([[1, 2, 1], [2, 1, 1], [1, 1, 1]])(A)), size * COVARIANCE
        )


def test_a_transposed_gradient_is_found_at_a_symmetric_matrix():
    transposed = custom_gradient(lambda A: (A * 1, lambda d: d.T))
    with pytest.raises(AssertionError, match="wrong gradient"):
        assert_gradient(transposed, COVARIANCE)


def test_the_message_has_the_element_and_both_slopes():
    def cubes(x):
        return spoiled([[1, 1], [1.5, 1]])(x).power(3).sum()

    with pytest.raises(AssertionError) as failure:
        assert_gradient(cubes, Matrix([[1, 3], [2, 4]]))
    heading, line = str(failure.value).splitlines()
    assert heading == "cubes gives a wrong gradient for input 0"
    found = re.fullmatch(r"  input 0 has 18 at \[1, 0\] by the tape, and (.*) by differences", line)
    assert float(found[1]) == pytest.approx(12)
