"""FiveWin's matrix functions under their own names, for code ported from Harbour.

They take a Matrix or nested lists, and return a Matrix. Everything counts from 0.
"""

from typing import Any

from fwmatrix import nn
from fwmatrix._matrix.generator import Generator
from fwmatrix._matrix.matrix import Matrix, asmatrix

__all__ = [
    "FW_Matrix",
    "hb_AdamUpdate",
    "hb_Matrix3DAdd",
    "hb_Matrix3DAvg",
    "hb_Matrix3DExpand",
    "hb_MatrixMultiply",
    "hb_MatrixRandom",
    "hb_MatrixTranspose",
    "hb_MatrixZero",
    "hb_ReLU",
    "hb_Softmax",
]

FW_Matrix = Matrix
hb_Softmax = nn.softmax
hb_ReLU = nn.relu
hb_AdamUpdate = nn.adam_update


def hb_MatrixMultiply(A: Any, B: Any) -> Matrix:
    """The matrix product."""
    return asmatrix(A) * asmatrix(B)


def hb_MatrixTranspose(M: Any) -> Matrix:
    """Rows and columns swapped, in a new Matrix."""
    return asmatrix(M).T.copy()


def hb_Matrix3DAdd(A: Any, B: Any) -> Matrix:
    """The element-wise sum."""
    return asmatrix(A) + asmatrix(B)


def hb_Matrix3DAvg(X: Any) -> Matrix:
    """The mean over the sequence: (batch, seq, d) becomes (batch, d)."""
    return nn.mean_pool(X)


def hb_Matrix3DExpand(M: Any, n: int) -> Matrix:
    """The gradient of `hb_Matrix3DAvg`: (batch, d) becomes (batch, n, d), each step being M / n."""
    gradient = asmatrix(M)
    if gradient.ndim != 2:
        raise ValueError(f"expected shape (batch, d), not {gradient.shape}")
    batch, d = gradient.shape
    return nn.mean_pool_backward(gradient, Matrix.zeros(batch, n, d, dtype=gradient.dtype))


def hb_MatrixRandom(rows: int, cols: int, *, seed: int | Generator | None = None) -> Matrix:
    """Uniform in [-0.5, 0.5)."""
    return Matrix.uniform(rows, cols, low=-0.5, high=0.5, seed=seed)


def hb_MatrixZero(rows: int, cols: int) -> Matrix:
    """All zeros."""
    return Matrix.zeros(rows, cols)
