"""A Matrix in LaTeX."""

import re

from fwmatrix._display.cells import spell
from fwmatrix._display.excerpt import MOST_WRITTEN, check_size, sheet_name, stack_shape
from fwmatrix._matrix.matrix import Matrix

MOST_BMATRIX_COLUMNS = 10  # amsmath's MaxMatrixCols


def to_latex(self: Matrix, *, fmt: str = "") -> str:
    r"""Every element, for LaTeX's math mode with amsmath. `fmt` is a format such as ".2f".

    A vector is one row, and a stack is its matrices with commas between them. With more than
    three axes, each has its index below it.

    >>> from fwmatrix import Matrix
    >>> print(Matrix([[1, 0.5], [2.5e-7, float("inf")]]).to_latex())
    \begin{bmatrix}
    1 & 0.5 \\
    2.5 \times 10^{-7} & \infty
    \end{bmatrix}
    """
    values = self._shown()
    check_size(values, MOST_WRITTEN, "to_latex")
    texts = spell(values, fmt).reshape(stack_shape(values.shape))
    if values.size == 0:
        return r"[\;]"  # the brackets of an empty bmatrix cross over
    opening, closing = r"\begin{bmatrix}", r"\end{bmatrix}"
    if values.shape[-1] > MOST_BMATRIX_COLUMNS:
        opening = r"\left[\begin{array}{" + "c" * values.shape[-1] + "}"
        closing = r"\end{array}\right]"
    bodies = (" \\\\\n".join(" & ".join(map(_typeset, row)) for row in sheet) for sheet in texts)
    sheets = [f"{opening}\n{body}\n{closing}" for body in bodies]
    if values.ndim > 3:
        sheets = [
            rf"\underset{{{sheet_name(values.shape, i)}}}{{{sheet}}}"
            for i, sheet in enumerate(sheets)
        ]
    return ",\\quad\n".join(sheets)


def _typeset(text: str) -> str:
    text = text.strip().lower().replace("%", r"\%").replace("_", ",").replace(",", "{,}")
    text = re.sub(r"e([+-]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)
    text = re.sub(r"^([+-]?)1 \\times ", r"\1", text)
    return text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}")
