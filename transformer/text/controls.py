"""Keeps users' text from being read as the tokens that give a conversation its structure.

Before a template sees a text, the first character of each control token in it is replaced by a
number, which any filter leaves alone. So the tokens in the template's output are its own. They
are then given secret names, the characters are put back, and the whole is read by a tokenizer that
knows the control tokens only by those names. That keeps its rules for spaces and merges.
"""

from __future__ import annotations

import re
import secrets
from functools import cached_property
from typing import TYPE_CHECKING, Any

from transformer.core import require

from .encodings import encodings

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Markup that a tokenizer may not call special, and that a template may build from pieces.
_MARKUP = re.compile(r"<[|｜].+[|｜]>|</?(?:think|tool_\w+)>")


def new_mark() -> str:
    """Digits that no text holds."""
    return str(10**19 + secrets.randbelow(9 * 10**19))


_ESCAPE = new_mark()
_ESCAPED = re.compile(_ESCAPE + r"(\d{7})")


def unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1])), text)


class ControlTokens:
    """A tokenizer's special tokens, and those of its added ones that a template uses as markup.

    An added word, or a run of spaces, is how the model reads that text anywhere.
    """

    def __init__(self, backend: Tokenizer, templates: str) -> None:
        self._backend, self._added = backend, backend.get_added_tokens_decoder()
        self.ids = {
            token.content: i
            for i, token in self._added.items()
            if token.special
            or _MARKUP.fullmatch(token.content)
            or (re.search(r"[<\[]", token.content) and token.content in templates)
        }
        longest_first = sorted(self.ids, key=len, reverse=True)
        either = "|".join(map(re.escape, longest_first)) or "(?!)"
        self._token, self._first_character = re.compile(either), re.compile(f"(?={either})(?s:.)")
        self._beginnings = {text[:stop] for text in self.ids for stop in range(1, len(text))}
        self._longest = max(map(len, self.ids), default=0)

    def escaped(self, value: Any) -> Any:
        """A copy of a string, or of data with strings, that spells no control token."""
        if isinstance(value, dict):
            return {self.escaped(key): self.escaped(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.escaped, value))
        if not isinstance(value, str):
            return value
        text = self._first_character.sub(lambda found: _escape(found[0]), value)
        end = len(text.rstrip())
        for start in reversed(range(max(end - self._longest, 0), end)):
            if text[start:end] in self._beginnings:  # which the next text might complete
                return text[:start] + _escape(text[start]) + text[start + 1 :]
        return text

    def first_in(self, text: str) -> int | None:
        return self.ids[found[0]] if (found := self._token.search(text)) else None

    def encode(self, text: str) -> list[int]:
        """The ids of a template's output, in which what was escaped is plain text."""
        if _ESCAPE not in text:
            return next(encodings(self._backend, [text])).ids
        tokenizer, names, own_ids = self._renamed
        renamed = unescaped(self._token.sub(lambda found: names[found[0]], text))
        ids = next(encodings(tokenizer, [renamed])).ids
        return [own for i in ids for own in own_ids.get(i, (i,))]

    @cached_property
    def _renamed(self) -> tuple[Tokenizer, dict[str, str], dict[int, list[int]]]:
        """The tokenizer with secret names, those names, and what its ids stand for."""
        library, backend, secret = require("tokenizers"), self._backend, new_mark()
        tokenizer = library.Tokenizer(backend.model)  # which shares the vocabulary
        tokenizer.normalizer, tokenizer.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        names = {text: f"<{secret}:{i}>" for text, i in self.ids.items()}
        added = {
            i: library.AddedToken(
                names[t.content], lstrip=t.lstrip, rstrip=t.rstrip, normalized=False
            )
            if t.content in names
            else t
            for i, t in self._added.items()
        }
        tokenizer.add_tokens(list(added.values()))
        own_ids = {tokenizer.token_to_id(token.content): [i] for i, token in added.items()}
        # A vocabulary may make a control token of plain text, which is then spelled out instead.
        for text in self.ids:
            if (i := backend.model.token_to_id(text)) is not None:
                own_ids[i] = [piece.id for c in text for piece in backend.model.tokenize(c)]
        return tokenizer, names, own_ids


def _escape(character: str) -> str:
    return f"{_ESCAPE}{ord(character):07}"
