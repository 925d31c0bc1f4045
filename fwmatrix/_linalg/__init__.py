"""Matrix's linear algebra methods, on numpy.linalg.

These modules load before Matrix exists, so they reach it as `type(self)`. They compute in float64,
as NumPy does, and judge a matrix by the precision of its own dtype.
"""

from fwmatrix._linalg.decompositions import cholesky, eig, eigh, eigvals, qr, svd
from fwmatrix._linalg.determinant import det
from fwmatrix._linalg.measures import cond, norm, trace
from fwmatrix._linalg.systems import inv, lstsq, null_space, pinv, rank, solve

__all__ = [
    "cholesky",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "inv",
    "lstsq",
    "norm",
    "null_space",
    "pinv",
    "qr",
    "rank",
    "solve",
    "svd",
    "trace",
]
