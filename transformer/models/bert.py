"""The Transformer with the parts that BERT and its relatives have."""

from typing import Any

from fwmatrix import Generator, Matrix, asmatrix, concatenate, nn
from transformer.data import cut_evenly
from transformer.layers.module import Module, inference
from transformer.layers.norm import LayerNorm
from transformer.layers.pooling import Pooling
from transformer.layers.positions import LearnedPositions
from transformer.training import Model

from .encoder import Transformer
from .packing import Packed, pack

TOKENS_AT_ONCE = 1024  # enough to repay reading the weights, and few enough to stay in the caches


class Bert(Transformer):
    """Learned positions and a norm after the embedding. It has no projection until `set_head`."""

    def __init__(
        self,
        num_layers: int,
        d_model: int,
        n_heads: int,
        vocab_size: int,
        max_seq_len: int,
        **options: Any,
    ) -> None:
        self.num_classes = 1
        super().__init__(num_layers, d_model, n_heads, vocab_size, max_seq_len, **options)
        self.positions = LearnedPositions(
            d_model, max_seq_len, dtype=self.dtype, seed=Generator(self._shuffler)
        )
        self.embedding_norm = LayerNorm(d_model, dtype=self.dtype)
        self.embedding.sparse = True
        self.projection = None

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
        with inference():
            return concatenate(
                [
                    self._pooled(pack([rows[i] for i in batch], None, self.pad_id))
                    for batch in batches
                ]
            )

    def classify(self, rows: list[list[int]]) -> Matrix:
        """`predict`, in the batches of `embed`."""
        with inference():
            return nn.softmax(self.projection.forward(self.embed(rows)))

    def _run(self, batch: Packed, *, softmax: bool) -> Matrix:
        if self.projection is None:
            raise TypeError("this encoder has no head; `embed` gives its vectors")
        return super()._run(batch, softmax=softmax)


class Probe(Model):
    """A head on vectors that were computed once. Each input begins with its row number."""

    def __init__(self, vectors: Matrix, head: Module) -> None:
        super().__init__(dtype=vectors.dtype)
        self._vectors, self.head = vectors, head

    def forward(self, rows: list[tuple[int, Any]]) -> Matrix:
        probs = nn.softmax(self.head.forward(self._vectors.take([row[0] for row in rows], axis=0)))
        self._keep(probs)
        return probs

    def backward(self, d_probs: Any) -> None:
        self.head.backward(nn.softmax_backward(asmatrix(d_probs, self.dtype), *self._take()))
