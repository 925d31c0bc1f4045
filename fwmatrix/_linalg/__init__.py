"""Matrix's linear algebra methods, which importing this adds to it.

The compiled modules are the short path, for matrices whose first LU settles the verdict. The others
go through `careful.py` and `spectrum.py`, on NumPy. A matrix is judged by its own dtype.
"""

from typing import Any

from fwmatrix._linalg.decompositions import eigh, qr, svd
from fwmatrix._linalg.eigenvalues import eig, eigvals
from fwmatrix._linalg.exponential import expm
from fwmatrix._linalg.least_squares import lstsq, pinv
from fwmatrix._linalg.measures import cond, norm
from fwmatrix._linalg.square import det, inv, slogdet, solve, trace
from fwmatrix._linalg.subspaces import null_space, rank, rref
from fwmatrix._linalg.triangular import cholesky, lu, solve_triangular
from fwmatrix._matrix.matrix import add_methods

METHODS: list[Any] = [
    *(inv, solve, det, slogdet, lu, cholesky, solve_triangular, lstsq, pinv),
    *(rank, null_space, rref, trace, norm, cond, qr, svd, eigh, eig, eigvals, expm),
]
add_methods(*METHODS)
