"""Eigenvalues of any square matrix: LAPACK's, mended where rounding has split a repeated one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fwmatrix._linalg.operands import as_array, as_result, epsilon, has_close_pair
from fwmatrix._linalg.stacks import as_one_stack
from fwmatrix._linalg.verdicts import EPS64, Array, subject, warn
from fwmatrix._matrix.matrix import Matrix

# A root that is repeated k times splits by the k-th root of the rounding, and so do its vectors.
NEAR = 2.0**-8  # of the largest element
PARALLEL = 1 - NEAR**2  # a cosine


def eig(self: Matrix, *, complex: bool = False) -> Any:
    """The eigenvalues, in no order, and unit eigenvectors, as columns.

    All must be real; or with `complex=True`, both are NumPy's arrays of complex numbers. A matrix
    that cannot be diagonalised gets a warning, and columns that are parallel, or nearly.
    """
    a = as_array(self, "eig", True)
    if self.ndim > 3:
        return as_one_stack(eig, self, complex=complex)
    values, vectors = pairs = np.linalg.eig(a)
    if has_close_pair(values, self, NEAR) and (defective := _mend(a, *pairs, epsilon(self))):
        warn(
            f"{subject(self, defective[0])} is defective, to rounding: a repeated eigenvalue lacks "
            "eigenvectors, so some columns are parallel and it cannot be diagonalised"
        )
    if complex:
        kind = np.complex64 if self.dtype == np.float32 else np.complex128
        return type(pairs)(values.astype(kind, copy=False), vectors.astype(kind, copy=False))
    if values.dtype.kind == "c":
        if values.imag.any():
            place = tuple(np.argwhere(values.imag)[0])
            raise LinAlgError(
                f"{subject(self, place[0])} has the complex eigenvalue {values[place]:.6g}, and a "
                "Matrix is real; A.eig(complex=True) gives the arrays that numpy.linalg.eig would"
            )
        pairs = type(pairs)(values.real, vectors.real)
    return as_result(pairs, self.dtype)


def eigvals(self: Matrix) -> Array:
    """The eigenvalues, in no order, as a NumPy array, which is complex if any of them is.

    >>> from fwmatrix import Matrix
    >>> Matrix([[0, -1], [1, 0]]).eigvals().tolist()
    [1j, -1j]
    """
    a = as_array(self, "eigvals", True)
    if self.ndim > 3:
        return np.asarray(as_one_stack(eigvals, self))
    values: Array = np.linalg.eigvals(a)
    if values.dtype.kind == "c" and has_close_pair(values, self, NEAR, conjugate=True):
        values, vectors = np.linalg.eig(a)
        _mend(a, values, vectors, epsilon(self))
    if values.imag.any():
        return np.asarray(values + 0.0, np.result_type(self.dtype, np.complex64))
    return np.asarray(values.real + 0.0, self.dtype)


@np.errstate(all="ignore")
def _mend(a: Array, values: Array, vectors: Array, eps: float) -> list[int]:
    """Rejoins what rounding split, in place. Returns the places of the defective matrices."""
    each = zip(a, values, vectors, strict=True) if a.ndim == 3 else [(a, values, vectors)]
    return [place for place, parts in enumerate(each) if _mend_one(*parts, eps)]


def _mend_one(a: Array, values: Array, vectors: Array, eps: float) -> bool:
    share, largest = 16 * len(a) * EPS64, np.abs(a).max()
    is_near = np.abs(values[:, None] - values) <= NEAR * largest
    twins = is_near & (np.abs(vectors.conj().T @ vectors) > PARALLEL)
    barely_complex = (values.imag > 0) & (values.imag <= share * largest)
    done, is_defective = np.zeros(len(a), bool), False
    for j in np.flatnonzero(barely_complex | (twins.sum(1) > 1)).tolist():
        if done[j]:
            continue
        for places, basis in _eigenspaces(a, values, vectors, j, share * largest):
            if _are_eigenvectors(a, values[j].real, basis, share):
                values[places], vectors[:, places], done[places] = values[j].real, basis, True
                break
        places = np.flatnonzero(twins[j] & ~done)
        if len(places) < 2:
            continue
        # The splits cancel in the mean, of the values and of the vectors once scaled alike.
        value = values[places].mean()
        vector = (vectors[:, places] / vectors[np.abs(vectors[:, j]).argmax(), places]).mean(1)
        vector /= np.linalg.norm(vector)
        if _are_eigenvectors(a, value, vector, share + 4 * eps):
            is_defective = done[places] = True
            if values[places].imag.any() and abs(value.imag) <= share * largest:
                values[places], vectors[:, places] = value.real, vector.real[:, None]
    return is_defective


def _are_eigenvectors(a: Array, value: Any, basis: Array, share: float) -> Any:
    """A small block that truly rotates does not pass."""
    return np.abs(a @ basis - value * basis).max() <= share * (np.abs(a) @ np.abs(basis)).max()


def _eigenspaces(
    a: Array, values: Array, vectors: Array, j: int, rounding: float
) -> Iterator[tuple[Any, Array]]:
    """Guesses at a whole real eigenspace around eigenvalue j: its members, and a basis."""
    near = np.flatnonzero(np.abs(values - values[j].real) <= 2 * rounding)
    if len(near) == 2 and 0 < values[j].imag <= rounding:
        yield near, np.linalg.qr(np.column_stack([vectors[:, j].real, vectors[:, j].imag])).Q
    if len(near) > 1 and j in near:
        yield near, np.linalg.svd(a - values[j].real * np.eye(len(a))).Vh[-len(near) :].T
