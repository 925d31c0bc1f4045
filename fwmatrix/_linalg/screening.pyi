from fwmatrix._linalg.verdicts import Array
from fwmatrix._matrix.matrix import Matrix

class Screened:
    x: Matrix
    worst: float
    spread: float
    def columns(self) -> Array: ...

def judge(a: Matrix | Array, eps: float = 0) -> Screened: ...
def solve(
    a: Matrix | Array, b: Matrix | Array | None = None, refine: bool | None = None, eps: float = 0
) -> Screened: ...
def residual(a: Matrix | Array, x: Matrix | Array, b: Matrix | Array | None = None) -> Matrix: ...
