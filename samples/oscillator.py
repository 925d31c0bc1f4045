"""A small network learns u'' = -u, with u(0) = 0 and u'(0) = 1, from the equation alone.

The loss holds the network's second derivative, so its gradient is a third.

Usage: python samples/oscillator.py
"""

import math
from collections.abc import Callable

from fwmatrix import Matrix, Tape, grad
from transformer import Adam, CosineDecay, Linear, Sequential

STEPS = 1500
Curve = Callable[[Matrix], Matrix]  # from a column of times to a column of values


def derivative(u: Curve) -> Curve:
    """Each value depends on its own time alone, so the gradient of their sum holds every slope."""
    return grad(lambda t: u(t).sum())


def misfit(u: Curve, t: Matrix) -> float:
    start, speed = Matrix.zeros(1, 1), derivative(u)
    equation = (derivative(speed)(t) + u(t)).power(2).mean()
    return equation + u(start)[0, 0] ** 2 + (speed(start)[0, 0] - 1) ** 2


def main() -> None:
    u = Sequential(
        Linear(1, 16, dtype="float64", seed=0), "tanh",
        Linear(16, 16, dtype="float64", seed=1), "tanh",
        Linear(16, 1, dtype="float64", seed=2),
    )  # fmt: skip
    t, optimizer = Matrix.linspace(0, math.pi, 32).reshape(-1, 1), Adam(CosineDecay(0.02, STEPS))
    for step in range(STEPS):
        with Tape() as tape:
            loss = misfit(u, t)
        tape.backward(loss)
        optimizer.step(u)
        u.zero_grad()
        if step % 300 == 0:
            print(f"step {step:4}: loss {loss:.6f}")
    between = Matrix.linspace(0, math.pi, 200).reshape(-1, 1)
    print(f"it differs from the sine by at most {abs(u(between) - between.sin()).max():.4f}")


if __name__ == "__main__":
    main()
