"""Names for annotating code that is written on fwmatrix, with no import of NumPy."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fwmatrix._files.tensors import MatrixFile
from fwmatrix._matrix.matrix import Matrix

__all__ = ["Array", "DType", "DTypeLike", "MatrixFile", "MatrixLike"]

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[np.floating[Any]]
MatrixLike: TypeAlias = Matrix | ArrayLike | Sequence[Any]
