"""The commands in which a model answers: predict, generate and chat."""

import json as jsonlib
import sys
from collections.abc import Iterator
from typing import Any

from fwmatrix import Generator
from transformer.core import Json
from transformer.tasks.answers import USES, answers, use_of, without_blanks
from transformer.tasks.cross_encoder import CrossEncoder
from transformer.tasks.generator import TextGenerator
from transformer.tasks.replies import Reply
from transformer.tasks.reply_stream import ReplyStream
from transformer.text.conversation import Conversation
from transformer.text.terminal import spelled_out

from .flags import TEXTS, refuse, taken
from .inputs import batches_of_pairs, batches_of_texts, rows_as_lines, texts_or_conversations
from .loading import open_task
from .outputs import one_line, show


def predict(model: str, file: str = "-", json: bool = False, **options: Any) -> None:
    """Answer each line, or each row of a table, with a line: a label, a translation or the like."""
    task = open_task(model, options, *USES)
    layout = taken(options, f"query {TEXTS}" if isinstance(task, CrossEncoder) else TEXTS)
    own = _with_one_generator(taken(options, use_of(task).keywords))
    refuse(options, f"is not for a {type(task).__name__}")
    read = batches_of_pairs if isinstance(task, CrossEncoder) else batches_of_texts
    batches = (texts_or_conversations if isinstance(task, TextGenerator) else read)(file, layout)
    if isinstance(batches, list):
        _show_replies(task, batches, json, own)
        return
    for batch in batches:
        with rows_as_lines(without_blanks(batch)):
            found = answers(task, batch, **own)
        for answer in found:
            show(jsonlib.dumps(answer) if json else _plain(answer))
        sys.stdout.flush()


def _show_replies(task: TextGenerator, talks: list[Conversation], json: bool, own: Json) -> None:
    """One that ends with the assistant's message gets another in its place."""
    asked = [talk[:-1] if talk[-1]["role"] == "assistant" else talk for talk in talks]
    for reply in task.chat(asked, **own):
        if json:
            show(jsonlib.dumps({"reply": reply, "tool_calls": reply.tool_calls}))
        else:
            calls = [jsonlib.dumps(call["function"]) for call in reply.tool_calls]
            show(one_line(" ".join(filter(None, [reply, *calls]))))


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
        if reply.finish_reason == "length":
            is_asked = reply.usage.completion_tokens == options.get("max_new_tokens")
            cause = "--max-new-tokens asks" if is_asked else "the conversation fills the window"
            note = f"the reply was cut at {reply.usage.completion_tokens} tokens, as {cause}"
            print(f"warning: {note}", file=sys.stderr)
        messages.append({"role": "assistant", "content": reply})


def _turns(layout: Json) -> Iterator[str]:
    def invite() -> None:
        print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)

    invite()
    batches = (batches_of_texts if sys.stdin.isatty() else texts_or_conversations)("-", layout)
    if isinstance(batches, list):
        raise ValueError("chat reads a turn from each line; predict replies to whole conversations")
    for batch in batches:
        yield from without_blanks(batch).values()
        invite()


def _shown(stream: ReplyStream) -> Reply:
    """Prints it as it comes. Reasoning is no result, and goes to standard error."""
    is_thinking = False
    for delta in stream.deltas():
        if delta.reasoning:
            is_thinking = True
            aside = spelled_out(delta.reasoning, keep_layout=True)
            print(aside, end="", file=sys.stderr, flush=True)
        if delta.content and is_thinking:
            is_thinking = False
            print(end="\n\n", file=sys.stderr, flush=True)
        show(delta.content, end="")
        sys.stdout.flush()
    print(flush=True)
    return stream.reply
