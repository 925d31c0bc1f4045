"""Reads a file of conversations, and tells one from a file of prose."""

import re

from fwmatrix.tables import File, extension_of, json_values, name_of, read_text

from .conversation import Conversation, as_conversation, is_conversation

JSON_EXTENSIONS = ".json", ".jsonl", ".ndjson"
_RECORDS = re.compile(r'[\s\[]*\{\s*"[^"\n]*"\s*:')
_KEYS = re.compile(r'"(?:messages|conversations?|instruction|completion|response|role)"\s*:')


def read_conversations(path: File, *, encoding: str | None = None) -> list[Conversation]:
    """Return the conversations in a file of JSON lines, or in one JSON array.

    A row may be OpenAI's ("messages"), ShareGPT's ("conversations"), Alpaca's ("instruction",
    "input" and "output"), a "prompt" and its "completion", or a bare list of messages. Each becomes
    a list of messages in OpenAI's form, whose attribute `tools` has the row's tools.

    `path` may be compressed, or an open file. The default encoding is UTF-8.
    """
    return parse_conversations(read_text(path, encoding=encoding), name_of(path))


def read_corpus(path: File, *, encoding: str | None = None) -> str | list[Conversation]:
    """A file's conversations, or else its text. Other JSON is text only in a .txt file."""
    text, extension = read_text(path, encoding=encoding), extension_of(path)
    is_json = extension in JSON_EXTENSIONS or (extension != ".txt" and _RECORDS.match(text))
    return parse_conversations(text, name_of(path)) if is_json or has_conversations(text) else text


def has_conversations(text: str) -> bool:
    """By their keys, so that a damaged file does not pass for prose."""
    return bool(_RECORDS.match(text) and _KEYS.search(text))


def parse_conversations(text: str, file_name: str) -> list[Conversation]:
    try:
        rows = [(f"line {line}", value) for line, value in json_values(text)]
        if len(rows) == 1 and isinstance(whole := rows[0][1], list) and not is_conversation(whole):
            rows = [(f"row {i} (counting from 0)", row) for i, row in enumerate(whole)]
        if not rows:
            raise ValueError("it has no conversations")
        return [_conversation(place, row) for place, row in rows]
    except RecursionError:
        raise ValueError(f"{file_name}: its JSON is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{file_name}: {error}") from None


def _conversation(place: str, row: object) -> Conversation:
    if not isinstance(row, dict | list):
        raise ValueError(f"{place} is not a JSON object or array, but {row!r:.40}")
    try:
        return as_conversation(row)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{place}: {error}") from None
