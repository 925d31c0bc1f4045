"""Numbers as text."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

DIGITS = 6  # off by at most 5e-6 of the number, which `allclose` accepts


def spell(values: NDArray[Any], fmt: str = "") -> NDArray[Any]:
    """The text of each element, by the format specification `fmt` if there is one."""
    numbers = values.ravel().tolist()
    if fmt == "":
        texts = _readable(numbers, np.finfo(values.dtype))
    else:
        check_format(fmt)
        texts = [format(x, fmt) for x in numbers]
    return np.array(texts, object).reshape(values.shape)


def check_format(fmt: str) -> None:
    try:
        format(0.0, fmt)
    except ValueError:
        raise ValueError(f'{fmt!r} is not a format for floats, such as ".2f" or ".3e"') from None


def align(texts: Sequence[str]) -> list[str]:
    """Numbers padded to one width, with their points in line. Words stand at the right."""
    points = [_point(text) for text in texts]
    left = max(points)
    right = max(
        (len(t) - point for t, point in zip(texts, points, strict=True) if point), default=0
    )
    width = max(left + right, *map(len, texts))
    return [
        (text + " " * (right - len(text) + point) if point else text).rjust(width)
        for text, point in zip(texts, points, strict=True)
    ]


def align_columns(texts: NDArray[Any]) -> NDArray[Any]:
    """`texts`, aligned down each column, through every matrix of a stack."""
    columns = texts.reshape(-1, texts.shape[-1]).T.tolist()
    return np.array([align(column) for column in columns], object).T.reshape(texts.shape)


def _point(text: str) -> int:
    """Where the whole part ends, or 0 if there is none."""
    whole = re.match(r"\D*\d[\d,_]*", text)
    return whole.end() if whole else 0


def _readable(numbers: list[float], limits: "np.finfo[Any]") -> list[str]:
    finite = [x for x in numbers if math.isfinite(x)]
    largest = max(map(abs, finite), default=0.0)
    eps = float(limits.eps)
    # From 2 / eps up every float is whole, so being whole says nothing.
    if largest <= 2 / eps and all(x.is_integer() for x in finite):
        return [f"{x + 0.0:.0f}" for x in numbers]  # adding 0 turns -0 into 0
    # Two digits of a number below 1e-6 are off by at most 5e-9, which `allclose` accepts.
    noise = min(100 * eps * largest, 1e-6)
    longest = min(2 / eps, 1e9)

    def text(x: float) -> str:
        if abs(x) < noise:
            return f"{x + 0.0:.2g}"
        if 10 ** (DIGITS - 1) <= abs(x) < longest:  # 123456.7 must not pass for a whole number
            return f"{x:.1f}".removesuffix(".0")
        return f"{x + 0.0:.{DIGITS}g}"

    return [text(x) for x in numbers]
