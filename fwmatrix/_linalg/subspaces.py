"""The methods that say which rows and columns are independent."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.basis import echelon_rows, null_vectors
from fwmatrix._linalg.careful import conditions_of
from fwmatrix._linalg.normal_equations import has_full_rank
from fwmatrix._linalg.operands import as_array, as_plain, as_result, epsilon
from fwmatrix._linalg.spectrum import clear_rank, is_level, spectrum_of
from fwmatrix._linalg.verdicts import EPS64, Array, check_cutoff, doubtful_from, singular_from, warn
from fwmatrix._matrix.matrix import Matrix, where


def rank(self: Matrix, *, tol: float | None = None, rtol: float | None = None) -> Any:
    """The number of independent rows, whatever their scales: an int, or a list for a stack.

    With `tol` or `rtol`, it is the number of singular values above `tol`, or above that share of
    the largest, and nothing is scaled.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 2, 3], [4, 5, 6], [7, 8, 9]]).rank(), Matrix.diag([1, 1e-20]).rank()
    (2, 2)
    """
    a = as_plain(self.reshape(1, self.size) if self.ndim == 1 else self, "rank")
    if tol is not None and rtol is not None:
        raise ValueError("give tol or rtol, not both")
    if tol is not None:
        return (np.linalg.svdvals(as_array(a, "rank")) > check_cutoff(tol, "tol")).sum(-1).tolist()
    if rtol is not None:
        values = np.linalg.svdvals(as_array(a, "rank"))
        return (values > check_cutoff(rtol, "rtol") * values[..., :1]).sum(-1).tolist()
    eps, full = epsilon(self), min(a.shape[-2:])
    if has_full_rank(a, eps):
        return [full] * len(a) if a.ndim == 3 else full
    return [_rank_of(each, eps) for each in a] if a.ndim == 3 else _rank_of(a, eps)


def null_space(self: Matrix, *, rcond: float | None = None) -> Any:
    """Orthonormal columns that span the solutions of A * x == 0. `rcond` is as in `lstsq`.

    >>> from fwmatrix import Matrix
    >>> Matrix([[1, 0], [2, 0]]).null_space().tolist()
    [[0.0], [1.0]]
    """
    matrix, eps = as_plain(self, "null_space"), epsilon(self)
    if self.ndim == 3:
        raise LinAlgError("null_space takes one matrix, since a stack's may differ in dimension")
    (m, n), a = matrix.shape, as_array(matrix, "null_space")
    if rcond is not None:
        _, values, vh = np.linalg.svd(a, full_matrices=m < n)
        kept = (values > check_cutoff(rcond, "rcond") * values[:1]).sum()
        return as_result(vh[kept:].T, self.dtype)
    if has_full_rank(matrix, eps):
        if m >= n:
            return Matrix.zeros(n, 0, dtype=self.dtype)
        if is_level(matrix):
            return as_result(_tidied(np.linalg.qr(a.T, "complete").Q[:, m:]), self.dtype)
    elif is_level(matrix):
        _, values, vh = np.linalg.svd(a, full_matrices=m < n)
        if (found := clear_rank(matrix, values, eps) or n) < n:
            return as_result(_tidied(vh[found:].T), self.dtype)
    if m == n and (condition := conditions_of(a[None], eps)[0]) < singular_from(eps):
        if condition >= doubtful_from(eps):
            warn(
                f"the null space is empty, but the matrix is nearly singular (condition number "
                f"{condition:.1e} after scaling); rcond= says how small a singular value is zero"
            )
        return Matrix.zeros(n, 0, dtype=self.dtype)
    return as_result(null_vectors(spectrum_of(a, eps)) if a.size else np.eye(n), self.dtype)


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


def _rank_of(matrix: Matrix, eps: float) -> int:
    a = as_array(matrix, "rank")
    found = clear_rank(matrix, np.linalg.svdvals(a), eps)
    if found is not None:
        return found
    if len(a) == a.shape[1] and conditions_of(a[None], eps)[0] < singular_from(eps):
        return len(a)
    return spectrum_of(a, eps).rank


def _reduced_rows(a: Array, eps: float) -> Array:
    m, n = a.shape
    matrix = Matrix.from_numpy(a)
    found = min(m, n) if has_full_rank(matrix, eps) else _rank_of(matrix, eps)
    if found in (0, n):
        return np.eye(found, n)
    return echelon_rows(spectrum_of(a, eps)._replace(rank=found))
