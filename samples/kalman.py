"""Tracks a moving point with a Kalman filter, and fits the filter's noise by its gradient.

Usage: python samples/kalman.py
"""

import math

import fwmatrix
from fwmatrix import Matrix, value_and_grad

STEPS = 300
# The state is (x, y, x's speed, y's speed). Random pushes move it, and its position is seen.
MOVE = fwmatrix.kron([[1, 1], [0, 1]], Matrix.identity(2))
PUSH = fwmatrix.kron([[0.5], [1]], Matrix.identity(2))
SEE = Matrix.eye(2, 4)


def simulate(push: float, blur: float) -> tuple[Matrix, Matrix]:
    """The true positions, and what is seen of them."""
    state, path = Matrix.zeros(4), []
    for kick in Matrix.normal(STEPS, 2, std=push, seed=0):
        state = MOVE * state + PUSH * kick
        path.append(SEE * state)
    truth = fwmatrix.stack(path)
    return truth, truth + Matrix.normal(STEPS, 2, std=blur, seed=1)


def track(seen: Matrix, push: float, blur: float) -> tuple[Matrix, float]:
    """The estimated positions, and the mean log-likelihood of what was seen."""
    Q, R = push**2 * PUSH * PUSH.T, blur**2 * Matrix.identity(2)
    x, P = Matrix.zeros(4), Matrix.identity(4)
    path, total = [], 0.0
    for z in seen:
        x, P = MOVE * x, MOVE * P * MOVE.T + Q
        surprise, S = z - SEE * x, SEE * P * SEE.T + R
        gain = S.solve(SEE * P).T
        x, P = x + gain * surprise, P - gain * SEE * P
        total -= (surprise @ S.solve(surprise) + S.slogdet().logabsdet) / 2 + math.log(2 * math.pi)
        path.append(SEE * x)
    return fwmatrix.stack(path), total / len(seen)


def likelihood(log_noise: Matrix, seen: Matrix) -> float:
    """By their logarithms, the two noises stay positive."""
    push, blur = log_noise.exp()
    return track(seen, push, blur)[1]


def main() -> None:
    truth, seen = simulate(push=0.2, blur=3.0)
    log_noise = Matrix.zeros(2)
    for attempt in range(41):
        value, slope = value_and_grad(likelihood)(log_noise, seen)
        if attempt % 10 == 0:
            print(f"step {attempt:2}: log-likelihood {value:.3f}")
        log_noise += (0.3 * slope).clip(-0.5, 0.5)
    push, blur = log_noise.exp()
    print(f"push {push:.2f} (truly 0.2), blur {blur:.2f} (truly 3.0)")
    estimates, _ = track(seen, push, blur)
    errors = [(each - truth).norm(axis=1).mean() for each in (seen, estimates)]
    print(f"the mean error falls from {errors[0]:.2f} to {errors[1]:.2f}")


if __name__ == "__main__":
    main()
