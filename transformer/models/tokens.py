"""What the models share that predict a token at each position.

Only their `forward` sees padding. Training and decoding stay flat.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Protocol

from fwmatrix import Matrix, concatenate, nn
from transformer.core import IdRows, Module, check_sizes, inference
from transformer.training import UNSCORED, Prediction

from .batch import Row, TokenBatch, flatten, id_lists, unpadded


class TokenModel(Protocol):
    """The last of its inputs is the one that is being predicted from."""

    projection: Module

    @property
    def pad_id(self) -> int | None: ...

    @property
    def forward(self) -> Callable[..., Matrix]: ...

    def _features(self, *batches: TokenBatch) -> Matrix: ...

    def _can_bypass_forward(self) -> bool: ...


def padded_logits(model: TokenModel, inputs: Sequence[IdRows], pad_id: int | None) -> Matrix:
    """(batch, longest, vocabulary), laid out as the last input is, and 0 for its `pad_id`."""
    rows = id_lists(inputs[-1], "the batch")
    others = [flatten(batch, None, model.pad_id) for batch in inputs[:-1]]
    logits = model.projection.forward(model._features(*others, flatten(rows, None, pad_id)))
    width = max(map(len, rows), default=0)
    places = [
        i * width + j for i, row in enumerate(rows) for j in range(len(row))[unpadded(row, pad_id)]
    ]
    sources = [len(places)] * (len(rows) * width)
    for token, place in enumerate(places):
        sources[place] = token
    blank = Matrix.zeros(1, logits.shape[1], dtype=logits.dtype)
    padded = nn.embedding(concatenate([logits, blank]), sources)
    return padded.reshape(len(rows), width, logits.shape[1])


def predict(model: TokenModel, inputs: Sequence[IdRows], batch_size: int) -> Matrix:
    check_sizes(batch_size=batch_size)
    sides = [id_lists(batch, "the batch") for batch in inputs]
    check_pairs(sides[0], sides[-1])
    with inference():
        parts = [
            model.forward(*(side[i : i + batch_size] for side in sides))
            for i in range(0, max(len(sides[0]), 1), batch_size)
        ]
    width, vocabulary = max(part.shape[1] for part in parts), parts[0].shape[2]
    out = Matrix.zeros(len(sides[0]), width, vocabulary, dtype=parts[0].dtype)
    out += 1 / vocabulary
    for i, part in enumerate(parts):
        out[i * batch_size : (i + 1) * batch_size, : part.shape[1]] = part
    return out


def prediction(model: TokenModel, inputs: Sequence[list[Row]], rows: list[Row]) -> Prediction:
    """From `forward`'s arguments and a row of targets for each of the last's, with no padding."""
    if not model._can_bypass_forward():
        probs = model.forward(*inputs)
        count, width, vocabulary = probs.shape
        pad_id = -1 if model.pad_id is None else model.pad_id
        padded = chain.from_iterable([*row, *[pad_id] * (width - len(row))] for row in rows)
        targets = [pad_id if target == UNSCORED else target for target in padded]
        return Prediction(probs.reshape(-1, vocabulary), targets, False, pad_id, [width] * count)
    features = model._features(*map(flatten, inputs))
    targets = list(chain.from_iterable(rows))
    if UNSCORED in targets:  # those need no logits
        scored = [i for i, target in enumerate(targets) if target != UNSCORED]
        features, targets = features.take(scored, axis=0), [targets[i] for i in scored]
    lengths = [len(row) - row.count(UNSCORED) for row in rows]
    logits = model.projection.forward(features)
    best = logits.argmax(axis=1).tolist() if model.projection._can_bypass_forward() else None
    return Prediction(logits, targets, True, model.pad_id, lengths, best)


def check_pairs(x: Sequence[object], y: Sequence[object]) -> None:
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
