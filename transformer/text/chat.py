"""Conversations, and the template that writes one out as its model was trained to read it."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias

from transformer.core import require, shared_length

from .inputs import as_unicode
from .subwords import SubwordTokenizer

Conversation: TypeAlias = Sequence[Mapping[str, Any]]


def is_conversation(value: object) -> bool:
    """As against a list of conversations, or of texts."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Mapping)


def as_conversation(messages: Any) -> Conversation:
    """A string is the user's first message."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if isinstance(messages, list | tuple) and not messages:
        raise ValueError("the conversation is empty")
    if not is_conversation(messages):
        raise TypeError(
            'a conversation is a string, or a list such as [{"role": "user", "content": "Hello"}], '
            f"not {messages!r:.60}"
        )
    for number, message in enumerate(messages):
        is_whole = isinstance(message, Mapping) and isinstance(message.get("role"), str)
        if not is_whole or not (isinstance(message.get("content"), str) or "tool_calls" in message):
            raise ValueError(
                f'message {number} (counting from 0) needs a "role" and a "content" that are '
                f"strings, but it is {message!r:.80}"
            )
    return list(messages)


class ChatTemplate:
    """A checkpoint's Jinja templates by name, and the special tokens that they may use."""

    def __init__(self, named: dict[str, str], tokens: dict[str, str]) -> None:
        self._named, self._tokens = named, tokens

    def render(
        self, messages: Conversation, opens_reply: bool, options: Mapping[str, object]
    ) -> str:
        name = "tool_use" if options.get("tools") and "tool_use" in self._named else "default"
        usual = {"tools": None, "documents": None, "add_generation_prompt": opens_reply}
        require("jinja2")
        try:
            template = _compiled(self._named[name])
            text = template.render(usual | self._tokens | dict(options), messages=messages)
        except Exception as error:  # a template is a program, and may fail in any way
            raise ValueError(f"the chat template fails on this conversation: {error}") from None
        return as_unicode([text], name="conversation")[0]

    def prompt(
        self, tokenizer: SubwordTokenizer, messages: Conversation, options: Mapping[str, object]
    ) -> list[int]:
        """The ids before the reply. The template writes any start token itself."""
        text = self.render(messages, True, options)
        _check_known(tokenizer, messages)
        return tokenizer.encode([text])[0]

    def examples(
        self,
        tokenizer: SubwordTokenizer,
        messages: Conversation,
        ends: Collection[int],
        options: Mapping[str, object],
    ) -> list[tuple[list[int], list[range]]]:
        """Rows of ids, each with the places of the assistant's own, up to its end tokens.

        There is one row, unless the template rewrites earlier turns as the conversation grows.
        """
        rows: list[tuple[list[int], list[range]]] = []
        for turn in range(1, len(messages)):
            if messages[turn]["role"] != "assistant":
                continue
            (ids,) = tokenizer.encode([self.render(messages[: turn + 1], False, options)])
            _check_known(tokenizer, [messages[turn]])
            start = shared_length(self.prompt(tokenizer, messages[:turn], options), ids)
            stop = next((i + 1 for i in range(start, len(ids)) if ids[i] in ends), len(ids))
            goes_on = rows and ids[: len(rows[-1][0])] == rows[-1][0]
            rows.append((ids[:stop], [*(rows.pop()[1] if goes_on else ()), range(start, stop)]))
        return rows


def _check_known(tokenizer: SubwordTokenizer, messages: Conversation) -> None:
    contents = (message.get("content") for message in messages)
    tokenizer.check_known("".join(c for c in contents if isinstance(c, str)), "conversation")


@lru_cache(maxsize=8)
def _compiled(source: str) -> Any:
    """With the settings and the helpers that published templates count on."""

    class Generation(require("jinja2.ext").Extension):  # type: ignore[misc]
        """{% generation %} only marks the assistant's words."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment.from_string(source)


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter would escape it for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
