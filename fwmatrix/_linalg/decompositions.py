"""LAPACK's decompositions, with their input checked. Tuples have NumPy's field names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.operands import as_stack, epsilon, from_stack, subject
from fwmatrix._linalg.precision import EPS64, Array, doubtful_from, singular_from
from fwmatrix._linalg.square import conditions_of

if TYPE_CHECKING:
    from fwmatrix import Matrix


@np.errstate(all="ignore")
def qr(self: Matrix, mode: Literal["reduced", "complete", "r"] = "reduced") -> Any:
    """(Q, R), where Q has orthonormal columns, R is upper triangular and Q * R is A.

    The mode "complete" makes Q square, and "r" gives R alone.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    return _factors(self, np.linalg.qr(as_stack(self, "qr"), mode))


@np.errstate(all="ignore")
def svd(self: Matrix, *, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    """(U, S, Vh), where S descends and U * Matrix.diag(S) * Vh is A.

    `full_matrices=True` makes U and Vh square, and `compute_uv=False` gives S alone.
    """
    a = as_stack(self, "svd")
    return _factors(self, np.linalg.svd(a, full_matrices) if compute_uv else np.linalg.svdvals(a))


@np.errstate(all="ignore")
def eigh(self: Matrix) -> Any:
    """A symmetric matrix's eigenvalues, ascending, and its orthonormal eigenvectors, as columns.

    >>> from fwmatrix import Matrix
    >>> values, vectors = Matrix([[2, 1], [1, 2]]).eigh()
    >>> values.allclose([1, 3])
    True
    """
    return _factors(self, np.linalg.eigh(_symmetric(self, "eigh")))


@np.errstate(all="ignore")
def eig(self: Matrix) -> Any:
    """The eigenvalues, in no order, and unit eigenvectors, as columns. All must be real.

    A matrix that cannot be diagonalised gets columns that are parallel, or nearly.
    """
    a = as_stack(self, "eig", square=True)
    result = _eigenpairs(a)
    if result.eigenvalues.imag.any():
        i, j = np.argwhere(result.eigenvalues.imag)[0]
        raise LinAlgError(
            f"{subject(self, i)} has the complex eigenvalue {result.eigenvalues[i, j]:.6g}, and a "
            "Matrix is real; use A.eigvals(), or numpy.linalg.eig(A) for the vectors too"
        )
    return _factors(self, result._make(part.real for part in result))


@np.errstate(all="ignore")
def eigvals(self: Matrix) -> list[Any]:
    """The eigenvalues, in no order: a list of floats, and of complex numbers where need be.

    >>> from fwmatrix import Matrix
    >>> Matrix([[0, -1], [1, 0]]).eigvals()
    [1j, -1j]
    """
    a = as_stack(self, "eigvals", square=True)
    values = np.linalg.eigvals(a)
    if _barely_complex(a, values).any():
        values = _eigenpairs(a).eigenvalues
    rounded = values.astype(np.promote_types(self.dtype, np.complex64)) + 0.0
    lists = [[z if z.imag else z.real for z in row] for row in rounded.tolist()]
    return lists if self.ndim == 3 else lists[0]


@np.errstate(all="ignore")
def cholesky(self: Matrix, *, upper: bool = False) -> Any:
    """The lower triangular L for which L * L.T is A; or L.T, if `upper`.

    >>> from fwmatrix import Matrix
    >>> Matrix([[4, 2], [2, 10]]).cholesky().tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a, eps = _symmetric(self, "cholesky"), epsilon(self)
    try:
        lower = np.linalg.cholesky(a)
    except LinAlgError:
        name = subject(self, next(i for i, m in enumerate(a) if not _has_cholesky(m)))
        raise LinAlgError(f"{name} is not positive definite") from None
    # Rounding can leave a singular matrix a small positive pivot in place of its zero.
    pivots = np.linalg.diagonal(lower) ** 2 / np.linalg.diagonal(a)
    suspects = np.flatnonzero((pivots < eps ** (1 / 3)).any(1))
    singular = suspects[conditions_of(a[suspects], eps) >= singular_from(eps)]
    if singular.size:
        raise LinAlgError(
            f"{subject(self, singular[0])} is not positive definite: it is singular to "
            f"{self.dtype} precision"
        )
    return from_stack(self, lower.mT if upper else lower)


def _factors(matrix: Matrix, result: Any) -> Any:
    if isinstance(result, np.ndarray):
        return from_stack(matrix, result)
    return result._make([from_stack(matrix, part) for part in result])


def _symmetric(matrix: Matrix, method: str) -> Array:
    """The stack, if mirrored elements agree to two thirds of the digits of their rows' largest."""
    a = as_stack(matrix, method, square=True)
    if (a == a.mT).all():
        return a
    sizes = np.sqrt(np.abs(a).max(2, keepdims=True))
    apart = np.abs(a - a.mT) > sizes * sizes.mT / doubtful_from(epsilon(matrix))
    if apart.any():
        k, i, j = np.argwhere(apart)[0]
        number = matrix.dtype.type
        raise LinAlgError(
            f"{method} needs a symmetric matrix, and {subject(matrix, k)} is asymmetric: "
            f"[{i}, {j}] is {number(a[k, i, j])!s} but [{j}, {i}] is {number(a[k, j, i])!s}; "
            "(A + A.T) / 2 is symmetric"
            + (", and A.eig() and A.eigvals() need no symmetry" if method == "eigh" else "")
        )
    return a


def _has_cholesky(a: Array) -> bool:
    try:
        np.linalg.cholesky(a)
    except LinAlgError:
        return False
    return True


def _rounding(a: Array) -> Any:
    """For each matrix, how far rounding can move an eigenvalue that is well conditioned."""
    return 16 * a.shape[-1] * EPS64 * np.abs(a).max((-2, -1), initial=0)


def _barely_complex(a: Array, values: Array) -> Array:
    """Marks the first of each conjugate pair that is real to within the matrix's rounding."""
    marks: Array = (values.imag > 0) & (values.imag <= _rounding(a)[:, None])
    return marks


def _eigenpairs(a: Array) -> Any:
    """NumPy's, but for a repeated real eigenvalue that rounding has split into a complex pair."""
    values, vectors = result = np.linalg.eig(a)
    for i, j in np.argwhere(_barely_complex(a, values)):
        value = values[i, j].real
        for places, basis in _eigenspaces(a[i], values[i], vectors[i], j):
            # In a true eigenspace every vector is an eigenvector, which a small block that truly
            # rotates does not pass.
            misfit = np.abs(a[i] @ basis - value * basis).max()
            if misfit <= 16 * a.shape[1] * EPS64 * (np.abs(a[i]) @ np.abs(basis)).max():
                values[i][places], vectors[i][:, places] = value, basis
                break
    return result


def _eigenspaces(a: Array, values: Array, vectors: Array, j: int) -> Iterator[tuple[Any, Array]]:
    """Guesses at the real eigenspace of pair j: the eigenvalues in it, and a basis."""
    if not values[j].imag:  # it went with an earlier pair
        return
    yield [j, j + 1], np.linalg.qr(np.column_stack([vectors[:, j].real, vectors[:, j].imag])).Q
    # Those two parts are parallel at times, where the eigenvalue is repeated more often.
    near = np.flatnonzero(np.abs(values - values[j].real) <= 2 * _rounding(a))
    yield near, np.linalg.svd(a - values[j].real * np.eye(len(a))).Vh[-len(near) :].T
