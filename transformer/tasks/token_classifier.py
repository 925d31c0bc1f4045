"""From texts to the entities that they name."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from fwmatrix import Generator, Matrix, concatenate, nn
from transformer.core import FilePath, Json
from transformer.models.long_texts import Windows
from transformer.pretrained.encoders import encoder_files
from transformer.pretrained.family import TOKENS
from transformer.text.encoder_tokenizer import EncoderTokenizer
from transformer.text.entities import (
    OUTSIDE,
    Entity,
    Span,
    Word,
    as_spans,
    entities,
    ids_and_words,
    split_tag,
    tags_of,
)
from transformer.text.inputs import as_unicode
from transformer.text.labels import Label, known_spellings, label_key, usual_spellings
from transformer.text.windows import Window, windows
from transformer.training import UNSCORED, Objective, Rows, hold_out, paired_rows

from .encoder_task import EncoderTask, FittedEncoder, with_new_head
from .task import finite

TEXTS_AT_ONCE = 256


class TokenClassifier(EncoderTask):
    """Finds entities, such as names and places. Make one by `from_pretrained`.

    A text of more than `max_seq_len` tokens is read in windows that overlap. The other options are
    for `fit`.
    """

    _HEAD, _PURPOSE = TOKENS, "entity"

    def predict(self, texts: Iterable[str]) -> list[list[Entity]]:
        """For each text, its entities: {"text", "label", "start", "end", "score"}.

        An entity is made of whole words, and is text[start:end]. Each word has the likeliest tag
        of its first token, and the score is the mean of those tags' probabilities.
        """
        fitted, listed = self._with_head(), as_unicode(texts)
        parts = (listed[i : i + TEXTS_AT_ONCE] for i in range(0, len(listed), TEXTS_AT_ONCE))
        return [found for part in parts for found in _entities(fitted, part)]

    def fit(
        self,
        texts: Iterable[str],
        entities: Iterable[object],
        *,
        minutes: float | None = None,
        epochs: int | None = None,
        lora: int | None = None,
        validation: float | tuple[Iterable[str], Iterable[object]] | None = None,
        warm_start: bool | None = None,
        checkpoint: FilePath | None = None,
        distributed: bool = False,
        verbose: bool | None = None,
    ) -> "TokenClassifier":
        """Tune on each text's list of entities: (start, end, label), or dicts as `predict` gives.

        The head is kept if it knows every label, and is otherwise new. The keywords are
        `TextClassifier.fit`'s.
        """
        with self._job(checkpoint, distributed, verbose, minutes) as job:
            sides = hold_out(_annotated(texts, entities), validation, job.generator, _annotated)
            labels = [span.label for side in sides if side for row in side[1] for span in row]
            prepare = partial(self._prepared, labels, bool(warm_start), job.generator)
            start = self._start(job, sides[0], warm_start, lora, prepare)
            spellings = known_spellings(labels, _classes(start))
            rows = [
                side and _tagged(start, side[0], _respelled(side[1], spellings)) for side in sides
            ]
            self._tune(job, start, start.model, rows, minutes, epochs, lora, Objective())
        return self

    def score(self, texts: Iterable[str], entities: Iterable[object]) -> float:
        """F1 over the entities. One is right if its start, end and label all are."""
        listed, spans = _annotated(texts, entities)
        labels = [span.label for own in spans for span in own]
        spellings = known_spellings(labels, _classes(self._with_head()), allow_new=True)
        true = {(row, span) for row, own in enumerate(_respelled(spans, spellings)) for span in own}
        found = {
            (row, Span(each["start"], each["end"], each["label"]))
            for row, own in enumerate(self.predict(listed))
            for each in own
        }
        return 2 * len(true & found) / (len(true) + len(found)) if true or found else 1.0

    def _token_counts(self, texts: list[str]) -> list[int]:
        return self._value.tokenizer.uncut.count(texts)  # its max_seq_len cuts nothing

    def _prepared(
        self, labels: list[str], warm_start: bool, seed: Generator, base: FittedEncoder | None
    ) -> FittedEncoder:
        base = self._required(base)
        known = set(map(label_key, _classes(base)))
        missing = {label for label in labels if label_key(label) not in known}
        if not missing and OUTSIDE in base.labels:
            return base
        if warm_start and base.labels:
            raise ValueError(
                f"warm_start keeps the head, which has no tag for {min(missing or [OUTSIDE])!r}; "
                "fit without it"
            )
        if not labels:
            raise ValueError("no text has an entity, so there is nothing to learn")
        classes = sorted(set(usual_spellings(labels).values()))
        tags = [f"{place}-{label}" for label in classes for place in "BI"]
        return with_new_head(base, TOKENS, [OUTSIDE, *tags], seed)

    def _files(self, fitted: FittedEncoder) -> Json:
        return encoder_files(fitted.model, fitted.tokenizer, fitted.source, TOKENS, fitted.labels)


def _classes(fitted: FittedEncoder) -> list[str]:
    """The labels that its tags stand for."""
    return sorted({split_tag(str(tag))[1] for tag in fitted.labels if tag != OUTSIDE})


def _respelled(spans: list[list[Span]], spellings: Mapping[Label, Label]) -> list[list[Span]]:
    return [[span._replace(label=str(spellings[span.label])) for span in own] for own in spans]


def _entities(fitted: FittedEncoder, texts: list[str]) -> Iterator[list[Entity]]:
    read = [_cut(fitted.tokenizer, text) for text in texts]
    logits = finite(Windows(row for _, rows in read for _, row in rows).run(fitted.model._logits))
    start = len(fitted.tokenizer.uncut.prefix_ids)  # of a window's own text, among the logits
    for text, (words, rows) in zip(texts, read, strict=True):
        parts = [Matrix.zeros(0, len(fitted.labels), dtype=logits.dtype)]
        for (whole, own), row in rows:
            parts.append(logits[start + own.start - whole.start :][: len(own)])
            start += len(row)
        probs = nn.softmax(concatenate(parts).take([word.token for word in words], axis=0))
        tags = [str(fitted.labels[i]) for i in probs.argmax(axis=1)]
        yield entities(text, words, tags, probs.max(axis=1).tolist())


def _cut(
    tokenizer: EncoderTokenizer, text: str
) -> tuple[list[Word], list[tuple[Window, list[int]]]]:
    """A text's words, and each of its windows with the row of ids that the model reads."""
    ids, words = ids_and_words(tokenizer.uncut, text)
    prefix, suffix = tokenizer.uncut.prefix_ids, tokenizer.uncut.suffix_ids
    cuts = windows(len(ids), tokenizer.limit - len(prefix) - len(suffix))
    return words, [(cut, prefix + ids[cut.read.start : cut.read.stop] + suffix) for cut in cuts]


def _tagged(fitted: FittedEncoder, texts: list[str], spans: list[list[Span]]) -> Rows:
    """Each word is scored once, at its first token."""
    x, y = [], []
    known, skipped = list(map(str, fitted.labels)), len(fitted.tokenizer.uncut.prefix_ids)
    for number, (text, own_spans) in enumerate(zip(texts, spans, strict=True)):
        words, rows = _cut(fitted.tokenizer, text)
        tags = tags_of(words, own_spans, known, number)
        by_token = {word.token: known.index(tag) for word, tag in zip(words, tags, strict=True)}
        for (whole, own), row in rows:
            places = range(whole.start - skipped, whole.start - skipped + len(row))
            if any(place in by_token for place in own):
                x.append(row)
                y.append([by_token.get(i, UNSCORED) if i in own else UNSCORED for i in places])
    if not x:
        raise ValueError("every text is empty")
    return x, y


def _annotated(
    texts: Iterable[str], entities: Iterable[object], prefix: str = ""
) -> tuple[list[str], list[list[Span]]]:
    names = f"{prefix}texts", f"{prefix}entities"
    texts, spans = paired_rows(as_unicode(texts, name=names[0]), entities, names)
    return texts, [as_spans(own, texts[row], row) for row, own in enumerate(spans)]
