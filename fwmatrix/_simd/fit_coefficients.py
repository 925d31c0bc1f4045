"""Fit the polynomials of functions.h and power.h: `python fit_coefficients.py > coefficients.h`."""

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


def exp2_rest(r: Any) -> Any:
    return (2**r - 1) / r if r else mp.log(2)


def sin_rest(z: Any) -> Any:
    return (mp.sinc(mp.sqrt(z)) - 1) / z


def cos_rest(z: Any) -> Any:
    return (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2


def long_log_rest(z: Any) -> Any:
    return (log_rest(z) - mp.mpf(2) / 3) / z


def long_exp_rest(r: Any) -> Any:
    return (2 * exp_rest(r) - 1) / r if abs(r) > 1e-15 else mp.mpf(1) / 3


def fit_tail(top: float, terms: int) -> tuple[list[Any], list[Any], Any]:
    """p / q = P(X > s) e^(s^2 / 2) for a normal X and s up to top, where q has one term more.

    Each round solves p - f q = 0 by least squares, weighed by the last round's 1 / (f q).
    """
    ends = [4 / mp.mpf(4 + top), 1]  # the ratio is smooth in 4 / (4 + s)
    points = [4 / (ends[0] + (1 - ends[0]) * mp.sinpi(i / 200) ** 2) - 4 for i in range(101)]
    exact = [(s, mp.ncdf(-s) * mp.exp(s * s / 2)) for s in points]
    q: list[Any] = [1]
    for _ in range(5):
        rows = [
            [s**i / f / mp.polyval(q, s) for i in range(terms - 1, -1, -1)]
            + [-(s**i) / mp.polyval(q, s) for i in range(terms, 0, -1)]
            for s, f in exact
        ]
        solution = list(mp.qr_solve(rows, [1 / mp.polyval(q, s) for s in points])[0])
        p, q = solution[:terms], [*solution[terms:], 1]
    p, q = [c / q[0] for c in p], [c / q[0] for c in q]  # a leading 1 saves a multiply
    return p, q, max(abs(mp.polyval(p, s) / mp.polyval(q, s) / f - 1) for s, f in exact)


# name, function, interval, terms for float32 and for float64
FITS: list[tuple[str, Callable[[Any], Any], list[float], tuple[int, int]]] = [
    ("EXP", exp_rest, [-0.3466, 0.3466], (5, 11)),
    ("LOG", log_rest, [0, 0.0295], (3, 7)),
    ("TANH", tanh_rest, [0, 0.625**2], (5, 12)),
    ("ERF", erf_rest, [0, 1], (7, 13)),
    ("EXP2", exp2_rest, [-0.5, 0.5], (5, 11)),
    ("SIN", sin_rest, [0, 0.618], (4, 7)),
    ("COS", cos_rest, [0, 0.618], (3, 6)),
    ("LONG_LOG", long_log_rest, [0, 0.0295], (3, 8)),
    ("LONG_EXP", long_exp_rest, [-0.3467, 0.3467], (5, 11)),
]
TAILS = [(13.27, 5), (37.66, 10)]  # BELL_END and the numerator's terms, for each dtype


def show(name: str, fit: list[Any], error: Any, column: int) -> None:
    numbers = [f"{float(c):.{(9, 17)[column]}e}," for c in fit]
    print(f"static const real {name}_FIT[] = {{ /* off by at most {float(error):.0e} */")
    for start in range(0, len(numbers), 3):
        print("   ", *numbers[start : start + 3])
    print("};")


def main() -> None:
    print("/* Polynomials, highest power first. Written by fit_coefficients.py. */")
    for column, directive in enumerate(["#if REAL_BYTES == 4", "#else"]):
        print(directive)
        for name, function, interval, terms in FITS:
            fit, error = mp.chebyfit(function, interval, terms[column], error=True)
            show(name, fit, error, column)
        numerator, denominator, error = fit_tail(*TAILS[column])
        show("TAIL_NUMERATOR", numerator, error, column)
        show("TAIL_DENOMINATOR", denominator, error, column)
    print("#endif")


if __name__ == "__main__":
    main()
