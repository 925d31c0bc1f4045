"""Running and training an encoder on whole texts, of which a long one is several windows.

A text's vector is the mean of its windows', by their shares of it. Time is linear in its length,
and only a bounded number of tokens is in memory at once.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import cast

from fwmatrix import Matrix, Tape, concatenate, nn
from transformer.core import Contents, Module, Parameter, inference
from transformer.layers import Dropout, Pooling
from transformer.text.windows import Encoded, LongText
from transformer.training import Column, Model, Objective, Prediction, cut_evenly

from .batch import TokenBatch, flatten
from .encoder import Transformer

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches
FEATURES_ON_TAPE = 1 << 23  # tokens x d_model x blocks, whose activations take about 0.5 GB


class Windows:
    """Those of some texts, in order."""

    def __init__(self, texts: Iterable[Encoded]) -> None:
        each = [text if isinstance(text, LongText) else LongText([text], [1.0]) for text in texts]
        self.rows = [row for text in each for row in text.rows]
        self._shares = [share for text in each for share in text.shares]
        self._counts = [len(text.rows) for text in each]
        self.has_long_text = len(self.rows) > len(each)

    def batches(self, tokens: int) -> Iterator[TokenBatch]:
        """Of about that many tokens each."""
        lengths = [max(len(row), 1) for row in self.rows]
        runs = (
            cut_evenly(list(range(len(lengths))), lengths, -(-sum(lengths) // tokens))
            if lengths
            else [[]]
        )
        return (flatten([self.rows[i] for i in run]) for run in runs)

    def run(self, function: Callable[[TokenBatch], Matrix]) -> Matrix:
        """Its results for all the rows, without dropout."""
        with inference():
            return concatenate(list(map(function, self.batches(TOKENS_AT_ONCE))))

    def combined(self, x: Matrix, takes_best: bool = False) -> Matrix:
        """From a row for each window to one for each text: their mean, or each column's highest."""
        if not self.has_long_text:
            return x
        if takes_best:
            return Pooling("max", dtype=x.dtype).forward(x, lengths=self._counts)
        weighted = x.hadamard(Matrix(self._shares, x.dtype).reshape(-1, 1))
        return nn.embedding(weighted, range(len(x)), lengths=self._counts, combiner="sum")


class WholeTexts(Model):
    """An encoder and its head, on texts of any length. With `takes_best`, a text has the logits of
    its best window, as a passage is relevant if any part of it is."""

    def __init__(self, encoder: Transformer, *, takes_best: bool = False) -> None:
        super().__init__(dtype=encoder.dtype)
        self.encoder, self.takes_best = encoder, takes_best

    def logits(self, texts: Iterable[Encoded]) -> Matrix:
        """Without dropout."""
        windows = Windows(texts)
        with inference():
            return self._logits(windows, windows.run(self.encoder._pooled))

    def _logits(self, windows: Windows, vectors: Matrix) -> Matrix:
        head = cast(Module, self.encoder.projection)
        if self.takes_best:
            return windows.combined(head.forward(vectors), takes_best=True)
        return cast(Matrix, head.forward(windows.combined(vectors)))

    def _scored(self, logits: Matrix, y: Column) -> Prediction:
        if self.encoder.multilabel:
            return Prediction(nn.sigmoid(logits), y)
        return Prediction(logits, y, are_logits=True)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        if not self.training:
            return self._scored(self.logits(x), y)
        windows = Windows(x)
        return self._scored(self._logits(windows, self.encoder._pooled(flatten(windows.rows))), y)

    def _add_gradients(
        self, x: Column, y: Column, objective: Objective, weights: list[float] | None = None
    ) -> tuple[Prediction, float]:
        """Where the windows are too many for one tape, they are read twice: for the vectors, and
        once the gradient of those is known, a few at a time with the same dropout."""
        windows, encoder = Windows(x), self.encoder
        most = max(FEATURES_ON_TAPE // (encoder.d_model * max(len(encoder.blocks), 1)), 1)
        if not windows.has_long_text or sum(map(len, windows.rows)) <= most:
            return super()._add_gradients(x, y, objective, weights)
        batches, parts = list(windows.batches(most)), Contents(encoder).modules.values()
        drawn = [(p.generator, p.generator.state) for p in parts if isinstance(p, Dropout)]
        vectors = Parameter(concatenate(list(map(encoder._pooled, batches))))
        with Tape() as tape:
            prediction = self._scored(self._logits(windows, vectors.value), y)
            loss = objective(prediction, weights)
        tape.backward(loss)
        for generator, state in drawn:
            generator.state = state
        done = 0
        for batch in batches:
            with Tape() as tape:
                pooled = encoder._pooled(batch)
            if tape.follows(pooled):
                tape.backward(pooled, vectors.grad[done : done + len(pooled)])
            done += len(pooled)
        return prediction, float(loss)


class LinearProbe(WholeTexts):
    """Trains only the head, on vectors computed once. Each input begins with its row number."""

    def __init__(self, encoder: Transformer, texts: Iterable[Encoded]) -> None:
        super().__init__(encoder)
        windows = Windows(texts)
        self._vectors = windows.combined(windows.run(encoder._pooled))

    def _prediction(self, x: Column, y: Column) -> Prediction:
        vectors = self._vectors.take([row[0] for row in x], axis=0)
        return self._scored(cast(Module, self.encoder.projection).forward(vectors), y)

    _add_gradients = Model._add_gradients
