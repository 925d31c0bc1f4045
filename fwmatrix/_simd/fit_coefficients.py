"""Fit the polynomials of functions.h: `python fit_coefficients.py > coefficients.h`."""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 60


def exp_rest(r: Any) -> Any:
    return (mp.expm1(r) - r) / r**2 if r else mp.mpf(1) / 2


def log_rest(z: Any) -> Any:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def tanh_rest(z: Any) -> Any:
    return (mp.tanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def erf_rest(z: Any) -> Any:
    return mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1


def erfc_rest(u: Any) -> Any:
    t = (1 - u) / 2
    x = 3 / t - 3
    return mp.erfc(x) * mp.exp(x * x) / t


# name, function, interval, terms for float32 and for float64
FITS: list[tuple[str, Callable[[Any], Any], list[float], tuple[int, int]]] = [
    ("EXP", exp_rest, [-0.3466, 0.3466], (5, 11)),
    ("LOG", log_rest, [0, 0.0295], (3, 7)),
    ("TANH", tanh_rest, [0, 0.625**2], (5, 12)),
    ("ERF", erf_rest, [0, 1], (7, 13)),
    ("ERFC", erfc_rest, [-1, 0.81], (10, 23)),
]


def main() -> None:
    print("/* Chebyshev fits, highest power first. Written by fit_coefficients.py. */")
    for column, directive in enumerate(["#if REAL_BYTES == 4", "#else"]):
        print(directive)
        for name, function, interval, terms in FITS:
            fit, error = mp.chebyfit(function, interval, terms[column], error=True)
            numbers = [f"{float(c):.{(9, 17)[column]}e}," for c in fit]
            print(f"static const real {name}_FIT[] = {{ /* off by at most {float(error):.0e} */")
            for start in range(0, len(numbers), 3):
                print("   ", *numbers[start : start + 3])
            print("};")
    print("#endif")


if __name__ == "__main__":
    main()
