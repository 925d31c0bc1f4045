"""From pairs of texts to scores."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from fwmatrix import Generator, Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import FilePath, Json, check_sizes
from transformer.layers import ACTIVATIONS
from transformer.models.long_texts import WholeTexts
from transformer.pretrained.encoders import encoder_files
from transformer.pretrained.family import TEXTS
from transformer.pretrained.folder import Folder
from transformer.pretrained.sentences import (
    FUNCTIONS,
    cross_encoder_folder,
    own_limit,
    score_function,
    with_score_function,
)
from transformer.text.inputs import Pair, as_pairs, as_texts
from transformer.training import Objective, hold_out

from .encoder_task import EncoderTask, FittedEncoder, with_new_head
from .pairs import scored_pairs
from .task import finite


class CrossEncoder(EncoderTask):
    """Reads two texts together, such as a query and a passage, and scores how well they go
    together. Make one by `from_pretrained`.

    A long passage is read in windows, and gets the best one's score. With `max_seq_len`, a pair is
    cut to that many tokens instead, the longer text first. The other options are for `fit`.
    """

    _HEAD, _PURPOSE = TEXTS, "scoring"

    def predict(self, pairs: Iterable[Pair]) -> Array:
        """An ndarray with a score for each pair, or if the head has several `labels_`, a row.

        The checkpoint says what is applied to the logits. By default it is a sigmoid for one score,
        and nothing for several.
        """
        return self._scores(self._logits(pairs))

    def rank(
        self, query: str, passages: Iterable[str], top_k: int | None = None
    ) -> list[tuple[int, float]]:
        """(index, score) for each passage, or for the `top_k`, the best first."""
        if top_k is not None:
            check_sizes(top_k=top_k)
        return self._ranked(self._relevance(query, passages), top_k)

    def _relevance(self, query: str, passages: Iterable[str]) -> list[float]:
        """Each passage's logit."""
        if not isinstance(query, str):
            raise TypeError(f"query must be one string, not a {type(query).__name__}")
        if len(self._with_head().labels) > 1:
            raise ValueError(f"rank needs one score for a pair, but this gives {self.labels_}")
        logits = self._logits([(query, each) for each in as_texts(passages, name="passages")])
        return list(logits.reshape(-1).tolist())

    def _ranked(self, logits: list[float], top_k: int | None) -> list[tuple[int, float]]:
        """By the logits, since a sigmoid gives 1.0 for all the large ones."""
        scores = self._scores(Matrix(logits, self.model.dtype)).tolist()
        best = sorted(range(len(logits)), key=logits.__getitem__, reverse=True)
        return [(index, scores[index]) for index in best[:top_k]]

    def fit(
        self,
        pairs: Iterable[Pair],
        scores: Iterable[float],
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[Pair], Iterable[float]] | None = None,
        warm_start: bool | None = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "CrossEncoder":
        """Tune on scores from 0, for unrelated, to 1. The keywords are `TextClassifier.fit`'s.

        A head that gives one score is kept, and any other gives way to a new one.
        """
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            sides = hold_out(scored_pairs(pairs, scores), validation, job.generator, scored_pairs)
            start = self._start(
                job, sides[0], warm_start, lora, partial(self._prepared, job.generator)
            )
            cut_at = job.choose("cut_at", self.max_seq_len, None)
            rows = [side and (start.tokenizer.encode(side[0], cut_at), side[1]) for side in sides]
            trained, loss = (
                WholeTexts(start.model, takes_best=True),
                Objective("binary_cross_entropy"),
            )
            self._tune(job, start, trained, rows, minutes, epochs, lora, loss)
        return self

    def _logits(self, pairs: Iterable[Pair]) -> Matrix:
        fitted = self._with_head()
        rows = fitted.tokenizer.encode(as_pairs(pairs), self.max_seq_len)
        return finite(WholeTexts(fitted.model, takes_best=len(fitted.labels) == 1).logits(rows))

    def _scores(self, scores: Matrix) -> Array:
        fitted = self._value
        if function := FUNCTIONS[score_function(fitted.source, len(fitted.labels))]:
            scores = ACTIVATIONS[function](scores)
        return to_numpy(scores.reshape(-1) if len(fitted.labels) == 1 else scores)

    def _prepared(self, seed: Generator, base: FittedEncoder | None) -> FittedEncoder:
        base = self._required(base)
        base.model.multilabel = True
        if len(base.labels) == 1:
            return base
        base = replace(base, source=with_score_function(base.source, None))
        return with_new_head(base, TEXTS, ["LABEL_0"], seed)

    def _read(self, folder: Folder, precision: str, limit: int | None = None) -> FittedEncoder:
        folder = cross_encoder_folder(folder)
        return super()._read(folder, precision, own_limit(folder.source))

    def _files(self, fitted: FittedEncoder) -> Json:
        source = with_score_function(
            fitted.source, score_function(fitted.source, len(fitted.labels))
        )
        return encoder_files(fitted.model, fitted.tokenizer, source, TEXTS, fitted.labels)
