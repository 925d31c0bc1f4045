"""Any task's answer to each text, as the JSON that the command and the server give."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from transformer.core import Json

from .classifier import TextClassifier
from .cross_encoder import CrossEncoder
from .generator import TextGenerator
from .sentence_encoder import SentenceEncoder
from .token_classifier import TokenClassifier
from .translator import Translator

_ROW = re.compile(r"row (\d+)(?: of the \w+)? \(counting from 0\)")


def _labels(task: TextClassifier, texts: list[str], **options: Any) -> Iterable[Json]:
    labels, probs = task._predict(texts, **options)
    listed = labels if isinstance(labels, list) else labels.tolist()
    classes = task.classes_.tolist()
    for label, row in zip(listed, probs.tolist(), strict=True):
        yield {"label": label, "probabilities": dict(zip(classes, row, strict=True))}


def _translations(task: Translator, texts: list[str], **options: Any) -> Iterable[Json]:
    return ({"translation": text} for text in task.translate(texts, **options))


def _continuations(task: TextGenerator, texts: list[str], **options: Any) -> Iterable[Json]:
    return ({"continuation": text} for text in task.generate(texts, **options))


def _entities(task: TokenClassifier, texts: list[str]) -> Iterable[Json]:
    return ({"entities": found} for found in task.predict(texts))


def _scores(task: CrossEncoder, texts: list[str]) -> Iterable[Json]:
    pairs: list[Any] = [tuple(text.split("\t", 1)) for text in texts]
    for row, pair in enumerate(pairs):
        if len(pair) < 2:
            raise ValueError(f"row {row} (counting from 0) needs a query, a tab and a passage")
    return ({"score": score} for score in task.predict(pairs).tolist())


def _vectors(task: SentenceEncoder, texts: list[str]) -> Iterable[Json]:
    return ({"vector": vector} for vector in task.encode(texts).tolist())


class Use(NamedTuple):
    answers: Callable[..., Iterable[Json]]
    blank: Json  # the answer for a blank text, which the model never sees
    keywords: str = ""  # the options that concern it


_PENALTIES = "repetition_penalty presence_penalty frequency_penalty logit_bias"
SAMPLING = f"max_new_tokens temperature top_k top_p min_p {_PENALTIES} seed"
USES: dict[type, Use] = {
    TextClassifier: Use(_labels, {"label": None, "probabilities": {}}, "threshold unknown"),
    Translator: Use(_translations, {"translation": ""}, "beam_size max_new_tokens"),
    TextGenerator: Use(_continuations, {"continuation": ""}, SAMPLING),
    TokenClassifier: Use(_entities, {"entities": []}),
    CrossEncoder: Use(_scores, {"score": None}),
    SentenceEncoder: Use(_vectors, {"vector": None}),
}


def use_of(task: object) -> Use:
    return next(use for kind, use in USES.items() if isinstance(task, kind))


def answers(task: object, texts: Mapping[int, str], **options: object) -> list[Json]:
    """One for each of the numbered texts. An error's row counts those `without_blanks`."""
    use, filled = use_of(task), without_blanks(texts)
    found = use.answers(task, list(filled.values()), **options) if filled else ()
    by_number = dict(zip(filled, found, strict=True))
    return [by_number.get(number, use.blank) for number in texts]


def without_blanks(texts: Mapping[int, str]) -> dict[int, str]:
    return {number: text for number, text in texts.items() if text.strip()}


def with_rows_named(message: object, name: Callable[[int], str]) -> str:
    """A task's errors and warnings count the rows that it was given, which the user never saw."""
    return _ROW.sub(lambda found: name(int(found[1])), str(message))
