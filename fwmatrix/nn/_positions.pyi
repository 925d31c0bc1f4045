from numpy.typing import DTypeLike

from fwmatrix._matrix.matrix import Matrix, _Data

def sinusoidal_positions(
    length: int, d_model: int, *, base: float = 10000, dtype: DTypeLike = "float64"
) -> Matrix: ...
def rotary(x: _Data, angles: _Data, n_heads: int | None = None) -> Matrix: ...
