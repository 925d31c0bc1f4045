"""The commands in which a model answers: predict, generate and chat."""

import json as jsonlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from fwmatrix import Generator
from transformer.core import Json
from transformer.tasks.answers import USES, answers, use_of, without_blanks
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator

from .flags import TEXTS, refuse, taken
from .inputs import batches_of_pairs, batches_of_texts, rows_as_lines
from .loading import open_task
from .outputs import one_line, show


def predict(model: str, file: str = "-", json: bool = False, **options: Any) -> None:
    """Answer each line, or each row of a table, with a line: a label, a translation or the like."""
    task = open_task(model, options, *USES)
    if isinstance(task, CrossEncoder):
        batches = batches_of_pairs(file, taken(options, f"query {TEXTS}"))
    else:
        batches = batches_of_texts(file, taken(options, TEXTS))
    own = _with_one_generator(taken(options, use_of(task).keywords))
    refuse(options, f"is not for a {type(task).__name__}")
    for batch in batches:
        with rows_as_lines(without_blanks(batch)):
            found = answers(task, batch, **own)
        for answer in found:
            show(jsonlib.dumps(answer) if json else _plain(answer))
        sys.stdout.flush()


def _plain(answer: Json) -> str:
    """Its first value. Tabs part labels or entities, so one within them is spelled out."""
    key, value = next(iter(answer.items()))
    if key in ("translation", "continuation"):
        return one_line(value)
    if key == "entities":
        value = [f"{entity['label']}: {entity['text']}" for entity in value]
    cells = value if isinstance(value, list) else [] if value is None else [value]
    return "\t".join(one_line(cell).replace("\t", "\\t") for cell in cells)


def _with_one_generator(options: Json) -> Json:
    """So that a seed does not give each batch or turn the same draws."""
    return options | {"seed": Generator(options["seed"])} if "seed" in options else options


def generate(model: str, prompt: str = "", **options: Any) -> None:
    """Write on from a prompt."""
    pieces = open_task(model, options, TextGenerator).stream(prompt, **options)
    show(prompt, end="")
    _shown(pieces)


def chat(model: str, system: str | None = None, prompt: str | None = None, **options: Any) -> None:
    """Hold a conversation, a line for each turn. With --prompt, answer that and exit."""
    task = open_task(model, options, TextGenerator)
    _ = task._value.template  # so that a model without one is refused before anything is typed
    turns = _turns(taken(options, "encoding")) if prompt is None else [prompt]
    refuse(taken(options, "encoding"), "is for standard input, which --prompt leaves unread")
    messages = [] if system is None else [{"role": "system", "content": system}]
    options = _with_one_generator(options)
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        reply = _shown(task.chat(messages, stream=True, **options))
        messages.append({"role": "assistant", "content": reply})


def _turns(layout: Json) -> Iterator[str]:
    def invite() -> None:
        print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)

    invite()
    for batch in batches_of_texts("-", layout):
        yield from without_blanks(batch).values()
        invite()


def _shown(pieces: Iterable[str]) -> str:
    """Prints them as they come, and returns their text."""
    text = ""
    for piece in pieces:
        show(piece, end="")
        sys.stdout.flush()
        text += piece
    print(flush=True)
    return text
