"""The one form of a conversation, and the function that turns every other form into it."""

import dataclasses
import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from transformer.core import Json, as_rows

from .inputs import checked_size
from .tools import tool_of_function

REASONING = "reasoning_content", "thinking", "reasoning"  # clients and templates differ in its name

# The keys by which a data set's row is known: OpenAI's, ShareGPT's, and those of a question.
_TURNS, _QUESTIONS = ("messages", "conversations", "conversation"), ("instruction", "prompt")
_ANSWERS = "output", "completion", "response"
_ROLES = {"human": "user", "function": "tool", "observation": "tool"}
_ROLES |= dict.fromkeys(["gpt", "chatgpt", "bot", "ai", "model"], "assistant")


class Conversation(list[Json]):
    """A list of messages in OpenAI's form, with the `tools` that the assistant may call.

    A slice, a copy or a sum of it has the same tools.
    """

    def __init__(self, messages: Iterable[Json] = (), tools: Iterable[Json] = ()) -> None:
        super().__init__(messages)
        self.tools = list(tools)

    @property
    def messages(self) -> list[Json]:
        return list(self)

    def copy(self) -> "Conversation":
        return Conversation(self, self.tools)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return Conversation(found, self.tools) if isinstance(index, slice) else found

    def __add__(self, more: list[Any]) -> "Conversation":  # type: ignore[override]
        return Conversation([*self, *more], self.tools)

    def __radd__(self, earlier: list[Json]) -> "Conversation":
        return Conversation([*earlier, *self], self.tools or getattr(earlier, "tools", ()))


def is_conversation(value: object) -> bool:
    """As against a text, or a list of texts or of conversations."""
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping)
    first = value[0] if value else None
    if isinstance(first, Mapping):
        return "role" in first or not first.keys() & {*_TURNS, *_QUESTIONS}
    return hasattr(first, "role")


def as_conversation(messages: object, tools: object = None) -> Conversation:
    """From a list of messages, a data set's row, or a string, which is the user's first message.

    The result is a checked copy, of plain data. `tools` replace any that it has of its own.
    """
    own: object = messages.tools if isinstance(messages, Conversation) else None
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    elif isinstance(messages, Mapping) and messages.keys() & {*_TURNS, *_QUESTIONS}:
        row = {key: value for key, value in messages.items() if value is not None}
        messages, own = _turns_of_row(row), row.get("tools", row.get("functions"))
    if isinstance(messages, list | tuple) and not messages:
        raise ValueError("the conversation is empty")
    if isinstance(messages, Mapping) or not is_conversation(messages):
        raise TypeError(
            'a conversation is a string, or a list such as [{"role": "user", "content": "Hello"}], '
            f'or a dict with "messages", "conversations", "instruction" or "prompt"; not '
            f"{reprlib.repr(messages)}"
        )
    conversation = Conversation(tools=_tools(own if tools is None else tools))
    for number, message in enumerate(_plain(list(map(_with_reply, messages)), "conversation")):  # type: ignore[call-overload]
        try:
            conversation.append(_message(message))
        except ValueError as error:
            raise ValueError(f"message {number} (counting from 0) {error}") from None
    return conversation


def _plain(value: object, name: str) -> Any:
    """A copy that has only JSON's types, so that a template can reach no other object."""

    def fields(part: Any) -> object:
        if isinstance(part, Mapping):
            return dict(part)
        if hasattr(part, "model_dump"):  # Pydantic's, as in OpenAI's client
            return part.model_dump(mode="json", exclude_none=True)
        if dataclasses.is_dataclass(part) and not isinstance(part, type):
            return dataclasses.asdict(part)
        if hasattr(part, "tolist"):
            return part.tolist()
        raise TypeError(f"the {name} holds a {type(part).__name__}, which JSON cannot hold")

    try:
        return json.loads(checked_size(json.dumps(value, ensure_ascii=False, default=fields), name))
    except RecursionError:
        raise ValueError(f"the {name} is nested too deeply") from None


def _parsed(value: object, complaint: str) -> Any:
    """Some parts come as JSON text, or else as what that would hold."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ValueError(f"{complaint}, but {reprlib.repr(value)}") from None


def _turns_of_row(row: Json) -> list[Any]:
    if key := next((key for key in _TURNS if key in row), None):
        turns = as_rows(_parsed(row[key], f'its "{key}" are not a list'), name=f'"{key}"')
    else:
        turns = _question_and_answer(row)
    system = {"role": "system", "content": row.get("system") or row.get("system_prompt")}
    return [system, *turns] if system["content"] and system not in turns else turns


def _question_and_answer(row: Json) -> list[Any]:
    """Alpaca's form, or a prompt and its completion, which may both be lists of messages."""
    question, answer = (
        next((row[key] for key in keys if key in row), None) for keys in (_QUESTIONS, _ANSWERS)
    )
    if isinstance(question, list) and isinstance(answer, list):
        unlearned = (m | {"weight": 0} if isinstance(m, dict) else m for m in question)
        return [*unlearned, *answer]
    parts = [question, row.get("input", ""), row.get("context", "")]
    history = as_rows(row.get("history", []), name='"history"')
    if not all(isinstance(text, str) for text in [*parts, answer]):
        raise ValueError(
            'a row needs strings as its "instruction", "input" and "output", or as its "prompt" '
            f'and "completion", but it is {reprlib.repr(row)}'
        )
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
        raise ValueError('its "history" must hold pairs of a question and an answer')
    return [
        {"role": role, "content": text}
        for pair in [*history, ("\n\n".join(filter(None, parts)), answer)]
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


def _with_reply(message: object) -> object:
    """A `Reply` is a string, which would leave its calls and its reasoning behind."""
    if not isinstance(message, Mapping) or message.get("role") != "assistant":
        return message
    parts = {key: getattr(message.get("content"), key, None) for key in ("tool_calls", "reasoning")}
    return {**message, **{key: part for key, part in parts.items() if part and key not in message}}


def _message(given: object) -> Json:
    """Its errors go on from the words "message 3". Keys that only a template knows are kept."""
    fields = given.items() if isinstance(given, dict) else ()
    message = {key: value for key, value in fields if value is not None}
    if "from" in message and "role" not in message:  # ShareGPT's
        message["role"], message["content"] = message.pop("from"), message.pop("value", None)
    if message.get("role") == "function_call":
        calls = _parsed(message.pop("content", None), "has a call that is not JSON")
        message |= {"role": "assistant", "tool_calls": calls}
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    thoughts = [message.pop(key) for key in REASONING if key in message]
    role, content = message.get("role"), message.get("content", message.pop("refusal", None))
    if not isinstance(role, str) or (content is None and not calls and not thoughts):
        raise ValueError(f'needs a "role" and a "content", but it is {reprlib.repr(given)}')
    role = _ROLES.get(role := role.strip().lower(), role)
    message |= {"role": role, "content": _content("" if content is None else content, role)}
    if calls:
        message["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    if reasoning := next(filter(None, thoughts), None):
        message["reasoning_content"] = _content(reasoning, role)
    if (calls or reasoning) and role != "assistant":
        raise ValueError(f"has tool calls or reasoning, but its role is {role!r:.40}")
    if message.get("weight", 0) not in ((0, 1) if role == "assistant" else (0,)):
        raise ValueError(
            f"has the weight {message['weight']!r:.40}; an assistant's may be 0 or 1, and no "
            "other message is learned"
        )
    if "audio" in message or message.get("images"):
        raise ValueError("has audio or images, and these models read only text")
    return message


def _content(content: object, role: str) -> object:
    """A string. Only a tool's result may be other data, which the template writes out."""
    if isinstance(content, str):
        return content
    parts: list[Any] = content if isinstance(content, list) else [content]
    kinds = [part.get("type") if isinstance(part, dict) else None for part in parts]
    if (parts or role != "tool") and all(kind in ("text", "refusal") for kind in kinds):
        texts = [part.get(kind) for part, kind in zip(parts, kinds, strict=True)]
        if all(isinstance(text, str) for text in texts):
            return "".join(texts)
    if role == "tool" and "image_url" not in kinds:
        return content
    raise ValueError(
        'needs a "content" that is a string, or a list of parts of the type "text", but it has '
        f"{reprlib.repr(content)}"
    )


def _call(call: object) -> Json:
    if (whole := _in_function(call)) is None:
        raise ValueError(f'has a tool call with no "function" and "name": {reprlib.repr(call)}')
    complaint = "has a tool call whose arguments are not a JSON object"
    name, given = whole["function"]["name"], whole["function"].get("arguments") or "{}"
    if not isinstance(_parsed(given, complaint), dict):
        raise ValueError(f"{complaint}, but {reprlib.repr(given)}")
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return whole | {"function": {"name": name, "arguments": text}}


def _tools(given: Any) -> list[Json]:
    parsed = _parsed(None if isinstance(given, str) and not given else given, "tools is not a list")
    listed = [] if parsed is None else as_rows(parsed, name="tools")
    described = [tool_of_function(tool) if callable(tool) else tool for tool in listed]
    tools: dict[str, Json] = {}
    for number, tool in enumerate(_plain(described, "list of tools")):
        whole = _in_function(tool)
        if whole is None or not isinstance(whole["function"].get("parameters") or {}, dict):
            raise ValueError(
                f'tool {number} (counting from 0) must be a Python function, or {{"type": '
                f'"function", "function": {{"name": ..., "parameters": {{...}}}}}}, not '
                f"{reprlib.repr(tool)}"
            )
        if tools.setdefault(name := whole["function"]["name"], whole) is not whole:
            raise ValueError(f"two tools have the name {name!r:.40}")
    return list(tools.values())


def _in_function(value: object) -> Json | None:
    """A tool or a call as {"type": "function", "function": {"name": ...}}, if it is one."""
    if not isinstance(value, dict) or value.get("type", "function") != "function":
        return None
    if "function" not in value:
        outer = {key: value[key] for key in ("id", "type") if key in value}
        value = outer | {"function": {k: each for k, each in value.items() if k not in outer}}
    name = value["function"].get("name") if isinstance(value["function"], dict) else None
    if not name or not isinstance(name, str):
        return None
    return value if "type" in value else {"type": "function", **value}
