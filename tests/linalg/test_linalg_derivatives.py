"""Derivatives at matrices that are singular, badly scaled, or have repeated values."""

import numpy as np
import pytest

from fwmatrix import Matrix, grad, hessian, jvp
from fwmatrix.testing import assert_close

TALL = Matrix.normal(5, 2, seed=0)
DEPENDENT = Matrix([[1, 2], [2, 4], [3, 6]])


@pytest.mark.parametrize(
    ("function", "a", "message"),
    [
        (lambda a: a.svd().U, Matrix.identity(2), "singular value is repeated"),
        (lambda a: a.svd().U[:, 1], DEPENDENT, "singular value is repeated or 0"),
        (lambda a: a.svd(full_matrices=True).U, TALL, "full_matrices=True adds are not unique"),
        (lambda a: a.qr("complete").Q, TALL, "'complete' adds are not unique"),
        (lambda a: a.qr().R, DEPENDENT, "column depends on those before it"),
        (lambda a: a.pinv(rcond=0.5), Matrix.diag([1, 0.1]), "drops a singular value"),
        (lambda a: a.lstsq([1, 1], rcond=0.5), Matrix.diag([1, 0.1]), "drops a singular value"),
    ],
)
def test_what_has_no_gradient_says_why(function, a, message):
    with pytest.raises(RuntimeError, match=message):
        grad(lambda a: function(a).sum())(a)


@pytest.mark.parametrize(
    "values",
    [lambda a: a.eigh()[0], lambda a: a.svd().S, lambda a: a.svd(compute_uv=False)],
)
def test_repeated_values_have_a_gradient_but_no_second_derivative(values):
    """At this minimum the values' own gradient is 0, which must not hide that they repeat."""
    a = Matrix.identity(2)
    assert_close(grad(lambda a: values(a).sum())(a), a)
    assert_close(jvp(lambda a: values(a).sum(), (a,), (a,))[1], 2)
    with pytest.raises(RuntimeError, match=r"no second derivative where .* repeated"):
        hessian(lambda a: (values(a) - 1).power(2).sum())(a)


def test_the_null_vector_of_a_tall_matrix_has_a_gradient():
    slope = jvp(lambda a: a.svd().Vh[1].power(2), (DEPENDENT,), (DEPENDENT.hadamard([0, 0.5]),))[1]
    assert_close(slope, [0.16, -0.16], atol=1e-12)  # t² and 1, over 1 + t², at t = 2


def test_det_of_a_singular_matrix_in_very_different_units():
    units = Matrix([[1e-30], [1], [1e30]])
    a = Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert_close(
        grad(Matrix.det)(a.hadamard(units)).hadamard(units), grad(Matrix.det)(a), atol=1e-12
    )
    scaled = hessian(lambda a: a.hadamard(units).det())(a)
    assert_close(scaled, hessian(Matrix.det)(a), atol=1e-12)


def test_a_third_derivative_of_det_is_right_or_refused():
    def third(a):
        return grad(grad(grad(lambda t: (a + t * Matrix.identity(3)).det())))(0.0)

    assert_close(third(Matrix.diag([1, 2, 3])), 6)
    with pytest.raises(RuntimeError, match="det has no third derivative near a singular matrix"):
        third(Matrix.ones(3, 3))


@pytest.mark.parametrize("corner", [4, 4 + 1e-14])
def test_lu_does_not_divide_by_its_last_pivot(corner):
    found = hessian(lambda a: a.lu().U[1, 1])(Matrix([[4, 8], [2, corner]]))
    expected = hessian(lambda a: a[1, 1] - a[1, 0] * a[0, 1] / a[0, 0])(Matrix([[4, 8], [2, 4]]))
    assert_close(found, expected, atol=1e-12)


@pytest.mark.parametrize("fit", [Matrix.lstsq, lambda a, b: a.pinv() * b])
def test_the_gradient_of_a_fit_does_not_depend_on_units(fit):
    units, b = Matrix([1, 1e12]), Matrix(np.arange(5))
    scaled = grad(lambda a: fit(a.hadamard(units), b).hadamard(units).sum())(TALL)
    assert_close(scaled, grad(lambda a: fit(a, b).sum())(TALL), atol=1e-12)


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (0, 3), (0, 2, 2)])
@pytest.mark.parametrize("name", ["svd", "qr", "lu", "pinv"])
def test_empty_matrices(name, shape):
    def total(a):
        result = getattr(a, name)()
        return sum(part.sum() for part in (result if isinstance(result, tuple) else [result]))

    assert grad(total)(Matrix.zeros(shape)).shape == shape
