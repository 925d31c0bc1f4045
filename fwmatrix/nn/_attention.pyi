from collections.abc import Sequence
from typing import TypedDict

from typing_extensions import Unpack

from fwmatrix._matrix.generator import _Seed
from fwmatrix._matrix.matrix import Matrix, _Data
from fwmatrix.nn._embedding import _Integers
from fwmatrix.nn._key_values import KeyValues

class _Options(TypedDict, total=False):
    lengths: _Integers | None
    causal: bool
    kv_heads: int | None
    scale: float | None
    window: int | None
    mask: _Data | None
    relative_bias: _Data | None
    dropout: float
    seed: _Seed

def attention(
    q: _Data,
    k: _Data,
    v: _Data,
    n_heads: int = 1,
    *,
    key_lengths: _Integers | None = None,
    key_starts: _Integers | None = None,
    **options: Unpack[_Options],
) -> Matrix: ...
def self_attention(qkv: _Data, n_heads: int = 1, **options: Unpack[_Options]) -> Matrix: ...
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
