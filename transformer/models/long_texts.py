"""Running and training an encoder on whole texts, of which a long one is several windows.

Time is linear in a text's length, and the encoder works on a bounded number of tokens at once.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, chain, pairwise, repeat
from typing import Any, cast

from fwmatrix import Matrix, Tape, concatenate, detach, nn
from transformer.core import Contents, Module, Parameter, inference
from transformer.layers import Dropout, Pooling
from transformer.text.windows import Encoded, LongText, Row
from transformer.training import Column, Model, Objective, Prediction, cut_evenly

from .batch import TokenBatch, flatten
from .encoder import Transformer

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches
FEATURES_ON_TAPE = 1 << 23  # tokens x d_model x blocks, whose activations take about 0.5 GB
SHARPNESS = 4.0  # a logit that leads by 2 outweighs 3,000 others


class Windows:
    """Those of some texts, in order."""

    def __init__(self, texts: Iterable[Encoded]) -> None:
        self.rows: list[Row] = []
        self.counts: list[int] = []
        self._shares: list[float] = []
        for text in texts:
            rows, shares = (text.rows, text.shares) if isinstance(text, LongText) else ([text], [1])
            self.rows += rows
            self._shares += shares
            self.counts.append(len(rows))

    def batches(self, tokens: int) -> Iterator[TokenBatch]:
        """Of about that many tokens each."""
        lengths = [max(len(row), 1) for row in self.rows]
        count = -(-sum(lengths) // tokens)
        runs = cut_evenly(list(range(len(lengths))), lengths, count) if count else [[]]
        return (flatten([self.rows[i] for i in run]) for run in runs)

    def run(self, function: Callable[[TokenBatch], Matrix]) -> Matrix:
        """Its results for all the rows, without dropout."""
        with inference():
            return concatenate(list(map(function, self.batches(TOKENS_AT_ONCE))))

    def combined(self, x: Matrix, takes_best: bool = False) -> Matrix:
        """From a row for each window to one for each text: their mean, or each column's highest."""
        if len(self.rows) == len(self.counts):
            return x
        if takes_best:
            return Pooling("max", dtype=x.dtype).forward(x, lengths=self.counts)
        weighted = x.hadamard(Matrix(self._shares, x.dtype).reshape(-1, 1))
        return nn.embedding(weighted, range(len(x)), lengths=self.counts, combiner="sum")


class WholeTexts(Model):
    """An encoder and its head, on texts of any length. A text has the mean of its windows' logits,
    or with `takes_best` their highest, as a passage is relevant if any part of it is.

    With a `span`, the head reads the mean of each run of that many tokens, and a text has the soft
    maximum of all those logits. One clue can then outweigh a thousand words.
    """

    def __init__(self, encoder: Transformer, *, takes_best: bool = False, span: int = 0) -> None:
        super().__init__(dtype=encoder.dtype)
        self.encoder, self.takes_best, self.span = encoder, takes_best, span

    def logits(self, texts: Iterable[Any]) -> Matrix:
        """Without dropout."""
        windows = self._windows(texts)
        return self._of_texts(windows, windows.run(self._read))

    def pooled(self, x: Iterable[Any]) -> tuple[Windows, Matrix]:
        """The windows, and the vectors that the head reads, without dropout."""
        windows = self._windows(x)
        return windows, windows.run(self._vectors)

    def _windows(self, x: Iterable[Any]) -> Windows:
        return Windows(x)

    def _may_be_many(self, x: Column) -> bool:
        """Whether a batch may have more windows than its size leads one to expect."""
        return LongText in map(type, x)

    def _spans(self, length: int) -> list[int]:
        """The lengths of the parts of a window that each get a vector."""
        if not self.span or not length:
            return [length]
        return [self.span] * ((length - 1) // self.span) + [(length - 1) % self.span + 1]

    def _vectors(self, batch: TokenBatch) -> Matrix:
        if not self.span:
            return self.encoder._pooled(batch)
        lengths = list(chain.from_iterable(map(self._spans, batch.lengths)))
        return nn.mean_pool(self.encoder._features(batch), lengths=lengths)

    def _of_windows(self, vectors: Matrix, lengths: Iterable[int]) -> Matrix:
        logits: Matrix = cast(Module, self.encoder.projection).forward(vectors)
        if not self.span:
            return logits
        if not self.encoder.multilabel:  # what is added to every class is no evidence
            logits = logits - logits.mean(axis=1, keepdims=True)
        return soft_maximum(logits, [len(self._spans(length)) for length in lengths])

    def _read(self, batch: TokenBatch) -> Matrix:
        """Each window's logits."""
        return self._of_windows(self._vectors(batch), batch.lengths)

    def _of_texts(self, windows: Windows, logits: Matrix) -> Matrix:
        if self.span:
            return soft_maximum(logits, windows.counts)
        return windows.combined(logits, self.takes_best)

    def _scored(self, logits: Matrix, y: Column) -> Prediction:
        if self.encoder.multilabel:
            return Prediction(nn.sigmoid(logits), y)
        return Prediction(logits, y, are_logits=True)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        if not self.training:
            return self._scored(self.logits(x), y)
        windows = self._windows(x)
        return self._scored(self._of_texts(windows, self._read(flatten(windows.rows))), y)

    def _add_gradients(
        self, x: Column, y: Column, objective: Objective, weights: list[float] | None = None
    ) -> tuple[Prediction, float]:
        """Where the windows are too many for one tape, they are read twice: for their logits, and
        once the gradient of those is known, a few at a time with the same dropout."""
        if not self._may_be_many(x):
            return super()._add_gradients(x, y, objective, weights)
        windows, encoder = self._windows(x), self.encoder
        batches = list(windows.batches(FEATURES_ON_TAPE // encoder.d_model // len(encoder.blocks)))
        if len(batches) == 1:
            return super()._add_gradients(x, y, objective, weights)
        parts = Contents(encoder).modules.values()
        drawn = [(p.generator, p.generator.state) for p in parts if isinstance(p, Dropout)]
        given = _GivenLogits(self, windows, concatenate(list(map(self._read, batches))))
        result = given._add_gradients(x, y, objective, weights)
        for generator, state in drawn:
            generator.state = state
        done = 0
        for batch in batches:
            with Tape() as tape:
                logits = self._read(batch)
            tape.backward(logits, given.logits.grad[done : done + len(logits)])
            done += len(logits)
        return result


class GroupsOfTexts(WholeTexts):
    """A row of x is several texts, and a subclass says what their outputs mean together."""

    def _windows(self, x: Iterable[Any]) -> Windows:
        return Windows(chain.from_iterable(x))

    def _may_be_many(self, x: Column) -> bool:
        return True


class _GivenLogits(Model):
    """What follows the windows' logits, which it takes for weights."""

    def __init__(self, whole: WholeTexts, windows: Windows, logits: Matrix) -> None:
        super().__init__(dtype=logits.dtype)
        self.whole, self.windows, self.logits = whole, windows, Parameter(logits)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        return self.whole._scored(self.whole._of_texts(self.windows, self.logits.value), y)


class LinearProbe(WholeTexts):
    """Trains only the head, on vectors computed once. An input is (its row number, its text)."""

    def __init__(self, encoder: Transformer, texts: list[Encoded], *, span: int = 0) -> None:
        super().__init__(encoder, span=span)
        self._known = Windows(texts).run(self._vectors)
        counts = (sum(len(self._spans(len(row))) for row in Windows([t]).rows) for t in texts)
        self._places = [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]

    def pooled(self, x: Iterable[Any]) -> tuple[Windows, Matrix]:
        numbers, texts = zip(*x, strict=True)
        rows = [i for number in numbers for i in self._places[number]]
        return Windows(texts), self._known.take(rows, axis=0)

    def _prediction(self, x: Column, y: Column) -> Prediction:
        windows, vectors = self.pooled(x)
        logits = self._of_windows(vectors, map(len, windows.rows))
        return self._scored(self._of_texts(windows, logits), y)


def soft_maximum(x: Matrix, counts: list[int]) -> Matrix:
    """log(mean(exp(SHARPNESS x))) / SHARPNESS, over each run of that many rows."""
    top = Pooling("max", dtype=x.dtype).forward(detach(x), lengths=counts)
    owners = list(chain.from_iterable(map(repeat, range(len(counts)), counts)))
    raised = (SHARPNESS * (x - top.take(owners, axis=0))).exp()
    return top + nn.mean_pool(raised, lengths=counts).log() / SHARPNESS
