"""The Transformer as BERT and its relatives use it."""

from itertools import accumulate, chain, count, islice, pairwise
from typing import NamedTuple, cast

from fwmatrix import Matrix
from transformer.core import Module
from transformer.training import UNSCORED, Column, Prediction

from .batch import TokenBatch, calibration_batch, flatten
from .encoder import Transformer
from .stack import Stack


class Head(NamedTuple):
    """With no pooling, it classifies each token, and a row of y has a class for each."""

    pooling: Module | None
    projection: Module | None = None
    num_classes: int = 1


class Bert(Transformer):
    """A published encoder: a stack, and a head that a task may replace.

    With a `padding_position`, as in RoBERTa, the token of that id is always at that position, and
    the others count on from the next. A checkpoint's `pooler` is kept only to be written back.
    With a `decoder`, as in BART, a token's features are those that it makes of the stack's.
    """

    num_classes = 1
    padding_position: int | None = None
    pooler: Module | None = None
    decoder: Module | None = None

    def __init__(
        self,
        stack: Stack,
        head: Head,
        max_seq_len: int,
        *,
        padding_position: int | None = None,
        pooler: Module | None = None,
        decoder: Module | None = None,
    ) -> None:
        self._assemble(stack, head.pooling, head.projection, max_seq_len)
        self.num_classes, self.padding_position = head.num_classes, padding_position
        self.pooler, self.decoder = pooler, decoder

    def set_head(self, head: Head) -> None:
        self.pooling, self.projection, self.num_classes = head
        self.pooler = None

    def _pooled(self, batch: TokenBatch, skipped: int = 0) -> Matrix:
        """The first `skipped` tokens of each row are read, but not pooled."""
        if not skipped or self.pooling is None:
            return super()._pooled(batch)
        spans = pairwise(accumulate(batch.lengths, initial=0))
        kept = [range(min(start + skipped, stop - 1), stop) for start, stop in spans]
        x = self._features(batch).take(list(chain.from_iterable(kept)), axis=0)
        return cast(Matrix, self.pooling.forward(x, lengths=list(map(len, kept))))

    @property
    def _outputs(self) -> int:
        return self.num_classes

    def _features(self, batch: TokenBatch) -> Matrix:
        batch = batch.within(self.max_seq_len)
        if (padding := self.padding_position) is not None and batch.positions is None:
            ids, positions = iter(batch.ids), []
            for length in batch.lengths:
                counted = count(padding + 1)
                positions += [i if i == padding else next(counted) for i in islice(ids, length)]
            batch = batch._replace(positions=positions)
        x = self._stack.forward(batch)
        return x if self.decoder is None else cast(Matrix, self.decoder.forward(batch, x))

    def _calibrate(self, text: list[list[int]] | None) -> None:
        """In a pre-norm stack, a few features grow far larger than the rest."""
        if self.final_norm is not None:
            self._features(calibration_batch(text, self.vocab_size, self.max_seq_len))

    def _prediction(self, x: Column, y: Column) -> Prediction:
        if self.pooling is not None:
            return super()._prediction(x, y)
        targets, lengths = list(chain.from_iterable(y)), list(map(len, y))
        return Prediction(self._logits(flatten(x)), targets, True, UNSCORED, lengths)
