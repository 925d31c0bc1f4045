"""From texts to the entities that they name."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from fwmatrix import Matrix, concatenate, nn
from transformer.core.checks import warn
from transformer.pretrained.encoders import TOKENS, encoder_files, set_new_head
from transformer.text.entities import (
    OUTSIDE,
    Span,
    Window,
    Word,
    as_spans,
    entities,
    ids_and_words,
    split_tag,
    tags_of,
    windows,
)
from transformer.text.inputs import as_unicode
from transformer.training.data import Rows, hold_out, paired_rows
from transformer.training.losses import UNSCORED

from .encoder_task import EncoderTask
from .estimator import finite

TEXTS_AT_ONCE = 256


class TokenClassifier(EncoderTask):
    """Finds entities, such as names and places. Make one by `from_pretrained`.

    A text of more than `max_seq_len` tokens is read in windows that overlap. The other options are
    for `fit`.
    """

    _HEAD, _PURPOSE = TOKENS, "entity"

    def predict(self, texts: Iterable[str]) -> list[list[dict[str, Any]]]:
        """For each text, its entities: {"text", "label", "start", "end", "score"}.

        An entity is made of whole words, and is text[start:end]. Each word has the likeliest tag
        of its first token, and the score is the mean of those tags' probabilities.
        """
        model, listed = self._headed_model(), as_unicode(texts)
        parts = (listed[i : i + TEXTS_AT_ONCE] for i in range(0, len(listed), TEXTS_AT_ONCE))
        return [found for part in parts for found in self._entities(model, part)]

    def fit(
        self,
        texts: Iterable[str],
        entities: Iterable[Any],
        *,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[Any]] | None = None,
        warm_start: bool | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TokenClassifier":
        """Tune on each text's list of entities: (start, end, label), or dicts as `predict` gives.

        The head is kept if it knows every label, and is otherwise new. The keywords are
        `TextClassifier.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose) as job:
            sides = hold_out(_annotated(texts, entities), validation, job.generator, _annotated)
            twin = self._start(warm_start, job, lora)
            labels = {span.label for side in sides if side for row in side[1] for span in row}
            known = {split_tag(tag)[1] for tag in twin.labels_}
            if OUTSIDE not in known or not labels <= known:
                if warm_start and known:
                    raise ValueError(
                        f"warm_start keeps the head, which has no tag for "
                        f"{min((labels | {OUTSIDE}) - known)!r}; fit without it"
                    )
                if not labels:
                    raise ValueError("no text has an entity, so there is nothing to learn")
                tags = [f"{place}-{label}" for label in sorted(labels) for place in "BI"]
                twin.labels_ = [OUTSIDE, *tags]
                set_new_head(twin.model, twin._source, TOKENS, len(tags) + 1, job.generator)
            rows, held_out = (side and twin._tagged(*side) for side in sides)
            self._tune_on(twin, job, rows, held_out, epochs, lora)
        return self

    def score(self, texts: Iterable[str], entities: Iterable[Any]) -> float:
        """F1 over the entities. One is right if its start, end and label all are."""
        listed, spans = _annotated(texts, entities)
        true = {(row, span) for row, own in enumerate(spans) for span in own}
        found = {
            (row, Span(each["start"], each["end"], each["label"]))
            for row, own in enumerate(self.predict(listed))
            for each in own
        }
        return 2 * len(true & found) / (len(true) + len(found)) if true or found else 1.0

    def _entities(self, model: Any, texts: list[str]) -> Iterator[list[dict[str, Any]]]:
        read = list(map(self._cut, texts))
        logits = finite(model.score([row for _, rows in read for _, row in rows]))
        start = len(self._reader.uncut.marks[0])  # of a window's own text, among the logits
        for text, (words, rows) in zip(texts, read, strict=True):
            parts = [Matrix.zeros(0, model.num_classes, dtype=logits.dtype)]
            for (whole, own), row in rows:
                parts.append(logits[start + own.start - whole.start :][: len(own)])
                start += len(row)
            probs = nn.softmax(concatenate(parts).take([word.token for word in words], axis=0))
            tags = [self.labels_[i] for i in probs.argmax(axis=1)]
            yield entities(text, words, tags, probs.max(axis=1).tolist())

    def _cut(self, text: str) -> tuple[list[Word], list[tuple[Window, list[int]]]]:
        """A text's words, and each of its windows with the row of ids that the model reads."""
        pieces = self._reader.uncut
        (ids, words), (opening, closing) = ids_and_words(pieces, text), pieces.marks
        cuts = windows(len(ids), self._reader.limit - len(opening) - len(closing))
        return words, [
            (cut, opening + ids[cut.read.start : cut.read.stop] + closing) for cut in cuts
        ]

    def _tagged(self, texts: list[str], spans: list[list[Span]]) -> Rows:
        """Each word is scored once, at its first token."""
        x, y, widened = [], [], 0
        opening, numbers = self._reader.uncut.marks[0], {t: i for i, t in enumerate(self.labels_)}
        for text, own_spans in zip(texts, spans, strict=True):
            words, rows = self._cut(text)
            tags, inexact = tags_of(words, own_spans, self.labels_)
            by_token = {word.token: numbers[tag] for word, tag in zip(words, tags, strict=True)}
            widened += inexact
            for (whole, own), row in rows:
                places = range(whole.start - len(opening), whole.start - len(opening) + len(row))
                if any(place in by_token for place in own):
                    x.append(row)
                    y.append([by_token.get(i, UNSCORED) if i in own else UNSCORED for i in places])
        if not x:
            raise ValueError("every text is empty")
        if widened:
            warn(f"{widened} entities begin or end inside a word, and were widened to whole words")
        return x, y

    def _files(self, model: Any, source: dict[str, Any]) -> dict[str, Any]:
        return encoder_files(model, self._reader, source, TOKENS, self.labels_)


def _annotated(texts: Any, entities: Any, prefix: str = "") -> tuple[list[str], list[list[Span]]]:
    names = f"{prefix}texts", f"{prefix}entities"
    texts, given = paired_rows(as_unicode(texts, name=names[0]), entities, names)
    return texts, [as_spans(own, texts[row], row) for row, own in enumerate(given)]
