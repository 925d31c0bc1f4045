"""The bases of the models that read ids, and of those that predict a token at each position."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import fwmatrix
from fwmatrix import Matrix, nn
from transformer.core.calls import has_own_backward, inference
from transformer.core.checks import check_sizes
from transformer.decoding.search import State
from transformer.decoding.states import Cached, Uncached, warn_of_lost_cache
from transformer.training import Model
from transformer.training.losses import UNSCORED, Prediction

from .batch import TokenBatch, flatten, id_lists, unpadded

Features = Callable[[TokenBatch], Matrix]


class IdModel(Model):
    """`pad_id` is dropped from both ends of each row."""

    max_seq_len: Any
    projection: Any

    def __init__(self, pad_id: int | None, dtype: Any) -> None:
        super().__init__(dtype=dtype)
        if pad_id is not None and not hasattr(pad_id, "__index__"):
            raise TypeError(f"pad_id must be an integer or None, not {pad_id!r}")
        self.pad_id = pad_id


class TokenModel(IdModel):
    """A subclass gives `_features` of flat batches, the last of which is the one that is being
    predicted from; a `projection` of those to logits; and `_examples`.

    Only `forward` sees padding. Training and decoding stay flat.
    """

    _has_classes = False

    def _features(self, *batches: TokenBatch) -> Matrix:
        raise NotImplementedError

    def _examples(self, x: Any, y: Any) -> tuple[list[list[Any]], list[Any]]:
        """Without padding: `forward`'s arguments, and a row of targets for each of the last's."""
        raise NotImplementedError

    def _padded(self, inputs: list[Any], *, drop_padding: bool = True) -> Matrix:
        """(batch, longest, vocabulary) logits, laid out as the last input is, and 0 for padding."""
        rows, pad_id = id_lists(inputs[-1], "the batch"), self.pad_id if drop_padding else None
        others = [flatten(batch, None, self.pad_id) for batch in inputs[:-1]]
        logits = self.projection.forward(self._features(*others, flatten(rows, None, pad_id)))
        width = max(map(len, rows), default=0)
        places = [
            i * width + j
            for i, row in enumerate(rows)
            for j in range(len(row))[unpadded(row, pad_id)]
        ]
        sources = [len(places)] * (len(rows) * width)
        for token, place in enumerate(places):
            sources[place] = token
        blank = Matrix.zeros(1, logits.shape[1], dtype=logits.dtype)
        padded = nn.embedding(fwmatrix.concatenate([logits, blank]), sources)
        return padded.reshape(len(rows), width, logits.shape[1])

    def _decoder(
        self,
        sources: list[list[Any]],
        count: int,
        cached: Callable[[], tuple[Features, Iterable[Any]]] | None,
    ) -> State:
        """For `count` rows. `sources` are the arguments of `forward` before the rows themselves.

        `cached` starts some caches, and gives them with the function that reads new tokens.
        """

        def logits(numbers: list[int], rows: list[list[int]]) -> Any:
            inputs = [*([side[i] for i in numbers] for side in sources), rows]
            if self._has_built_in_forward():  # a `pad_id` that was generated counts as a token
                return self._padded(inputs, drop_padding=False)
            return self.forward(*inputs).log()

        if cached is not None and self._has_built_in_forward():
            with inference():
                features, caches = cached()
            return Cached(
                lambda *new: features(TokenBatch.following(*new)), self.projection, caches,
                Uncached(logits, count),
            )  # fmt: skip
        if cached is not None:
            warn_of_lost_cache(f"{type(self).__name__}'s forward is not the built-in one")
        return Uncached(logits, count)

    def _predict(self, inputs: list[Iterable[Any]], batch_size: int) -> Matrix:
        check_sizes(batch_size=batch_size)
        sides = [id_lists(batch, "the batch") for batch in inputs]
        check_pairs(*sides)
        with inference():
            parts = [
                self.forward(*(side[i : i + batch_size] for side in sides))
                for i in range(0, max(len(sides[0]), 1), batch_size)
            ]
        width, vocabulary = max(part.shape[1] for part in parts), parts[0].shape[2]
        out = Matrix.zeros(len(sides[0]), width, vocabulary, dtype=parts[0].dtype)
        out += 1 / vocabulary
        for i, part in enumerate(parts):
            out[i * batch_size : (i + 1) * batch_size, : part.shape[1]] = part
        return out

    def _prediction(self, x: Any, y: Any) -> Prediction:
        inputs, rows = self._examples(x, y)
        if not self._has_built_in_forward() or has_own_backward(self):
            return self._padded_prediction(self.forward(*inputs), rows)
        features = self._features(*(flatten(batch, None, None) for batch in inputs))
        targets = list(chain.from_iterable(rows))
        if UNSCORED in targets:  # those need no logits
            scored = [i for i, target in enumerate(targets) if target != UNSCORED]
            features, targets = features.take(scored, axis=0), [targets[i] for i in scored]
        lengths = [len(row) - row.count(UNSCORED) for row in rows]
        logits = self.projection.forward(features)
        best = logits.argmax(axis=1) if self.projection._has_built_in_forward() else None
        return Prediction(logits, targets, True, self.pad_id, lengths, best)

    def _padded_prediction(self, probs: Matrix, rows: list[Any]) -> Prediction:
        count, width, vocabulary = probs.shape
        pad_id = -1 if self.pad_id is None else self.pad_id
        padded = chain.from_iterable([*row, *[pad_id] * (width - len(row))] for row in rows)
        targets = [pad_id if target == UNSCORED else target for target in padded]
        flat = probs.reshape(count * width, vocabulary)
        return Prediction(flat, targets, False, pad_id, [width] * count)


def check_pairs(x: list[Any], y: list[Any] | None = None) -> None:
    if y is not None and len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
