"""The template that writes a conversation out, as its model was trained to read it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

from transformer.core import Json, check_choice, require, shared_length

from .controls import ControlTokens, new_mark, unescaped
from .conversation import REASONING, Conversation, as_conversation
from .inputs import checked_size
from .subwords import SubwordTokenizer

Options: TypeAlias = Mapping[str, object]
Example: TypeAlias = tuple[list[int], list[range]]  # ids, and the places of those to learn

_MARK = new_mark()  # shows where a template puts a text
_USUAL_ROLES = "system", "user", "assistant", "tool"
_THOUGHT = re.compile(r"(\s*<think>)?(.*?)(?:(</think>)(.*))?", re.DOTALL)
_CONTROLS: WeakKeyDictionary[SubwordTokenizer, dict[str, ControlTokens]] = WeakKeyDictionary()


class ChatTemplate:
    """A checkpoint's Jinja templates by name, and the special tokens that they may use."""

    def __init__(self, named: dict[str, str], tokens: dict[str, str]) -> None:
        self._named, self._tokens = named, tokens

    def source(self, conversation: Conversation, options: Options | None = None) -> str:
        """The Jinja text for this conversation. The option "chat_template" names another."""
        usual = "tool_use" if conversation.tools and "tool_use" in self._named else "default"
        name: Any = (options or {}).get("chat_template") or usual
        check_choice(
            'the template\'s name, which the option "chat_template" gives,', name, self._named
        )
        return self._named[name]

    def prompt(
        self,
        tokenizer: SubwordTokenizer,
        conversation: Conversation,
        options: Options,
        continue_final_message: bool = False,
    ) -> list[int]:
        """The ids before the reply. The template writes any start token itself."""
        writer = self._writer(tokenizer, conversation, options)
        messages = writer.messages
        writer.check_whole(messages, _parts_of_prompt, opens_reply=not continue_final_message)
        if not continue_final_message:
            return writer.ids(writer.text(messages, opens_reply=True))
        if "tool_calls" in messages[-1] or not isinstance(messages[-1]["content"], str):
            raise ValueError("continue_final_message needs a last message that is only text")
        before, after = writer.around(messages, -1, opens_reply=False)
        return writer.ids(before if after.startswith(" ") else before.rstrip())  # if it trims

    def examples(
        self,
        tokenizer: SubwordTokenizer,
        conversation: Conversation,
        ends: Sequence[int],
        options: Options,
        width: int,
    ) -> list[Example]:
        """Rows of ids, each with the places of the assistant's own, up to its end tokens.

        There is one row, unless the template rewrites earlier turns as the conversation grows.
        The first reply to start past `width` tokens is the last.
        """
        writer = self._writer(tokenizer, conversation, options)
        rows: list[Example] = []
        for turn, message in enumerate(conversation):
            if not turn or message["role"] != "assistant" or not message.get("weight", 1):
                continue
            prompt, whole = writer.exchange(writer.messages[: turn + 1])
            ids = writer.ids(whole)
            start = shared_length(writer.ids(prompt), ids)
            stop = next((i + 1 for i in range(start, len(ids)) if ids[i] in ends), None)
            if stop is None:  # the template writes no end token, and the model must learn one
                ids = [*writer.ids(whole.removesuffix(self._closing(writer.source))), *ends[:1]]
                stop = len(ids)
            goes_on = rows and ids[: len(rows[-1][0])] == rows[-1][0]
            rows.append((ids[:stop], [*(rows.pop()[1] if goes_on else ()), range(start, stop)]))
            if start > width:
                break
        return rows

    def end_of_turn(self, tokenizer: SubwordTokenizer) -> int | None:
        """The token that it writes after a reply, if it writes one."""
        return self._controls(tokenizer).first_in(self._closing(self._named.get("default", "")))

    def _closing(self, source: str) -> str:
        return _text_after_reply(source, tuple(self._tokens.items()))

    def _controls(self, tokenizer: SubwordTokenizer) -> ControlTokens:
        known, sources = _CONTROLS.setdefault(tokenizer, {}), "\n".join(self._named.values())
        if sources not in known:
            known[sources] = ControlTokens(tokenizer.backend, sources)
        return known[sources]

    def _writer(
        self, tokenizer: SubwordTokenizer, conversation: Conversation, options: Options
    ) -> "_Writer":
        if not isinstance(options, Mapping):
            raise TypeError(f"template_options must be a dict, not a {type(options).__name__}")
        if taken := options.keys() & {"messages", "continue_final_message"}:
            raise ValueError(f"{min(taken)} is an argument of chat, and not a template's option")
        if options.get("tools"):
            conversation = as_conversation(conversation, options["tools"])
        source, controls = self.source(conversation, options), self._controls(tokenizer)
        try:
            variables = {"documents": None, **self._tokens, **controls.escaped(dict(options))}
            # An option such as eos_token may name one other token.
            variables |= {
                k: v for k, v in options.items() if k in self._tokens and str(v) in controls.ids
            }
            variables["tools"] = controls.escaped(conversation.tools) or None
            messages = [_as_given(m, n, source, controls) for n, m in enumerate(conversation)]
        except RecursionError:
            raise ValueError("the conversation is nested too deeply") from None
        return _Writer(source, variables, messages, tokenizer, controls)


class _Part(NamedTuple):
    """What a template must write out."""

    name: str
    holder: Json
    keys: Sequence[str]  # under any of which the template may read it


class _Writer:
    """One template, with one conversation's messages, tools and options, all escaped."""

    def __init__(
        self,
        source: str,
        variables: Json,
        messages: list[Json],
        tokenizer: SubwordTokenizer,
        controls: ControlTokens,
    ) -> None:
        self.source, self._variables, self.messages = source, variables, messages
        self._tokenizer, self._controls = tokenizer, controls

    def text(self, messages: list[Json], *, opens_reply: bool, **changes: object) -> str:
        variables = {"add_generation_prompt": opens_reply, **self._variables, **changes}
        return _rendered(self.source, variables | {"messages": messages})

    def ids(self, text: str) -> list[int]:
        plain = checked_size(unescaped(text), "conversation, as its template writes it,")
        self._tokenizer.check_known(plain, "conversation")
        return self._controls.encode(text)

    def around(self, messages: list[Json], turn: int, *, opens_reply: bool) -> tuple[str, str]:
        """The text up to the end of a message's content, and the rest, after a space that the
        template may trim."""
        marked = list(messages)
        marked[turn] = marked[turn] | {"content": f"{marked[turn]['content']}{_MARK} "}
        before, found, after = self.text(marked, opens_reply=opens_reply).rpartition(_MARK)
        if not found:
            raise _left_out(_place(turn % len(messages)))
        return before, after

    def exchange(self, messages: list[Json]) -> tuple[str, str]:
        """The prompt for the last message, which is a reply, and that prompt with the reply."""
        self.check_whole(messages[:-1], _parts_of_prompt, opens_reply=True)
        self.check_whole(messages, _parts_of_reply, opens_reply=False)
        prompt = self.text(messages[:-1], opens_reply=True)
        whole = self.text(messages, opens_reply=False)
        if whole.startswith(prompt):
            return prompt, whole
        # What came before has changed: some templates move the system's message to the last turn.
        _, opening = self.around(messages[:-1], -1, opens_reply=True)
        _, reply = self.around(messages, -2, opens_reply=False)
        shared = shared_length(opening, reply)
        return prompt, prompt.removesuffix(opening[shared:]) + reply[shared:]

    def check_whole(
        self,
        messages: list[Json],
        parts_of: Callable[[list[Json], list[Json]], Iterable[_Part]],
        *,
        opens_reply: bool,
    ) -> None:
        """Refuses a part that the template would leave out, as a number after each one shows."""
        marked = list(map(_with_calls, messages))
        tools = list(map(_with_function, self._variables["tools"] or ()))
        parts = list(parts_of(marked, tools))
        for number, (_, holder, keys) in enumerate(parts):
            holder |= {key: f"{holder[key]}{_MARK}{number:07}" for key in keys}
        text = self.text(marked, opens_reply=opens_reply, tools=tools or None)
        written = set(map(int, re.findall(_MARK + r"(\d{7})", text)))
        for number, part in enumerate(parts):
            if number not in written:
                raise _left_out(part.name)


def _parts_of_prompt(messages: list[Json], tools: list[Json]) -> Iterator[_Part]:
    """A template may shorten the assistant's earlier words, and leave out its reasoning."""
    for tool in tools:
        yield _Part("the tools, so the model cannot call them", tool["function"], ["name"])
    for number, message in enumerate(messages):
        yield from _calls(message, number)
        if message["role"] != "assistant" and message["content"]:
            name = f"{_place(number)}, whose role is {message['role']!r}"
            yield _Part(name, message, ["content"])


def _parts_of_reply(messages: list[Json], _: list[Json]) -> Iterator[_Part]:
    """Of the last message. Some models write no words beside a call."""
    reply, number = messages[-1], len(messages) - 1
    yield from _calls(reply, number)
    if "tool_calls" not in reply:
        yield _Part(_place(number), reply, ["content"])
    if "reasoning_content" in reply:
        yield _Part(f"the reasoning of {_place(number)}", reply, REASONING)


def _calls(message: Json, number: int) -> Iterator[_Part]:
    for call in message.get("tool_calls", ()):
        yield _Part(f"the tool calls of {_place(number)}", call["function"], ["name"])


def _place(number: int) -> str:
    return f"message {number} (counting from 0)"


def _with_calls(message: Json) -> Json:
    """A copy, whose calls can be changed."""
    calls = list(map(_with_function, message.get("tool_calls", ())))
    return message | ({"tool_calls": calls} if calls else {})


def _with_function(holder: Json) -> Json:
    """A copy of a tool or a call, whose function can be changed."""
    return holder | {"function": dict(holder["function"])}


def _left_out(part: str) -> ValueError:
    return ValueError(f"this model's chat template leaves out {part}")


def _as_given(message: Json, number: int, source: str, controls: ControlTokens) -> Json:
    """A message as templates expect it, with its text escaped."""
    role = message["role"]
    if role not in _USUAL_ROLES and not re.search(f"['\"]{re.escape(role[:100])}['\"]", source):
        if role != "developer":
            raise ValueError(
                f"{_place(number)} has the role {role!r:.40}, which this model's "
                f"chat template does not know; the usual ones are {', '.join(_USUAL_ROLES)}"
            )
        role = "system"
    given = _with_calls(message) | {"role": role}
    for call in given.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    if "reasoning_content" in message:
        given |= dict.fromkeys(REASONING, message["reasoning_content"])
    escaped: Json = controls.escaped(given)
    if role == "assistant" and (found := _THOUGHT.fullmatch(message["content"])):
        # The marks around its reasoning are the model's own, and templates look for them.
        opening, thought, closing, answer = found.groups("")
        escaped["content"] = (
            opening + controls.escaped(thought) + closing + controls.escaped(answer)
        )
    return escaped


@lru_cache(maxsize=8)
def _text_after_reply(source: str, tokens: tuple[tuple[str, str], ...]) -> str:
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": _MARK}]
    usual = {"tools": None, "documents": None, "add_generation_prompt": False}
    try:
        return _rendered(source, {**usual, **dict(tokens), "messages": messages}).partition(_MARK)[
            2
        ]
    except ValueError:  # a model with a broken template can still continue a text
        return ""


def _rendered(source: str, variables: Json) -> str:
    require("jinja2")
    from .sandbox import render

    try:
        return render(source, variables)
    except Exception as error:  # a template is a program, and may fail in any way
        cause = re.sub(_MARK + r"\d{0,7}", "", unescaped(str(error)[:1000]))
        raise ValueError(f"the chat template fails on this conversation: {cause}") from None
