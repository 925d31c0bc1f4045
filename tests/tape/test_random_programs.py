"""Seeded random programs, with views, reuse and writes in place, against central differences."""

import random

import numpy as np
import pytest

import fwmatrix
from fwmatrix import Matrix, detach, grad, nn

N, STEP = 3, 1e-6


def write(key):
    def operation(a, b):
        a[key] = b.T[key]
        return a

    return operation


def add_to(a, b):
    a += b
    return a


def scale_part(a, b):
    part = a[1:, ::-1]
    part *= fwmatrix.cos(b[0, 1])
    return a


def multiply_into(a, b):
    a *= b.tanh()
    return a


def shift(a, b):
    a[1:] = a[:-1]
    a[0] -= b[:, 0]
    return a


def attend(a, b):
    return nn.attention(a, b, a, causal=True)


def leak_if_harmless(a, b):
    """It may be refused, but if not, the gradient must not miss b."""
    return a + Matrix(np.asarray(b))


# Each takes two N x N matrices and gives one, which may be a view of the first, or the first.
OPERATIONS = [
    lambda a, b: a.T,
    lambda a, b: a[::-1],
    lambda a, b: a.reshape(N * N)[::-1].reshape(N, N),
    lambda a, b: a[None, :, ::-1][0],
    lambda a, b: a.copy(),
    lambda a, b: a + b[1],
    lambda a, b: a - b.mean(axis=1, keepdims=True),
    lambda a, b: (a * b).tanh(),
    lambda a, b: a.sin().hadamard(b),
    lambda a, b: a * fwmatrix.sin(b[0] @ a[:, 1]),
    lambda a, b: a.take([2, 2, 0], axis=1),
    lambda a, b: a[[1, 0, 1]] / (1 + b.var()),
    lambda a, b: fwmatrix.concatenate([a[:1], b[1:]]),
    lambda a, b: Matrix([a[0], b[2], [a[1, 1], 1, b.trace()]]),
    lambda a, b: (a.tanh() + 4 * Matrix.identity(N)).solve(b),
    lambda a, b: nn.linear(nn.relu(a + 0.1234), b.T, a[0]).tanh(),
    lambda a, b: nn.softmax(a),
    lambda a, b: nn.rms_norm(a, b[0], 1.0),
    attend,
    lambda a, b: (a[:, None, None, :] + b[None, :, :, None]).swapaxes(0, 2).sin().mean((1, 2)),
    lambda a, b: fwmatrix.where(a > 0.1234, (a - 0.1).sqrt(), b) / 9,
    lambda a, b: nn.embedding(a, [1, 1, 2], sparse=True),
    lambda a, b: a * nn.cross_entropy(nn.softmax(b), [0, 2, 1])[0] / 4,
    write(np.s_[0]),
    write(np.s_[::2, 1:]),
    write(np.s_[1, 2]),
    write(([0, 2, 0], [1, 1, 1])),
    write(...),
    add_to,
    scale_part,
    multiply_into,
    shift,
]


def program(seed, operations=OPERATIONS):
    """Its second result says whether it may be refused."""
    choose = random.Random(seed)
    leaky = seed % 10 == 0
    operations = operations + [leak_if_harmless] * 3 * leaky
    steps = [(choose.choice(operations), choose.random(), choose.random()) for _ in range(14)]

    def run(inputs):
        values = [*inputs, Matrix.normal(N, N, seed=seed)]
        for operation, *places in steps:
            values.append(operation(*(values[int(place * len(values))] for place in places)))
        weights = Matrix.normal(len(values), N, N, seed=seed + 1)
        return sum(x.hadamard(w).sum() for x, w in zip(values, weights, strict=True))

    return run, leaky


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_each_gradient_is_right_or_refused(first_seed):
    for seed in range(first_seed, first_seed + 50):
        run, leaky = program(seed)
        inputs = list(Matrix.normal(2, N, N, seed=seed + 2))
        try:
            gradients = grad(run)(inputs)
        except TypeError as error:
            assert leaky and "fwmatrix.detach" in str(error), seed
            continue
        direction = Matrix.normal(2, N, N, seed=seed + 3)
        ahead, behind = (
            run([x + sign * STEP * d for x, d in zip(detach(inputs), direction, strict=True)])
            for sign in (1, -1)
        )
        slope = sum(g.hadamard(d).sum() for g, d in zip(gradients, direction, strict=True))
        # Values of up to 100 are rounded to 1e-14, and the difference is over 2e-6.
        assert slope == pytest.approx((ahead - behind) / (2 * STEP), rel=1e-6, abs=1e-6), seed


@pytest.mark.parametrize("first_seed", range(0, 400, 50))
def test_each_second_derivative_is_right_or_refused(first_seed):
    """Against differences of the gradient, both by a gradient of it and by its slope."""
    for seed in range(first_seed, first_seed + 50):
        is_fused = seed % 10 == 1
        run, leaky = program(seed, [each for each in OPERATIONS if is_fused or each is not attend])
        x, direction = (Matrix.normal(2, N, N, seed=seed + k) for k in (2, 3))
        gradient = grad(lambda x, run=run: run(list(x)))
        try:
            backward = grad(lambda x, g=gradient, v=direction: g(x).hadamard(v).sum())(x)
            forward = fwmatrix.jvp(gradient, (x,), (direction,))[1]
        except TypeError as error:
            assert (leaky and "NumPy" in str(error)) or "nn.attention" in str(error), seed
            continue
        expected = (gradient(x + STEP * direction) - gradient(x - STEP * direction)) / (2 * STEP)
        size = 1e-5 * max(abs(expected).max(), 1)
        assert backward.allclose(expected, rtol=0, atol=size), seed
        assert forward.allclose(backward, rtol=0, atol=size * 1e-5), seed
