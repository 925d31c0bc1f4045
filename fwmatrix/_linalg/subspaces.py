"""The methods that say which rows and columns are independent."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.basis import echelon_rows
from fwmatrix._linalg.normal_equations import has_condition_below
from fwmatrix._linalg.operands import as_array, as_plain, as_result, epsilon
from fwmatrix._linalg.spectrum import ranks_of, spectrum_of
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import EPS64, Array, check_cutoff
from fwmatrix._matrix.matrix import Matrix, where


def rank(self: Matrix, *, tol: float | None = None, rtol: float | None = None) -> Any:
    """The number of independent rows, whatever their scales: an int, or an array for a stack.

    With `tol` or `rtol`, it is the number of singular values above `tol`, or above that share of
    the largest, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).rank(), Matrix.diag([1, 1e-20]).rank()
    (2, 2)
    """
    a = as_plain(self.reshape(1, self.size) if self.ndim == 1 else self, "rank")
    if tol is not None and rtol is not None:
        raise ValueError("give tol or rtol, not both")
    if self.ndim > 3:
        return as_one_stack(rank, self, tol=tol, rtol=rtol)
    if tol is None and rtol is None:
        return ranks_of(a, epsilon(self))
    values = np.linalg.svdvals(as_array(a, "rank"))
    cutoff = check_cutoff(tol or 0, "tol") + check_cutoff(rtol or 0, "rtol") * values[..., :1]
    ranks = (values > cutoff).sum(-1)
    return ranks if a.ndim == 3 else int(ranks)


def null_space(self: Matrix, *, rcond: float | None = None) -> Any:
    """Orthonormal columns that span the solutions of A * x == 0.

    Singular values up to `rcond` of the largest count as zero, and nothing is scaled. As in SciPy,
    it defaults to the dtype's epsilon times the longer side, but here to at least 16 epsilons.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [2, 0]]).null_space().tolist()
    [[0.0], [1.0]]
    """
    matrix = as_plain(self, "null_space")
    if self.ndim > 2:
        raise LinAlgError("null_space takes one matrix, since a stack's may differ in dimension")
    m, n = matrix.shape
    cutoff = max(m, n, 16) * epsilon(self) if rcond is None else check_cutoff(rcond, "rcond")
    if not has_condition_below(matrix, 1 / max(cutoff, EPS64)):
        _, values, vh = np.linalg.svd(np.asarray(matrix), full_matrices=m < n)
        vectors = vh[(values > cutoff * values[:1]).sum() :].T
    elif m < n:
        vectors = np.linalg.qr(np.asarray(matrix).T, "complete").Q[:, m:]
    else:
        return Matrix.zeros(n, 0, dtype=self.dtype)
    return as_result(_tidied(vectors), self.dtype)


def rref(self: Matrix) -> Any:
    """The reduced row echelon form. It has `rank()` rows that are not zero.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).rref().tolist()
    [[1.0, 0.0, -1.0], [0.0, 1.0, 2.0], [0.0, 0.0, 0.0]]
    """
    a, eps = as_array(self, "rref"), epsilon(self)
    reduced = np.zeros(a.shape)
    for i in np.ndindex(a.shape[:-2] if a.size else 0):
        rows = _reduced_rows(a[i], eps)
        reduced[i][: len(rows)] = rows
    return as_result(reduced, self.dtype)


def _tidied(columns: Array) -> Matrix:
    """With the largest element of each positive, and zeros for what is only rounding."""
    vectors = Matrix.from_numpy(columns)
    signs = (vectors.max(0) + vectors.min(0) + 2.0**-40).sign()
    cleared: Matrix = where(abs(vectors) < 4 * EPS64, 0, vectors.hadamard(signs))
    return cleared


def _reduced_rows(a: Array, eps: float) -> Array:
    found, n = ranks_of(Matrix.from_numpy(a), eps), a.shape[1]
    if found in (0, n):
        return np.eye(found, n)
    return echelon_rows(spectrum_of(a, eps)._replace(rank=found))
