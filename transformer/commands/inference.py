"""The commands in which a model answers: predict, generate and chat."""

import json as jsonlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fwmatrix import Generator
from transformer.core import Json
from transformer.tasks.classifier import TextClassifier
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator
from transformer.tasks.sentence_encoder import SentenceEncoder
from transformer.tasks.token_classifier import TokenClassifier
from transformer.tasks.translator import Translator

from .files import batches_of_lines, rows_as_lines
from .flags import SAMPLING, refuse, taken
from .loading import open_task

Answers = Iterable[Json]  # for each line; plain output shows only the first value


def _labels(task: TextClassifier, lines: list[str], json: bool, **options: Any) -> Answers:
    labels, probs = task._predict(lines, **options)
    answers = [
        {"label": label} for label in (labels if isinstance(labels, list) else labels.tolist())
    ]
    for answer, row in zip(answers, probs if json else (), strict=False):
        answer["probabilities"] = dict(zip(task.classes_.tolist(), row.tolist(), strict=True))
    return answers


def _translations(task: Translator, lines: list[str], _: bool, **options: Any) -> Answers:
    return ({"translation": text} for text in task.translate(lines, **options))


def _continuations(task: TextGenerator, lines: list[str], _: bool, **options: Any) -> Answers:
    return ({"continuation": text} for text in task.generate(lines, **options))


def _entities(task: TokenClassifier, lines: list[str], json: bool) -> Answers:
    for found in task.predict(lines):
        yield {"entities": found if json else [f"{e['label']}: {e['text']}" for e in found]}


def _scores(task: CrossEncoder, lines: list[str], _: bool) -> Answers:
    pairs: list[Any] = [tuple(line.split("\t", 1)) for line in lines]
    for row, pair in enumerate(pairs):
        if len(pair) < 2:
            raise ValueError(f"row {row} (counting from 0) needs a query, a tab and a passage")
    return ({"score": score} for score in task.predict(pairs).tolist())


def _vectors(task: SentenceEncoder, lines: list[str], _: bool) -> Answers:
    return ({"vector": vector} for vector in task.encode(lines).tolist())


# Each task's answers, and the flags that concern them.
_ANSWERS: dict[type, tuple[Callable[..., Answers], str]] = {
    TextClassifier: (_labels, "threshold unknown"),
    Translator: (_translations, "beam_size max_new_tokens"),
    TextGenerator: (_continuations, SAMPLING),
    TokenClassifier: (_entities, ""),
    CrossEncoder: (_scores, ""),
    SentenceEncoder: (_vectors, ""),
}


def predict(
    model: str, file: str = "-", json: bool = False, encoding: str = "utf-8-sig", **options: Any
) -> None:
    """Write a line for each line: its label, translation, continuation, entities or score."""
    task = open_task(model, options, *_ANSWERS)
    answer, keywords = next(row for kind, row in _ANSWERS.items() if isinstance(task, kind))
    own = _with_one_generator(taken(options, keywords))
    refuse(options, f"is not for a {type(task).__name__}")
    for first, lines in batches_of_lines(file, encoding):
        with rows_as_lines(first):
            for found in answer(task, lines, json, **own):
                print(jsonlib.dumps(found) if json else _one_line(next(iter(found.values()))))
        sys.stdout.flush()


def _one_line(value: Any) -> str:
    cells = value if isinstance(value, list) else [] if value is None else [value]
    return "\t".join(" ".join(str(cell).splitlines()) for cell in cells)


def _with_one_generator(options: Json) -> Json:
    """So that a seed does not give each batch or turn the same draws."""
    return options | {"seed": Generator(options["seed"])} if "seed" in options else options


def generate(model: str, prompt: str = "", **options: Any) -> None:
    """Write on from a prompt."""
    pieces = open_task(model, options, TextGenerator).stream(prompt, **options)
    print(prompt, end="")
    _shown(pieces)


def chat(model: str, system: str | None = None, prompt: str | None = None, **options: Any) -> None:
    """Hold a conversation, a line for each turn. With --prompt, answer that and exit."""
    task = open_task(model, options, TextGenerator)
    _ = task._value.template  # so that a model without one is refused before anything is typed
    messages = [] if system is None else [{"role": "system", "content": system}]
    options = _with_one_generator(options)
    for turn in _turns() if prompt is None else [prompt]:
        messages.append({"role": "user", "content": turn})
        reply = _shown(task.chat(messages, stream=True, **options))
        messages.append({"role": "assistant", "content": reply})


def _turns() -> Iterator[str]:
    def invite() -> None:
        print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)

    invite()
    for _, lines in batches_of_lines("-", "utf-8-sig"):
        yield from filter(str.strip, lines)
        invite()


def _shown(pieces: Iterable[str]) -> str:
    """Prints them as they come, and returns their text."""
    text = ""
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print(flush=True)
    return text
