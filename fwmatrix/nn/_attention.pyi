from fwmatrix._matrix.generator import _Seed
from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import _Integers

def attention(
    q: _Data,
    k: _Data,
    v: _Data,
    n_heads: int = 1,
    *,
    lengths: _Integers | None = None,
    key_lengths: _Integers | None = None,
    key_starts: _Integers | None = None,
    causal: bool = False,
    kv_heads: int | None = None,
    scale: float | None = None,
    mask: _Data | None = None,
    relative_bias: _Data | None = None,
    dropout: float = 0,
    seed: _Seed = None,
) -> Matrix: ...
def self_attention(
    qkv: _Data,
    n_heads: int = 1,
    *,
    lengths: _Integers | None = None,
    causal: bool = False,
    kv_heads: int | None = None,
    scale: float | None = None,
    mask: _Data | None = None,
    relative_bias: _Data | None = None,
    dropout: float = 0,
    seed: _Seed = None,
) -> Matrix: ...
