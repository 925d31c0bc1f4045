"""Parting what a chat model writes into its reasoning, its content and its calls of tools."""

import json
import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from transformer.core import Json

from .stops import possible_start

THINK, END_THINK = "<think>", "</think>"


class CallForm(NamedTuple):
    """A call is {"name": ..., `key`: ...} between two markers. In a form with no `closing`, a call
    that begins the answer or follows another may leave out its `opening`."""

    opening: str
    closing: str
    key: str


QWEN = CallForm("<tool_call>", "</tool_call>", "arguments")
LLAMA = CallForm("<|python_tag|>", "", "parameters")


def call_form(template: str) -> CallForm | None:
    """The one that a template's source teaches. Some put XML between Qwen's markers."""
    if QWEN.opening in template:
        return None if "<function=" in template or "<arg_key>" in template else QWEN
    return LLAMA if LLAMA.opening in template or re.search(r'"parameters\\?":', template) else None


class Call(NamedTuple):
    name: str
    arguments: Json


@dataclass
class Parts:
    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)


class ReplyParser:
    """Takes a reply in any chunks, and holds back only what may yet become a marker or a call.

    White space around the reasoning and the calls is dropped. A call that cannot be read, or that
    names none of the `tools`, stays in the content as it was written.
    """

    def __init__(
        self,
        *,
        may_think: bool = False,
        is_thinking: bool = False,
        form: CallForm | None = None,
        tools: Collection[str] = (),
        most_calls: float = math.inf,
    ) -> None:
        self._form, self._tools, self._calls_left = form, tools, most_calls
        self._state = self._reasoning if is_thinking else self._start if may_think else self._answer
        self._held, self._parts, self._has_ended = "", Parts(), False
        self._has_reasoning = self._has_content = self._follows_marker = False

    @property
    def is_done(self) -> bool:
        """Whether it has read as many calls as it may."""
        return not self._calls_left

    def take(self, chunk: str, is_last: bool = False) -> Parts:
        self._held, self._parts, self._has_ended = self._held + chunk, Parts(), is_last
        while self._held and not self.is_done and self._state():
            pass
        return self._parts

    # Each state reads what it can, and says whether the next one should go on.

    def _start(self) -> bool:
        text = self._held.lstrip()
        if text.startswith(THINK):
            self._held, self._state = text.removeprefix(THINK), self._reasoning
        elif self._may_become(THINK, text):
            return False
        else:
            self._state = self._answer
        return True

    def _reasoning(self) -> bool:
        if not self._has_reasoning:
            self._held = self._held.lstrip()
        text, is_found = self._until(END_THINK)
        self._parts.reasoning += text if is_found or not self._has_ended else text.rstrip()
        self._has_reasoning |= bool(text)
        if is_found:
            self._held = self._held.lstrip().removeprefix(END_THINK)
            self._state, self._follows_marker = self._answer, True
        return is_found

    def _answer(self) -> bool:
        """Where content or a call may begin."""
        form, text = self._form, self._held.lstrip()
        if self._follows_marker and not self._has_content:
            self._held = text
        if not text and self._follows_marker:
            return False
        if form is None or form.closing:
            self._state = self._content
        elif text.lstrip(";, \n").startswith((form.opening, "{")):
            self._state = self._bare_call
        elif self._may_become(form.opening, text.lstrip(";, \n")):
            return False
        else:
            self._state = self._content
        return True

    def _content(self) -> bool:
        if form := self._form:
            text, is_found = self._until(form.opening)
        else:
            text, is_found, self._held = self._held, False, ""
        self._parts.content += text
        self._has_content |= bool(text)
        if form and is_found:
            self._state = self._marked_call if form.closing else self._bare_call
        return is_found

    def _marked_call(self) -> bool:
        text = self._held
        start = text.index(QWEN.opening) + len(QWEN.opening)
        for closing in re.finditer(QWEN.closing, text):
            if not _ends_in_string(body := text[start : closing.start()]):
                return self._read_call(body, closing.end())
        return self._has_ended and self._read_call(text[start:], len(text))

    def _bare_call(self) -> bool:
        text = self._held.lstrip().lstrip(";, \n").removeprefix(LLAMA.opening).lstrip()
        start = "".join(text[:40].split())
        if any(key.startswith(start[: len(key)]) for key in _FIRST_KEYS):
            try:
                end = json.JSONDecoder().raw_decode(text)[1]
                return self._read_call(text[:end], len(self._held) - len(text) + end)
            except (ValueError, RecursionError):
                if not self._has_ended:
                    return False
        return self._read_call("", len(self._held) - len(text))

    def _may_become(self, marker: str, text: str) -> bool:
        return not self._has_ended and marker.startswith(text)

    def _until(self, marker: str) -> tuple[str, bool]:
        """Takes the text that surely comes before the marker and the white space that leads to it,
        and says whether the marker is there."""
        at = self._held.find(marker)
        if at < 0 and self._has_ended:
            text = self._held
        else:
            text = self._held[: at if at >= 0 else possible_start(self._held, marker)].rstrip()
        self._held = self._held[len(text) :]
        return text, at >= 0

    def _read_call(self, body: str, end: int) -> bool:
        """`end` is where the call and its markers end, in the text that is held."""
        call = _call_in(body)
        if call is not None and call.name in self._tools:
            self._parts.calls.append(call)
            self._calls_left -= 1
            self._state, self._follows_marker = self._answer, True
        else:
            self._parts.content += self._held[:end]
            self._state, self._has_content = self._content, True
        self._held = self._held[end:]
        return True


_FIRST_KEYS = [f'{{"{key}"' for key in ("name", "type", QWEN.key, LLAMA.key)]


def _ends_in_string(text: str) -> bool:
    """A closing marker there is part of an argument. No string of JSON spans two lines."""
    return re.sub(r"\\.", "", text.rpartition("\n")[2]).count('"') % 2 == 1


def _call_in(text: str) -> Call | None:
    """Models mix up the two keys, and may write the arguments as a string of JSON."""
    try:
        found = strict_json(text)
        if not isinstance(found, dict) or not isinstance(name := found.pop("name", None), str):
            return None
        arguments = found.pop(QWEN.key) if QWEN.key in found else found.pop(LLAMA.key, {})
        arguments = strict_json(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return None
    is_whole = found in ({}, {"type": "function"})
    return Call(name, arguments) if is_whole and isinstance(arguments, dict) else None


def strict_json(text: str) -> object:
    """Refuses what `json.loads` would lose or could not write back: a key that is repeated, a
    number that is not finite, or half of a pair of surrogates."""
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it repeats the key {key!r:.60}")
    return found
