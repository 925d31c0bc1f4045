from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import _Ids

def softmax(x: _Data, axis: int = -1) -> Matrix: ...
def softmax_backward(d_out: _Data, probs: _Data) -> Matrix: ...
def cross_entropy(
    probs: _Data,
    targets: _Ids,
    *,
    from_logits: bool = False,
    label_smoothing: float = 0,
    pad_id: int | None = None,
    weights: _Data | None = None,
    overwrite: bool = False,
) -> tuple[float, Matrix]: ...
