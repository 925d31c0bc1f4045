"""The Transformer with the parts that BERT and its relatives have."""

import copy
from collections.abc import Callable
from itertools import accumulate, chain, count, islice, pairwise
from typing import Any, ClassVar

from fwmatrix import Generator, Matrix, concatenate, nn
from transformer.core.calls import inference
from transformer.core.module import Module
from transformer.layers.pooling import Pooling
from transformer.training import Model
from transformer.training.data import cut_evenly
from transformer.training.losses import UNSCORED, Prediction

from .batch import TokenBatch, flatten
from .encoder import Transformer
from .stack import StackConfig

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches


class Bert(Transformer):
    """Learned positions and a norm after the embedding. It has no projection until `set_head`.

    With a `padding_position`, as in RoBERTa, the token of that id is always at that position, and
    the others count on from the next.
    """

    num_classes = 1
    padding_position: int | None = None
    pooler: Any = None  # a checkpoint's, which is kept only to be written back
    _stack_options: ClassVar[dict[str, Any]] = {
        "positions": "learned",
        "embedding": "sparse",
        "embedding_norm": True,
    }

    def __init__(self, *sizes: Any, padding_position: int | None = None, **options: Any) -> None:
        first = 0 if padding_position is None else padding_position + 1
        super().__init__(*sizes, first_position=first, **options)
        self.padding_position = padding_position

    @property
    def _outputs(self) -> int:  # type: ignore[override]
        return self.num_classes

    def set_head(self, pooling: str | None, projection: Module, num_classes: int) -> None:
        """With no pooling, it classifies each token, and a row of y has a class for each."""
        self.pooling = pooling and Pooling(pooling, dtype=self.dtype)
        self.projection, self.num_classes, self.pooler = projection, num_classes, None

    def without_head(self) -> "Bert":
        """It shares this one's parts."""
        body = copy.copy(self)
        body.projection = None
        return body

    def embed(self, rows: list[list[int]], skipped: int = 0) -> Matrix:
        """Each row's pooled vector, without dropout. Its first `skipped` tokens are not pooled."""

        def pooled(batch: TokenBatch) -> Any:
            if not skipped:
                return self._pooled(batch)
            spans = list(pairwise(accumulate(batch.lengths, initial=0)))
            kept = [range(min(start + skipped, stop - 1), stop) for start, stop in spans]
            x = self._features(batch).take(list(chain.from_iterable(kept)), axis=0)
            return self.pooling.forward(x, lengths=list(map(len, kept)))

        return self._in_batches(pooled, rows, self.d_model)

    def score(self, rows: list[list[int]]) -> Matrix:
        """`logits`, without dropout, and a bounded number of tokens at a time. With no pooling,
        it has those of all the rows' tokens, in order."""
        return self._in_batches(self._logits, rows, self.num_classes)

    def classify(self, rows: list[list[int]]) -> Matrix:
        """`predict`, in the batches of `score`."""
        return self._probabilities(self.score(rows))

    def _in_batches(self, run: Callable[[TokenBatch], Any], rows: list[Any], width: int) -> Matrix:
        if not rows:
            return Matrix.zeros(0, width, dtype=self.dtype)
        lengths = [max(len(row), 1) for row in rows]
        batches = cut_evenly(list(range(len(rows))), lengths, -(-sum(lengths) // TOKENS_AT_ONCE))
        flat = (flatten([rows[i] for i in batch], None, self.pad_id) for batch in batches)
        with inference():
            return concatenate(list(map(run, flat)))

    def _new_head(self, config: StackConfig, seed: Generator) -> tuple[Module, None]:
        return Pooling(dtype=config.dtype), None

    def _features(self, batch: TokenBatch) -> Any:
        if (padding := self.padding_position) is not None and batch.positions is None:
            ids, positions = iter(batch.ids), []
            for length in batch.lengths:
                counted = count(padding + 1)
                positions += [i if i == padding else next(counted) for i in islice(ids, length)]
            batch = batch._replace(positions=positions)
        return super()._features(batch)

    def _pooled(self, batch: TokenBatch) -> Any:
        return self._features(batch) if self.pooling is None else super()._pooled(batch)

    def _logits(self, batch: TokenBatch) -> Matrix:
        if self.projection is None:
            raise TypeError("this encoder has no head; `embed` gives its vectors")
        return super()._logits(batch)

    def _prediction(self, x: Any, y: Any) -> Prediction:
        if self.pooling is not None:
            return super()._prediction(x, y)
        targets, lengths = list(chain.from_iterable(y)), list(map(len, y))
        return Prediction(self._logits(flatten(x, None, None)), targets, True, UNSCORED, lengths)

    def _upgrade(self, weights: dict[str, Any]) -> None:
        """The first release kept no pooler, and added the first token type to every position."""
        missing = {n: p.stored for n, p in self.parameters().items() if n not in weights}
        if (types := missing.get("types.weight")) is not None and "positions.weight" in weights:
            weights["types.weight"] = Matrix(types)
            weights["positions.weight"] -= weights["types.weight"][0]
        weights |= {name: kept for name, kept in missing.items() if name.startswith("pooler.")}


class Probe(Model):
    """An encoder's head, on vectors computed once. Each input begins with its row number."""

    def __init__(self, encoder: Bert, rows: list[list[int]]) -> None:
        super().__init__(dtype=encoder.dtype)
        self._vectors, self.head = encoder.embed(rows), encoder.projection
        self._multilabel = encoder.multilabel

    def _prediction(self, x: list[tuple[int, Any]], y: Any) -> Prediction:
        logits = self.head.forward(self._vectors.take([row[0] for row in x], axis=0))
        if self._multilabel:
            return Prediction(nn.sigmoid(logits), y)
        return Prediction(logits, y, are_logits=True)
