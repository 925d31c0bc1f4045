from typing import final

from fwmatrix._matrix.generator import _Seed
from fwmatrix._matrix.matrix import Matrix, _Data

@final
class DropoutMask: ...

def dropout(x: _Data, rate: float, *, seed: _Seed = None) -> tuple[Matrix, DropoutMask]: ...
