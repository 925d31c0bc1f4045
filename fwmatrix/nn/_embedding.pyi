from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fwmatrix._matrix.matrix import Matrix, _Data

_Integers: TypeAlias = Sequence[SupportsIndex] | NDArray[np.integer[Any]]
_Ids: TypeAlias = _Integers | Sequence[_Integers]

@final
class RowGradient:
    def __new__(cls, ids: _Integers, values: _Data, total: int) -> RowGradient: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def rows(self) -> tuple[list[int], Matrix]: ...
    def to_dense(self) -> Matrix: ...

def embedding(
    table: _Data,
    ids: _Ids,
    *,
    lengths: _Integers | None = None,
    combiner: str = "mean",
    sparse: bool = False,
) -> Matrix: ...
def mean_pool(x: _Data, *, lengths: _Integers | None = None) -> Matrix: ...
def mean_pool_backward(d_out: _Data, x: _Data, *, lengths: _Integers | None = None) -> Matrix: ...
