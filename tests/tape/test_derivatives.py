"""Derivatives that nest: jacobian, hessian, jvp, has_aux, and tapes within tapes."""

import gc
import math
import weakref

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Matrix, Tape, custom_gradient, detach, grad, hessian, jacobian, jvp, nn
from fwmatrix.testing import assert_close
from transformer import Linear

T = Matrix.linspace(0, 2, 7)


def decay(p):
    return p[0] * (-p[1] * T).exp()


def test_any_order_of_a_number():
    function = fwmatrix.sin
    for expected in [math.cos(0.5), -math.sin(0.5), -math.cos(0.5), math.sin(0.5)]:
        function = grad(function)
        assert function(0.5) == pytest.approx(expected, rel=1e-14)
        assert type(function(0.5)) is float


@pytest.mark.parametrize("x", [0.0, 2.0])
def test_a_polynomial_runs_out(x):
    function, found = lambda x: x**3, []
    for _ in range(5):
        function = grad(function)
        found.append(function(x))
    assert found == [3 * x**2, 6 * x, 6, 0, 0]


def test_an_inner_gradient_does_not_confuse_its_variable_with_the_outer_one():
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0) == 6


def slope(function):
    return lambda x: jvp(function, (x,), (1.0,))[1]


@pytest.mark.parametrize("third", [grad, jacobian, slope])
@pytest.mark.parametrize("second", [grad, jacobian, slope])
@pytest.mark.parametrize("first", [grad, jacobian, slope])
def test_they_nest_in_any_order(first, second, third):
    found = third(second(first(lambda x: (x * T).exp()[[1, 1, 4]].sum())))(0.5)
    assert found == pytest.approx(T.power(3).hadamard((T / 2).exp())[[1, 1, 4]].sum(), rel=1e-13)


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_a_jacobian_is_the_same_from_either_side(rows):
    falling = (-0.5 * T).exp()
    expected = fwmatrix.stack([falling, -3 * T.hadamard(falling)], axis=1)
    assert_close(jacobian(lambda p: decay(p)[:rows])(Matrix([3, 0.5])), expected[:rows])


def test_a_jacobian_has_the_results_shape_and_then_the_arguments():
    A, B = Matrix.normal(2, 3, seed=0, dtype="float32"), Matrix.normal(3, 4, seed=1)
    found = jacobian(lambda A: A * B)(A)
    assert_close(found, np.einsum("ik,lj->ijkl", np.eye(2), B).astype("float32"))
    assert jacobian(lambda k: k * B)(2.0) == B
    assert jacobian(lambda A: Matrix.ones(7))(A) == Matrix.zeros(7, 2, 3)
    assert jacobian(lambda A: A[:0])(A).shape == (0, 3, 2, 3)
    with pytest.raises(ValueError, match="six axes"):
        jacobian(lambda A: A)(Matrix.ones(1, 1, 1, 1))


def test_nests_argnums_and_aux():
    def f(p, k, *, by):
        return {"curve": by * k * p["a"] * T, "size": p["a"] * k}, ("note", k * 2)

    found, aux = jacobian(f, (0, 1), has_aux=True)({"a": 2.0}, 3.0, by=1)
    assert found == {"curve": ({"a": 3 * T}, 2 * T), "size": ({"a": 3}, 2)}
    assert aux == ("note", 6) and type(aux[1]) is float
    assert grad(lambda x: (x**2, "note"), has_aux=True)(3.0) == (6, "note")
    assert fwmatrix.value_and_grad(lambda x: (x**2, x), has_aux=True)(3.0) == ((9, 3), 6)
    assert hessian(lambda x: (x**3, x), has_aux=True)(2.0) == (12, 2)
    assert hessian(lambda x, y: x**2 * y, (0, 1))(1.0, 2.0) == ((4, 2), (2, 0))
    assert jvp(lambda x, y: (x * y, "note"), (2.0, 3.0), (1.0,), 1, has_aux=True) == (6, 2, "note")
    assert grad(lambda x: grad(lambda y: (y, x * y), has_aux=True)(x)[1])(3.0) == 6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: grad(abs, has_aux=True)(1.0), TypeError, "has_aux"),
        (lambda: jacobian(lambda x: "text")(1.0), TypeError, "numbers or matrices"),
        (lambda: jvp(abs, 1.0, 1.0), TypeError, "tuple"),
        (lambda: jvp(abs, (1.0,), (1.0, 2.0)), ValueError, "form"),
        (lambda: jvp(abs, (T,), (T[:2],)), ValueError, r"tangent has shape \(2,\)"),
        (lambda: hessian(abs)(T), TypeError, "one number"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_one_infinite_slope_spoils_no_other_entry():
    assert jacobian(Matrix.sqrt)(Matrix([0, 4])) == [[math.inf, 0], [0, 0.25]]
    assert jacobian(lambda x: x.sqrt()[[0, 1, 1]])(Matrix([0, 4]))[:, 1] == [0, 0.25, 0.25]


def test_scipy_takes_them_as_they_are():
    optimize = pytest.importorskip("scipy.optimize")

    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1].power(2)).power(2) + (1 - x[:-1]).power(2)).sum()

    start = np.array([1.3, 0.7, 0.8])
    assert_close(hessian(rosenbrock)(start), optimize.rosen_hess(start))
    found = optimize.minimize(
        fwmatrix.value_and_grad(rosenbrock), start, jac=True, hess=hessian(rosenbrock),
        method="trust-exact",
    )  # fmt: skip
    assert found.x == pytest.approx([1, 1, 1], abs=1e-5)


def test_a_tape_records_the_walk_of_one_within_it():
    x = Matrix([1, 2])
    with Tape() as outer:
        outer.watch(x)
        with Tape() as first:
            cubes = first.watch(x).power(3).sum()
        with Tape() as second:
            squares = second.watch(x).power(2).sum()
        total = (first.gradient(cubes, x) + second.gradient(squares, x)).sum() + cubes
    assert outer.gradient(total, x) == 6 * x + 2 + 3 * x.power(2)
    assert type(cubes) is float


def test_a_penalty_on_a_gradient_reaches_the_parameters():
    layer = Linear(2, 1, dtype="float64", seed=0)
    with Tape() as tape:
        penalty = grad(lambda x: layer(x).sum())(Matrix.ones(1, 2)).power(2).sum()
    tape.backward(penalty)
    assert_close(layer.weight.grad, 2 * layer.weight.value)
    with Tape() as outer:
        with Tape() as inner:
            loss = layer.weight.value.power(3).sum()
        total = inner.gradient(loss, layer.weight).sum()
    assert_close(outer.gradient(total, layer.weight), 6 * layer.weight.value)


def test_a_tape_that_missed_the_forward_refuses_to_record_the_walk():
    weight = Linear(2, 2).weight
    with Tape() as first:
        loss = weight.value.power(2).tanh().sum()
    with Tape(), pytest.raises(TypeError, match="open the outer tape first"):
        first.gradient(loss, weight)


def test_inner_tapes_that_are_done_make_room_for_more():
    def descend(x):
        for _ in range(200):
            x = x - 0.01 * grad(lambda y: y**2)(x)
        return x

    assert grad(descend)(1.0) == pytest.approx(0.98**200, rel=1e-12)
    waiting = []
    with Tape(), pytest.raises(RuntimeError, match="at most 64"):
        for _ in range(64):
            with Tape() as tape:
                waiting.append(tape)


def test_a_value_that_is_overwritten_keeps_its_second_derivative():
    def f(x):
        y = x.exp()
        total = y.hadamard(x).sum()
        y *= 0
        x[0] = 9
        return total

    x = Matrix([0.5, 1])
    assert_close(hessian(f)(x), Matrix.diag((x + 2).hadamard(x.exp())))


def test_a_fused_rule_refuses_a_second_derivative_by_name_and_has_a_jacobian():
    def attended(k):
        x = k * Matrix.normal(3, 2, seed=0)
        return nn.attention(x, x, x)

    assert_close(
        jacobian(attended)(1.0), (attended(1 + 1e-6) - attended(1 - 1e-6)) / 2e-6, atol=1e-8
    )
    with pytest.raises(RuntimeError, match=r"nn\.attention"):
        hessian(lambda k: attended(k).sum())(1.0)


@custom_gradient
def softplus(x, *, sharpness=1.0):
    rising = (x * sharpness).exp()
    return rising.log1p() / sharpness, lambda d: (d.hadamard(rising.divide(1 + rising)), 0.0)


def test_a_custom_rule_in_matrix_operations_nests():
    found = hessian(lambda x: softplus(x, sharpness=2).sum())(T)
    assert_close(found, Matrix.diag(2 * nn.sigmoid(2 * T).hadamard(nn.sigmoid(-2 * T))))
    assert_close(jvp(softplus, (T,), (T,))[1], T.hadamard(nn.sigmoid(T)))


def test_a_custom_rule_holds_for_every_tape():
    passed_through = custom_gradient(lambda x: (x.round(), lambda d: d))
    assert hessian(lambda x: passed_through(x).power(2).sum())(T) == 2 * Matrix.identity(7)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.exp(x), lambda d: d.hadamard(np.exp(x))),
        lambda x: (x.exp(), lambda d: np.asarray(d) * np.exp(x)),
        lambda x: (x.exp(), lambda d: detach(d).hadamard(x.exp())),
        lambda x: (x.exp() + Matrix.normal(7), lambda d: d.hadamard(x.exp())),
    ],
)
def test_a_custom_rule_that_leaves_the_tape_refuses_a_second_derivative(function):
    exp = custom_gradient(function)
    assert_close(jacobian(lambda k: exp(k * T))(1.0), T.hadamard(T.exp()))
    with pytest.raises(TypeError, match="no second derivative"):
        hessian(lambda x: exp(x).power(2).sum())(T)


def test_a_tape_in_a_circle_with_its_own_rule_is_collected():
    class Holder:
        @custom_gradient
        def double(self, x):
            return 2 * x, lambda d: (self, 2 * d)[1]

    holder = Holder()
    with Tape() as holder.tape:
        holder.double(holder.tape.watch(Matrix([1])))
    reference = weakref.ref(holder)
    del holder
    gc.collect()
    assert reference() is None
