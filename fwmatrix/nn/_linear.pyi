from fwmatrix._matrix.matrix import Matrix, _Data

def linear(
    x: _Data, w: _Data, b: _Data | None = None, *, activation: str | None = None
) -> Matrix: ...
