"""Looking at attention weights, which the fused kernel never keeps."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from fwmatrix import Matrix, concatenate, nn
from transformer.core import inference, setting

_REPORTS: ContextVar[list[Matrix] | None] = ContextVar("attention weights", default=None)


def watch_attention(forward: Callable[..., object], *inputs: object) -> list[Matrix]:
    """The weights of each attention that `forward(*inputs)` runs, in order, under inference."""
    reports: list[Matrix] = []
    with inference(), setting(_REPORTS, reports):
        forward(*inputs)
    return reports


def is_watched() -> bool:
    return _REPORTS.get() is not None


def attend(
    q: Matrix, keys_values: Matrix | tuple[Matrix, Matrix], n_heads: int, **options: Any
) -> Matrix:
    """`nn.attention` that can be watched, of a pair (k, v) or of both side by side."""
    if isinstance(keys_values, Matrix):
        width = keys_values.shape[-1] // 2
        keys_values = keys_values[..., :width], keys_values[..., width:]
    k, v = keys_values
    if (reports := _REPORTS.get()) is not None:
        reports.append(_weights(q, k, n_heads, **options))
    return nn.attention(q, k, v, n_heads, **options)


def _weights(q: Matrix, k: Matrix, n_heads: int, **options: Any) -> Matrix:
    """With the identity for each head's values, `nn.attention` gives its weights."""
    if q.ndim == 3 and q.shape[0] != 1:
        raise ValueError(f"attention weights are for one sequence, not a batch of {q.shape[0]}")
    q, k = (x[0] if x.ndim == 3 else x for x in (q, k))
    weights = Matrix.zeros(n_heads, len(q), len(k), dtype=q.dtype)
    if weights.size:
        identities = [Matrix.identity(len(k), dtype=q.dtype)] * (options.get("kv_heads") or n_heads)
        side_by_side = nn.attention(q, k, concatenate(identities, axis=1), n_heads, **options)
        for head in range(n_heads):
            weights[head] = side_by_side[:, head * len(k) : (head + 1) * len(k)]
    return weights
