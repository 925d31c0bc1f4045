"""Every rule against PyTorch, or its recorded answers, in float64."""

from pathlib import Path

import numpy as np
import pytest
from gradient_cases import CASES, FUSED, KINKS, torch
from references import References

from fwmatrix import Matrix, Tape, grad, hstack, jacobian, jvp
from fwmatrix.testing import assert_close

REFERENCES = References(Path(__file__).parent)
TOLERANCE = {"rtol": 1e-8, "atol": 1e-8}
# How a watched operand lies in memory.
LAYOUTS = {
    "contiguous": Matrix,
    "a reversed view": lambda a: Matrix(a[..., ::-1])[..., ::-1],
    "in Fortran's order": lambda a: Matrix.from_numpy(np.asfortranarray(a)),
}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def weights_for(outputs):
    rng = np.random.RandomState(1)
    return [rng.normal(size=y.shape) for y in outputs]


def directions_for(arrays):
    rng = np.random.RandomState(2)
    return [rng.normal(size=a.shape) for a in arrays]


def inputs_of(name):
    rng = np.random.RandomState(0)  # whose stream NumPy never changes
    return [make(rng) if callable(make) else rng.normal(size=make) for make in CASES[name][2:]]


def flat(arrays):
    return np.concatenate([np.ravel(a) for a in arrays])


def expectation(name):
    """The inputs, a weight for each output, and PyTorch's outputs and gradients."""
    theirs, arrays = CASES[name][1], inputs_of(name)

    def ask():
        tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
        outputs = as_tuple(theirs(*tensors))
        pairs = zip(outputs, weights_for(outputs), strict=True)
        total = sum((y * torch.tensor(w)).sum() for y, w in pairs)
        return [y.detach() for y in outputs], torch.autograd.grad(total, tensors)

    outputs, gradients = REFERENCES.answer(name, ask, ["torch"], atol=1e-10)
    return arrays, weights_for(outputs), outputs, gradients


def weighted(outputs, weights):
    pairs = zip(outputs, weights, strict=True)
    return sum(y.hadamard(w).sum() if w.ndim else y * float(w) for y, w in pairs)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, layout):
    arrays, weights, expected_outputs, expected = expectation(name)
    inputs = [LAYOUTS[layout](a.copy()) for a in arrays]
    plain = as_tuple(CASES[name][0](*inputs))
    with Tape() as tape:
        outputs = as_tuple(CASES[name][0](*map(tape.watch, inputs)))
        total = weighted(outputs, weights)
    for output, unrecorded, wanted in zip(outputs, plain, expected_outputs, strict=True):
        assert type(output) is type(unrecorded)
        assert_close(output, unrecorded, ulps=2)  # NumPy adds a norm's terms in memory's order
        assert_close(output, wanted, **TOLERANCE)
    for x in inputs:
        x[...] = np.nan  # the rules must have kept what they need
    for gradient, wanted in zip(tape.gradient(total, inputs), expected, strict=True):
        assert_close(gradient, wanted, equal_nan=False, **TOLERANCE)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if len(case) > 3])
def test_one_operand_at_a_time(name):
    arrays, weights, _, expected = expectation(name)
    for place, wanted in enumerate(expected):
        inputs = list(map(Matrix, arrays))
        with Tape() as tape:
            tape.watch(inputs[place])
            total = weighted(as_tuple(CASES[name][0](*inputs)), weights)
        assert_close(tape.gradient(total, inputs[place]), wanted, **TOLERANCE)


@pytest.mark.parametrize("name", CASES)
def test_a_float32_operand_gets_a_float32_gradient(name):
    arrays, weights, _, expected = expectation(name)
    inputs = [Matrix(arrays[0], "float32"), *map(Matrix, arrays[1:])]
    with Tape() as tape:
        total = weighted(as_tuple(CASES[name][0](*map(tape.watch, inputs))), weights)
    gradients = tape.gradient(total, inputs)
    assert [g.dtype for g in gradients] == [x.dtype for x in inputs]
    for gradient, wanted in zip(gradients, expected, strict=True):
        # Rounding to 6e-8, through inverses whose condition numbers reach a few hundred.
        assert_close(gradient, wanted, atol=1e-4 * np.abs(wanted).max(initial=1))


def expected_curvature(name):
    """PyTorch's Hessian-vector product, flattened, for `curved`."""
    arrays = inputs_of(name)

    def ask():
        tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
        outputs = as_tuple(CASES[name][1](*tensors))
        pairs = zip(outputs, weights_for(outputs), strict=True)
        total = sum(((y + y * y) * torch.tensor(w)).sum() for y, w in pairs)
        gradients = torch.autograd.grad(total, tensors, create_graph=True)
        directions = list(map(torch.tensor, directions_for(arrays)))
        return flat(torch.autograd.grad(gradients, tensors, directions))

    return REFERENCES.answer(f"{name}, twice", ask, ["torch"], atol=1e-8)


def curved(name, weights):
    """Of y + y², so that even a linear rule is given a gradient that depends on the inputs."""

    def total(inputs):
        outputs = as_tuple(CASES[name][0](*inputs))
        squares = [y.hadamard(y) if isinstance(y, Matrix) else y * y for y in outputs]
        return weighted(outputs, weights) + weighted(squares, weights)

    return total


def curvature(name):
    arrays, weights, _, _ = expectation(name)
    gradient, directions = grad(curved(name, weights)), directions_for(arrays)
    return grad(lambda inputs: weighted(gradient(inputs), directions))(list(map(Matrix, arrays)))


@pytest.mark.parametrize("name", [name for name in CASES if name not in {*FUSED, *KINKS}])
def test_second_derivatives(name):
    expected = expected_curvature(name)
    assert_close(flat(curvature(name)), expected, rtol=1e-7, atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("name", FUSED)
def test_a_fused_layer_refuses_a_second_derivative(name):
    with pytest.raises(RuntimeError, match=f"(?i){FUSED[name]}.* no second derivative"):
        curvature(name)


@pytest.mark.parametrize("name", [name for name in CASES if name not in FUSED])
def test_jvp_agrees_with_the_gradient(name):
    arrays, weights, _, gradients = expectation(name)
    directions = directions_for(arrays)
    _, slopes = jvp(CASES[name][0], list(map(Matrix, arrays)), directions)
    expected = flat(gradients) @ flat(directions)
    assert_close(weighted(as_tuple(slopes), weights), expected, **TOLERANCE)


@pytest.mark.parametrize("by", ["rows", "columns"])
@pytest.mark.parametrize("name", [name for name in CASES if flat(inputs_of(name)).size < 500])
def test_the_jacobian_agrees_with_the_gradient(name, by):
    """Padding makes the other side the longer. A fused layer goes by rows even so."""
    arrays, weights, _, gradients = expectation(name)
    height, width = flat(weights).size, flat(arrays).size

    def padded(x):
        parts = x.split(np.cumsum([a.size for a in arrays]))
        inputs = [part.reshape(a.shape) for part, a in zip(parts, arrays, strict=False)]
        outputs = as_tuple(CASES[name][0](*inputs))
        outputs = [y.ravel() if isinstance(y, Matrix) else y for y in outputs]
        return hstack([*outputs, Matrix.zeros(width + 1 if by == "columns" else 0)])

    found = jacobian(padded)(flat([*arrays, np.zeros(height if by == "rows" else 0)]))
    pulled = flat(weights) @ np.asarray(found)[:height, :width]
    assert_close(pulled, flat(gradients), equal_nan=False, **TOLERANCE)
