"""LAPACK's orthogonal decompositions, with their input checked. Tuples have NumPy's field names."""

from typing import Any, Literal

import numpy as np

from fwmatrix._linalg import gradients
from fwmatrix._linalg.operands import as_array, as_result, check_symmetric
from fwmatrix._matrix.matrix import Matrix, differentiable


@differentiable(gradients.qr)
def qr(self: Matrix, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    """(Q, R), where Q has orthonormal columns, R is upper triangular and Q * R is A.

    The mode "complete" makes Q square, and "r" gives R alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    return as_result(np.linalg.qr(as_array(self, "qr"), mode), self.dtype)


def svd(self: Matrix, *, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """(U, S, Vh), where S descends and U * Matrix.diag(S) * Vh is A.

    `full_matrices=True` makes U and Vh square, and `compute_uv=False` gives S alone.
    """
    return _factors(self, full_matrices) if compute_uv else singular_values(self)


@differentiable(gradients.svd)
def _factors(self: Matrix, full_matrices: bool) -> Any:
    return as_result(np.linalg.svd(as_array(self, "svd"), full_matrices), self.dtype)


@differentiable(gradients.singular_values)
def singular_values(self: Matrix) -> Any:
    return as_result(np.linalg.svd(as_array(self, "svd"), compute_uv=False), self.dtype)


@differentiable(gradients.eigh)
def eigh(self: Matrix) -> Any:
    """A symmetric matrix's eigenvalues, ascending, and its orthonormal eigenvectors, as columns.

    >>> from fwmatrix import Matrix
    >>> values, vectors = Matrix([[2, 1], [1, 2]]).eigh()
    >>> values.allclose([1, 3])
    True
    """
    check_symmetric(self, "eigh")
    return as_result(np.linalg.eigh(as_array(self, "eigh")), self.dtype)
