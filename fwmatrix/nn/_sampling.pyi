from fwmatrix._matrix.generator import _Seed
from fwmatrix._matrix.matrix import _Data

def top_log_probs(logits: _Data, k: int) -> list[list[tuple[int, float]]]: ...
def sample(
    logits: _Data,
    *,
    temperature: float = 1,
    top_k: int | None = None,
    top_p: float = 1,
    min_p: float = 0,
    seed: _Seed = None,
) -> list[int]: ...
