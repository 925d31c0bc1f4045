"""Training a sentence encoder on pairs of texts, by the cosines of their vectors."""

from fwmatrix import Matrix, concatenate, where
from transformer.layers import unit_rows
from transformer.training import Column, Prediction

from .batch import TokenBatch
from .bert import Bert
from .long_texts import GroupsOfTexts, Windows

COSINE_SCALE = 20.0  # from cosines to logits; most published encoders were trained with it
_NEVER = -1e4  # a logit whose probability is 0


def sentence_vectors(encoder: Bert, windows: Windows, pooled: Matrix) -> Matrix:
    """From each window's pooled vector to each text's projected one."""
    vectors = windows.combined(pooled, getattr(encoder.pooling, "mode", None) == "max")
    return vectors if encoder.projection is None else encoder.projection.forward(vectors)


class ScoredPairs(GroupsOfTexts):
    """A row of x is two texts, and its output is their cosine. The first `skipped` tokens of a
    window are not pooled, and a vector is cut to its first `width` features."""

    encoder: Bert

    def __init__(self, encoder: Bert, skipped: int, width: int | None) -> None:
        super().__init__(encoder)
        self.skipped, self.width = skipped, width

    def _read(self, batch: TokenBatch) -> Matrix:
        return self.encoder._pooled(batch, self.skipped)

    def _of_texts(self, windows: Windows, logits: Matrix) -> Matrix:
        return unit_rows(sentence_vectors(self.encoder, windows, logits)[:, : self.width])

    def _scored(self, logits: Matrix, y: Column) -> Prediction:
        return Prediction(logits[0::2].hadamard(logits[1::2]).sum(axis=1, keepdims=True), y)


class MatchedPairs(ScoredPairs):
    """Each query must pick its own document from the batch's, and each document its own query.

    A row of y numbers its two texts, so that equal texts have equal numbers. Two rows that share a
    query or a document are no negatives of each other.
    """

    def _scored(self, logits: Matrix, y: Column) -> Prediction:
        cosines, numbers = logits[0::2] * logits[1::2].T, Matrix(y, "float64")
        queries, documents = (numbers[:, side : side + 1] for side in (0, 1))
        are_related = (queries == queries.T) | (documents == documents.T)
        others = where(are_related, _NEVER, 0.0) - _NEVER * Matrix.identity(len(y))
        scores = COSINE_SCALE * cosines + Matrix(others, cosines.dtype)
        return Prediction(concatenate([scores, scores.T]), [*range(len(y))] * 2, are_logits=True)
