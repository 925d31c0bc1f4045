"""Fits a decay through SciPy with its exact Jacobian, and gives each parameter's standard error.

Usage: python samples/curve_fit.py (it needs SciPy)
"""

from scipy.optimize import least_squares

import fwmatrix
from fwmatrix import Matrix, jacobian

TRUTH = {"height": 2.5, "rate": 1.3, "floor": 0.5}


def decay(p: Matrix, t: Matrix) -> Matrix:
    height, rate, floor = p
    return height * fwmatrix.exp(-rate * t) + floor


def measure() -> tuple[Matrix, Matrix]:
    """The times, and a noisy reading at each."""
    t = Matrix.linspace(0, 4, 500)
    return t, decay(Matrix(list(TRUTH.values())), t) + Matrix.normal(len(t), std=0.1, seed=0)


def main() -> None:
    t, y = measure()

    def residuals(p: Matrix) -> Matrix:
        return decay(p, t) - y

    best = Matrix(least_squares(residuals, [1.0, 1.0, 0.0], jac=jacobian(residuals)).x)
    # For independent noise of variance s^2, the estimate's covariance is s^2 (J^T J)^-1.
    J = jacobian(residuals)(best)  # (readings, parameters)
    variance = residuals(best).power(2).sum() / (len(t) - len(best))
    errors = (variance * (J.T * J).inv()).diagonal().sqrt()
    for (name, truth), value, error in zip(TRUTH.items(), best, errors, strict=True):
        print(f"{name:6} {value:.4f} +- {error:.4f} (truly {truth})")


if __name__ == "__main__":
    main()
