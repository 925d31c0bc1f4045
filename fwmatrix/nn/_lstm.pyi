from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import _Integers

def lstm(
    x: _Data,
    w: _Data,
    u: _Data,
    b: _Data,
    state: tuple[_Data | None, _Data | None] | None = None,
    *,
    lengths: _Integers | None = None,
) -> tuple[Matrix, tuple[Matrix, Matrix], object]: ...
