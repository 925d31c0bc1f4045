"""What may be written next: text that fits a grammar, through `llguidance`, or a first token."""

from __future__ import annotations

import copy
import json
import math
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from fwmatrix import Matrix
from transformer.core import Json, require

if TYPE_CHECKING:
    from llguidance import LLMatcher, LLTokenizer
    from tokenizers import Tokenizer

# Free white space lets a small model write it for ever, and `lenient` would skip unknown keywords.
# oneOf is decoded as anyOf, and the check of the finished value does the rest.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_STYLE |= {"lenient": False, "coerce_one_of": True}
# A number that has had its digits: 20 in a row, which hold any 64-bit value, or 3 of an exponent.
_LONG_NUMBER = re.compile(rb"(^|[\s\[>])-?[\d.]*(\d{20}|\d[eE][+-]?\d{3,})\Z")
_TAIL = 80  # bytes, which hold the longest number
# The compiler recurses through references, with some 8 KB for each subschema. It touches only what
# it uses of this.
MOST_SUBSCHEMAS, _STACK = 5000, 128 << 20
_SETTING_STACK = threading.Lock()


class FirstToken:
    """The first token is one of the `allowed`."""

    def __init__(self, allowed: list[int], size: int) -> None:
        self._allowed: list[int] | None = allowed
        self._size = size

    def bias(self) -> Matrix | None:
        if self._allowed is None:
            return None
        bias = Matrix.zeros(self._size, dtype="float32") - math.inf
        bias[[i for i in self._allowed if i < self._size]] = 0
        return bias

    def take(self, token: int) -> None:
        self._allowed = None

    def forced(self) -> list[int]:
        return []


class Vocabulary:
    """The first `size` ids of a tokenizer, as llguidance reads them."""

    def __init__(self, tokenizer: Tokenizer, size: int, ends: tuple[int, ...]) -> None:
        described = json.loads(tokenizer.to_str())
        added = [token for token in described["added_tokens"] if token["id"] < size]
        text = json.dumps(described | {"added_tokens": added})
        self.tokens: LLTokenizer = require("llguidance").LLTokenizer(text, size, list(ends))
        self._markers = {token["content"]: token["id"] for token in added}

    def marker(self, text: str) -> str | None:
        """Lark's name for the token, if it is one that no text of a grammar can stand for."""
        token = self._markers.get(text)
        return f"<[{token}]>" if token is not None and self.tokens.is_special_token(token) else None

    @cached_property
    def digits(self) -> list[int]:
        """The tokens that begin with one."""
        ids = range(self.tokens.vocab_size)
        return [i for i in ids if self.tokens.decode_bytes([i])[:1].isdigit()]


vocabulary = lru_cache(maxsize=4)(Vocabulary)  # it takes a good part of a second to build


class Grammar:
    """Follows one reply through a grammar in Lark. `name` is what the errors call it."""

    def __init__(self, lark: str, vocabulary: Vocabulary, name: str) -> None:
        self._vocabulary, self._name, self._tail = vocabulary, name, b""
        self._matcher = _matcher(vocabulary.tokens, lark)
        self._check()

    def fork(self) -> Grammar:
        """For another reply, which then need not compile it."""
        twin = copy.copy(self)
        twin._matcher = self._matcher.deep_copy()
        return twin

    def bias(self) -> Matrix:
        allowed = Matrix(memoryview(self._matcher.compute_logit_bias()), "float32")
        self._check()
        if _LONG_NUMBER.search(self._tail) and not self._is_in_text(allowed):
            ended = allowed.copy()
            ended[self._vocabulary.digits] = 0
            allowed = ended if ended.sum() else allowed  # the schema may ask for more of them
        return allowed.sign().log()

    def take(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()
        self._tail = (self._tail + self._vocabulary.tokens.decode_bytes([token]))[-_TAIL:]

    def forced(self) -> list[int]:
        return self._matcher.compute_ff_tokens()

    def _is_in_text(self, allowed: Matrix) -> bool:
        """A letter can follow the digits of a string or of reasoning, but not those of a number."""
        return any(allowed[i] for i in self._vocabulary.tokens.greedy_tokenize("x"))

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = re.sub(r"^at \d+\(\d+\): |\n +\d+ \| (?s:.*)", "", self._matcher.get_error())
            raise ValueError(f"{self._name} cannot be enforced: {cause:.300}")


def json_rule(schema: Json) -> str:
    """Lark for the JSON that fits it."""
    return f"%json {json.dumps(schema | {'x-guidance': _STYLE})}"


def matches(pattern: str, text: str) -> bool:
    """Whether a schema's pattern is found in the text, in time that is linear in its length."""
    matcher = _pattern_matcher(pattern).deep_copy()
    written = json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    return matcher.consume_tokens(list(written.encode())) and matcher.is_accepting()


@lru_cache(maxsize=32)
def _pattern_matcher(pattern: str) -> LLMatcher:
    rule = json_rule({"type": "string", "pattern": pattern})
    return _matcher(require("llguidance").LLTokenizer("byte"), f"start: {rule}")


def _matcher(tokens: LLTokenizer, lark: str) -> LLMatcher:
    """It is compiled in a thread of its own, since an ordinary stack could overflow."""
    library = require("llguidance")
    limits = library.LLParserLimits(verbose_errors=False)  # which would quote the reply
    with ThreadPoolExecutor(1) as pool:
        with _SETTING_STACK:
            usual = threading.stack_size(_STACK)
            try:
                made = pool.submit(library.LLMatcher, tokens, lark, log_level=0, limits=limits)
            finally:
                threading.stack_size(usual)
        matcher: LLMatcher = made.result()
    return matcher
