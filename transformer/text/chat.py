"""The template that writes a conversation out, as its model was trained to read it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from transformer.core import Json, check_choice, require, shared_length

from .controls import ControlTokens, new_mark, unescaped
from .conversation import Conversation, as_conversation, checked_size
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
        writer.check_whole(messages, learns_last=False)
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
    ) -> list[Example]:
        """Rows of ids, each with the places of the assistant's own, up to its end tokens.

        There is one row, unless the template rewrites earlier turns as the conversation grows.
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
            own = {k: v if k in self._tokens else controls.escaped(v) for k, v in options.items()}
            variables = {"documents": None, **self._tokens, **own}
            variables["tools"] = controls.escaped(conversation.tools) or None
            messages = [_as_given(m, n, source, controls) for n, m in enumerate(conversation)]
        except RecursionError:
            raise ValueError("the conversation is nested too deeply") from None
        return _Writer(source, variables, messages, tokenizer, controls)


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
            raise _left_out(f"message {turn % len(messages)} (counting from 0)")
        return before, after

    def exchange(self, messages: list[Json]) -> tuple[str, str]:
        """The prompt for the last message, which is a reply, and that prompt with the reply."""
        self.check_whole(messages, learns_last=True)
        prompt = self.text(messages[:-1], opens_reply=True)
        whole = self.text(messages, opens_reply=False)
        if whole.startswith(prompt) or messages[-2]["role"] == "assistant":
            return prompt, whole
        # What came before has changed: some templates move the system's message to the last turn.
        _, opening = self.around(messages[:-1], -1, opens_reply=True)
        _, reply = self.around(messages, -2, opens_reply=False)
        shared = shared_length(opening, reply)
        return prompt, prompt.removesuffix(opening[shared:]) + reply[shared:]

    def check_whole(self, messages: list[Json], *, learns_last: bool) -> None:
        """Refuses what the template would leave out, which a number after each part shows."""
        tools = [_with_function(tool) for tool in self._variables["tools"] or ()]
        marked = [
            m | {"tool_calls": list(map(_with_function, m["tool_calls"]))}
            if "tool_calls" in m
            else dict(m)
            for m in messages
        ]
        parts = list(_parts(marked, tools, learns_last))
        for number, (_, holder, keys) in enumerate(parts):
            holder |= {key: f"{holder[key]}{_MARK}{number:07}" for key in keys}
        text = self.text(marked, opens_reply=not learns_last, tools=tools or None)
        written = set(map(int, re.findall(_MARK + r"(\d{7})", text)))
        for number, (name, _, _) in enumerate(parts):
            if number not in written:
                raise _left_out(name)


def _parts(
    messages: list[Json], tools: list[Json], learns_last: bool
) -> Iterator[tuple[str, Json, list[str]]]:
    """What must be written: its name, the dict that holds it, and its keys there.

    A template may shorten the assistant's earlier words, and drop those beside a call.
    """
    for tool in tools:
        yield "the tools, so this model cannot call them", tool["function"], ["name"]
    for number, message in enumerate(messages):
        name = f"message {number} (counting from 0)"
        is_learned = learns_last and message is messages[-1]
        for call in message.get("tool_calls", ()):
            yield f"the tool calls of {name}", call["function"], ["name"]
        is_needed = message["role"] != "assistant" or (is_learned and "tool_calls" not in message)
        if is_needed and message["content"]:
            yield f"{name}, whose role is {message['role']!r}", message, ["content"]
        if is_learned and "reasoning_content" in message:
            yield f"the reasoning of {name}", message, list(_REASONING)


_REASONING = "reasoning_content", "thinking", "reasoning"  # templates differ in its name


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
                f"message {number} (counting from 0) has the role {role!r:.40}, which this model's "
                f"chat template does not know; the usual ones are {', '.join(_USUAL_ROLES)}"
            )
        role = "system"
    given = message | {"role": role}
    if "tool_calls" in message:
        given["tool_calls"] = list(map(_with_function, message["tool_calls"]))
        for call in given["tool_calls"]:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    if "reasoning_content" in message:
        given |= dict.fromkeys(_REASONING, message["reasoning_content"])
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
