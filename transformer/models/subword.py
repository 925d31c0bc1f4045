"""The Classifier that TextClassifier trains."""

from typing import Any

from transformer.layers.bags import BagEmbedding
from transformer.layers.module import Module, Seed

from .encoder import Classifier

# A feature is seen far less often than a block's weight, so it must learn faster.
EMBEDDING_SCALE = 30.0


class SubwordClassifier(Classifier):
    """A Classifier whose every token is a bag of feature ids, each below `vocab_size`."""

    def _make_embedding(self, seed: Seed) -> Module:
        return BagEmbedding(self.vocab_size, self.d_model, scale=EMBEDDING_SCALE, dtype=self.dtype)

    def _check_data(self, x: list[Any], y: list[Any]) -> None:
        """The task makes the rows itself."""
