"""The Transformer with the parts that BERT and its relatives have."""

from typing import Any, ClassVar

from fwmatrix import Generator, Matrix, concatenate, nn
from transformer.core.calls import inference
from transformer.core.module import Module
from transformer.layers.pooling import Pooling
from transformer.training import Model
from transformer.training.data import cut_evenly
from transformer.training.losses import Prediction

from .batch import TokenBatch, flatten
from .encoder import Transformer
from .stack import StackConfig

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches


class Bert(Transformer):
    """Learned positions and a norm after the embedding. It has no projection until `set_head`."""

    num_classes = 1
    _stack_options: ClassVar[dict[str, Any]] = {
        "positions": "learned",
        "embedding": "sparse",
        "embedding_norm": True,
    }

    @property
    def _outputs(self) -> int:  # type: ignore[override]
        return self.num_classes

    def set_head(self, pooling: str, projection: Module, num_classes: int) -> None:
        self.pooling, self.projection = Pooling(pooling, dtype=self.dtype), projection
        self.num_classes = num_classes

    def embed(self, rows: list[list[int]]) -> Matrix:
        """Each row's pooled vector, without dropout, and a bounded number of tokens at a time."""
        if not rows:
            return Matrix.zeros(0, self.d_model, dtype=self.dtype)
        lengths = [max(len(row), 1) for row in rows]
        batches = cut_evenly(list(range(len(rows))), lengths, -(-sum(lengths) // TOKENS_AT_ONCE))
        flat = (flatten([rows[i] for i in batch], None, self.pad_id) for batch in batches)
        with inference():
            return concatenate([self._pooled(batch) for batch in flat])

    def classify(self, rows: list[list[int]]) -> Matrix:
        """`predict`, in the batches of `embed`."""
        with inference():
            return self._probabilities(self.projection.forward(self.embed(rows)))

    def _new_head(self, config: StackConfig, seed: Generator) -> tuple[Module, None]:
        return Pooling(dtype=config.dtype), None

    def _logits(self, batch: TokenBatch) -> Matrix:
        if self.projection is None:
            raise TypeError("this encoder has no head; `embed` gives its vectors")
        return super()._logits(batch)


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
