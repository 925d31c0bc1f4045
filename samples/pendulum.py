"""Finds a pendulum's length and friction from its noisy swing, by the gradient of a simulation.

Usage: python samples/pendulum.py
"""

import fwmatrix
from fwmatrix import Matrix, value_and_grad

GRAVITY, STEP, STEPS = 9.81, 0.02, 150  # m/s^2, s


def swing(length: float, friction: float) -> Matrix:
    """The angle at each step. It is ordinary code, which runs with or without a tape."""
    angle, speed, angles = 1.2, 0.0, Matrix.zeros(STEPS)
    for step in range(STEPS):
        speed -= STEP * (GRAVITY / length * fwmatrix.sin(angle) + friction * speed)
        angle += STEP * speed
        angles[step] = angle
    return angles


def misfit(guess: dict[str, float], observed: Matrix) -> float:
    return (swing(**guess) - observed).power(2).mean()


def main() -> None:
    observed = swing(length=1.5, friction=0.3) + Matrix.normal(STEPS, std=0.02, seed=0)
    guess = {"length": 1.0, "friction": 0.0}
    for attempt in range(61):
        error, slopes = value_and_grad(misfit)(guess, observed)
        if attempt % 20 == 0:
            print(f"step {attempt:3}: error {error:.5f}")
        guess = {name: value - 0.2 * slopes[name] for name, value in guess.items()}
    print(
        f"length {guess['length']:.2f} m (truly 1.5), friction {guess['friction']:.2f} (truly 0.3)"
    )


if __name__ == "__main__":
    main()
