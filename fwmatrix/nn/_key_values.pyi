from collections.abc import Sequence

from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import _Integers

class KeyValues:
    def __init__(self, room: int = 0) -> None: ...
    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def earliest(self) -> int: ...
    def copy(self, length: int | None = None) -> KeyValues: ...
    def truncate(self, length: int) -> None: ...

def remember(
    caches: Sequence[KeyValues],
    keys_values: _Data,
    lengths: _Integers,
    *,
    kv_heads: int,
    window: int | None = None,
) -> None: ...
def cached_attention(
    q: _Data,
    caches: Sequence[KeyValues],
    n_heads: int,
    *,
    lengths: _Integers,
    causal: bool = False,
    kv_heads: int | None = None,
    scale: float | None = None,
    window: int | None = None,
    mask: _Data | None = None,
    relative_bias: _Data | None = None,
) -> Matrix: ...
