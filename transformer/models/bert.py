"""The Transformer as BERT and its relatives use it."""

from collections.abc import Callable, Sequence
from itertools import accumulate, chain, count, islice, pairwise
from typing import NamedTuple, cast

from fwmatrix import Matrix, concatenate, nn
from transformer.core import Module, inference
from transformer.training import UNSCORED, Column, Model, Prediction, cut_evenly

from .batch import Row, TokenBatch, flatten
from .encoder import Transformer
from .stack import Stack

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches


class Head(NamedTuple):
    """With no pooling, it classifies each token, and a row of y has a class for each."""

    pooling: Module | None
    projection: Module | None = None
    num_classes: int = 1


class Bert(Transformer):
    """A published encoder: a stack, and a head that a task may replace.

    With a `padding_position`, as in RoBERTa, the token of that id is always at that position, and
    the others count on from the next. A checkpoint's `pooler` is kept only to be written back.
    """

    num_classes = 1
    padding_position: int | None = None
    pooler: Module | None = None

    def __init__(
        self,
        stack: Stack,
        head: Head,
        max_seq_len: int,
        *,
        padding_position: int | None = None,
        pooler: Module | None = None,
    ) -> None:
        self._assemble(stack, head.pooling, head.projection, max_seq_len)
        self.num_classes, self.padding_position, self.pooler = (
            head.num_classes,
            padding_position,
            pooler,
        )

    def set_head(self, head: Head) -> None:
        self.pooling, self.projection, self.num_classes = head
        self.pooler = None

    def embed(self, rows: Sequence[Row], skipped: int = 0) -> Matrix:
        """Each row's pooled vector, without dropout. Its first `skipped` tokens are not pooled."""

        def pooled(batch: TokenBatch) -> Matrix:
            if not skipped or self.pooling is None:
                return self._pooled(batch)
            spans = list(pairwise(accumulate(batch.lengths, initial=0)))
            kept = [range(min(start + skipped, stop - 1), stop) for start, stop in spans]
            x = self._features(batch).take(list(chain.from_iterable(kept)), axis=0)
            return cast(Matrix, self.pooling.forward(x, lengths=list(map(len, kept))))

        return self._in_batches(pooled, rows, self.d_model)

    def score(self, rows: Sequence[Row]) -> Matrix:
        """`logits`, without dropout, and a bounded number of tokens at a time. With no pooling,
        it has those of all the rows' tokens, in order."""
        return self._in_batches(self._logits, rows, self.num_classes)

    @property
    def _outputs(self) -> int:
        return self.num_classes

    def _in_batches(
        self, run: Callable[[TokenBatch], Matrix], rows: Sequence[Row], width: int
    ) -> Matrix:
        if not rows:
            return Matrix.zeros(0, width, dtype=self.dtype)
        lengths = [max(len(row), 1) for row in rows]
        batches = cut_evenly(list(range(len(rows))), lengths, -(-sum(lengths) // TOKENS_AT_ONCE))
        flat = (flatten([rows[i] for i in batch], None, self.pad_id) for batch in batches)
        with inference():
            return concatenate(list(map(run, flat)))

    def _features(self, batch: TokenBatch) -> Matrix:
        batch = batch.within(self.max_seq_len)
        if (padding := self.padding_position) is not None and batch.positions is None:
            ids, positions = iter(batch.ids), []
            for length in batch.lengths:
                counted = count(padding + 1)
                positions += [i if i == padding else next(counted) for i in islice(ids, length)]
            batch = batch._replace(positions=positions)
        return self._stack.forward(batch)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        if self.pooling is not None:
            return super()._prediction(x, y)
        targets, lengths = list(chain.from_iterable(y)), list(map(len, y))
        return Prediction(self._logits(flatten(x)), targets, True, UNSCORED, lengths)


class LinearProbe(Model):
    """An encoder's head, on vectors computed once. Each input begins with its row number."""

    def __init__(self, encoder: Bert, rows: Sequence[Row]) -> None:
        super().__init__(dtype=encoder.dtype)
        self._vectors, self._multilabel = encoder.embed(rows), encoder.multilabel
        self.head = cast(Module, encoder.projection)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        logits = self.head.forward(self._vectors.take([row[0] for row in x], axis=0))
        if self._multilabel:
            return Prediction(nn.sigmoid(logits), y)
        return Prediction(logits, y, are_logits=True)
