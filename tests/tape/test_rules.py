"""Every rule against PyTorch, or its recorded answers, in float64."""

from pathlib import Path

import numpy as np
import pytest
from gradient_cases import CASES, torch
from references import References

from fwmatrix import Matrix, Tape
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


def expectation(name):
    """The inputs, a weight for each output, and PyTorch's outputs and gradients."""
    _, theirs, *inputs = CASES[name]
    rng = np.random.RandomState(0)  # whose stream NumPy never changes
    arrays = [make(rng) if callable(make) else rng.normal(size=make) for make in inputs]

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
