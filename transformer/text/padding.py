"""Sequences of unequal lengths as one rectangular array."""

from collections.abc import Iterable
from typing import Any, Literal

from fwmatrix import to_numpy
from transformer.core import as_rows


def pad_sequences(
    sequences: Iterable[Iterable[float]],
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: Literal["pre", "post"] = "pre",
    truncating: Literal["pre", "post"] = "pre",
    value: float = 0,
) -> Any:
    """Return an ndarray of shape (number of sequences, maxlen), as Keras does.

    `maxlen` defaults to the longest sequence. Shorter ones are filled with `value` and longer
    ones are cut, at the start ("pre") or at the end ("post"). A number that an integer `dtype`
    would change, such as 0.5, is refused.

    >>> pad_sequences([[1], [2, 3]], padding="post").tolist()
    [[1, 0], [2, 3]]
    """
    for option, side in (("padding", padding), ("truncating", truncating)):
        if side not in ("pre", "post"):
            raise ValueError(f"{option} must be 'pre' or 'post', not {side!r}")
    rows = [_as_ids(ids, row) for row, ids in enumerate(as_rows(sequences, name="sequences"))]
    if maxlen is None:
        maxlen = max(map(len, rows), default=0)
    elif maxlen < 0:
        raise ValueError(f"maxlen must not be negative, but is {maxlen}")

    padded = []
    for row in rows:
        kept = row[max(len(row) - maxlen, 0) :] if truncating == "pre" else row[:maxlen]
        filler = [value] * (maxlen - len(kept))
        padded.append(filler + kept if padding == "pre" else kept + filler)
    try:
        array = to_numpy(padded, dtype=dtype)
    except OverflowError as error:
        raise ValueError(f"dtype={dtype!r} cannot hold these sequences: {error}") from None
    if array.dtype.kind in "biu" and (changed := array != to_numpy(padded)).any():
        at, place = (int(indices[0]) for indices in changed.nonzero()[:2])
        raise ValueError(
            f"row {at} (counting from 0) would have {padded[at][place]!r}, which {array.dtype} "
            "cannot hold; pass a dtype that can, such as 'float32'"
        )
    return array if padded else array.reshape(0, maxlen)


def _as_ids(sequence: object, row: int) -> list[float]:
    if isinstance(sequence, Iterable) and not isinstance(sequence, (str, bytes)):
        return list(sequence)
    raise ValueError(
        f"sequences must hold lists of ids, but row {row} (counting from 0) "
        f"is of type {type(sequence).__name__}"
    )
