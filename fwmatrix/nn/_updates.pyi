from collections.abc import Iterable

from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import RowGradient

def adam_update(
    w: Matrix,
    dw: _Data | RowGradient,
    m: Matrix,
    v: Matrix,
    t: int,
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    *,
    weight_decay: float = 0,
    grad_scale: float = 1,
) -> None: ...
def adam_update_all(
    steps: Iterable[tuple[Matrix, _Data | RowGradient, Matrix, Matrix, int]],
    lr: float = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    *,
    weight_decay: float = 0,
    grad_scale: float = 1,
) -> None: ...
def sgd_update(
    w: Matrix,
    dw: _Data | RowGradient,
    lr: float,
    *,
    velocity: Matrix | None = None,
    momentum: float = 0,
    weight_decay: float = 0,
    grad_scale: float = 1,
) -> None: ...
def sgd_update_all(
    steps: Iterable[tuple[Matrix, _Data | RowGradient, Matrix | None]],
    lr: float,
    *,
    momentum: float = 0,
    weight_decay: float = 0,
    grad_scale: float = 1,
) -> None: ...
def global_norm(gradients: Iterable[_Data | RowGradient]) -> float: ...
