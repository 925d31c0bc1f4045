"""The narrow formats of a weight, and what is chosen for one before it is rounded to integers.

The integer ones hold w[p, j] = means[p] + factors[p] (H q)[p, j] scales[j].

A trained network meets an input that is always huge, as some of GPT-2's are, with a row of weights
that is small or nearly constant. Taking out each row's mean and spread keeps that row's digits, and
the same factor shrinks the input before it is rounded.

H multiplies each whole run of 64 rows by a Hadamard matrix, and the product does the same to its
input. That spreads an outlier of either over the run, where it would have coarsened its neighbours.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fwmatrix._matrix.matrix import Matrix

# Of the inputs' mean square, which is added to each one's. It keeps the feedback from relying on a
# direction that the sample happens to lack.
DAMPING = 0.05


class Quantized(NamedTuple):
    """As files and pickles hold a weight. bfloat16 has only values."""

    values: Any  # (height, n)
    scales: Any = None  # float32 (n,)
    factors: Any = None  # float32 (k,)
    means: Any = None  # float32 (k,)


class Format(NamedTuple):
    dtype: str  # of the values
    height: Callable[[int], int]  # the values in a column of k weights
    is_scaled: bool = True

    def lines(self, k: int) -> int:
        """A line of a panel has four bytes of each column."""
        return -(-self.height(k) * np.dtype(self.dtype).itemsize // 4)

    def checked(self, parts: Iterable[Any]) -> tuple[int, Any, list[Any]]:
        """k, the values, and the vectors."""
        values, *vectors = (np.asarray(part) for part in parts if part is not None)
        height, n = values.shape if values.ndim == 2 else (0, 0)
        k = vectors[-1].size if vectors else height
        fits = [vector.shape for vector in vectors] == [(n,), (k,), (k,)] * self.is_scaled
        if not fits or values.dtype != self.dtype or not k * n or height != self.height(k):
            raise ValueError("the parts of a packed weight do not fit one another")
        return k, np.require(values, requirements=("C", "A")), vectors


FORMATS = {
    "bfloat16": Format("uint16", lambda k: k, is_scaled=False),
    "int8": Format("int8", lambda k: k),
    "int4": Format("uint8", lambda k: -(-k // 64) * 36),
}
PRECISIONS = ("float32", *FORMATS)


def rotated_rows(k: int, run: int) -> int:
    return k - k % run


def row_factors(variances: Any, inputs: Matrix | None, run: int) -> tuple[Any, Any]:
    """The factors, and what a row is multiplied by before H, so that factors times H undoes both.

    The rotated rows get random signs. Otherwise inputs that are mostly positive, as an activation's
    are, would add up in one element.
    """
    if not (variances < np.finfo(np.float32).max).all():
        raise ValueError("weights that hold NaN, infinity or huge numbers cannot be integers")
    factors, rotated = np.sqrt(np.maximum(variances, 0)), rotated_rows(len(variances), run)
    if inputs is not None:
        factors = _balanced(factors, np.asarray(inputs))
    draws = np.asarray(Matrix.uniform(rotated, seed=0))
    factors[:rotated] *= np.where(draws < 0.5, -1, 1) / run**0.5
    factors = factors.astype(np.float32)
    inverses, least = np.zeros_like(factors), np.finfo(np.float32).smallest_normal
    np.divide(1, factors, out=inverses, where=abs(factors) > least)
    inverses[:rotated] /= run
    return factors, inverses


def _balanced(deviations: Any, inputs: Any) -> Any:
    """The factors sqrt(deviation / size of the input), with which the product errs least.

    A feature that is quiet in the sample may not be so in use, so the median is added to each.
    """
    squares = np.einsum("ip,ip->p", inputs, inputs, dtype=np.float64)
    if not 0 < squares.sum() < np.inf:
        return deviations
    return np.sqrt(deviations / np.sqrt(squares / np.median(squares[squares > 0]) + 1))


def error_feedback(inputs: Matrix) -> Any:
    """fw_rounding's `feedback` for those inputs of q, which is GPTQ's; or None if they are useless.

    A column's errors e cost |inputs e|^2 = |R' e|^2, where R is upper triangular. Element p of R' e
    holds only the errors up to p, so each weight in turn can be rounded to make it least.
    """
    largest = abs(inputs).max() if inputs.size else 0
    if not 0 < largest < np.inf:
        return None
    inputs = inputs / largest
    gram = np.asarray(inputs.T * inputs, np.float64)
    gram[np.diag_indices_from(gram)] += DAMPING * gram.diagonal().mean()
    upper = np.linalg.cholesky(gram[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray(upper / upper.diagonal(), np.float32)
    np.fill_diagonal(feedback, upper.diagonal() ** 2)
    return feedback
