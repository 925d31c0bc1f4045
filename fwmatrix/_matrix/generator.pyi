from typing import SupportsIndex, TypeAlias, final

import numpy as np

_Seed: TypeAlias = SupportsIndex | Generator | np.random.Generator | np.random.RandomState | None

@final
class Generator:
    state: tuple[int, int]
    def __init__(self, seed: _Seed = None) -> None: ...
    def permutation(self, n: SupportsIndex) -> list[int]: ...

def seed(value: _Seed) -> None: ...
