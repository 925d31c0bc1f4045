"""What may be written next: JSON that fits a schema, through `llguidance`, or a first token."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from fwmatrix import Matrix
from transformer.core import require

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Free white space lets a small model write it for ever, and `lenient` would skip unknown keywords.
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_STYLE |= {"lenient": False, "coerce_one_of": False}


class FirstToken:
    """In each of these `replies`, the first token is one of the `allowed`."""

    def __init__(self, allowed: list[int], size: int, replies: Iterable[int]) -> None:
        self._waiting, self._free = set(replies), Matrix.zeros(size, dtype="float32")
        self._first = self._free - math.inf
        self._first[[i for i in allowed if i < size]] = 0

    def bias(self, number: int) -> Matrix:
        return self._first if number in self._waiting else self._free

    def take(self, number: int, token: int) -> None:
        self._waiting.discard(number)


class JsonConstraint:
    """Follows each of `count` replies."""

    def __init__(
        self, schema: object, tokenizer: Tokenizer, size: int, ends: tuple[int, ...], count: int
    ) -> None:
        if not isinstance(schema, Mapping):
            raise TypeError(f"json_schema must be a dict, not {schema!r:.60}")
        if not ends:
            raise ValueError("json_schema needs a model that has an end token")
        matcher = require("llguidance").LLMatcher
        grammar = matcher.grammar_from_json_schema(json.dumps(dict(schema)), overrides=_STYLE)
        first = matcher(_vocabulary(tokenizer, size, ends), grammar, log_level=0)
        if first.is_error():
            raise ValueError(f"json_schema cannot be enforced: {first.get_error():.300}")
        self._matchers = [first.deep_copy() for _ in range(count)]

    def bias(self, number: int) -> Matrix:
        """0 for each token that may come next in that reply, and -inf for the others."""
        allowed = Matrix(memoryview(self._matchers[number].compute_logit_bias()), "float32")
        self._check(number)
        return allowed.sign().log()

    def take(self, number: int, token: int) -> None:
        self._matchers[number].consume_token(token)
        self._check(number)

    def is_met(self, number: int) -> bool:
        return bool(self._matchers[number].is_accepting())

    def _check(self, number: int) -> None:
        if (matcher := self._matchers[number]).is_error():
            raise ValueError(f"json_schema cannot be enforced: {matcher.get_error():.300}")


@lru_cache(maxsize=2)
def _vocabulary(tokenizer: Tokenizer, size: int, ends: tuple[int, ...]) -> object:
    """It takes a good part of a second to build."""
    return require("llguidance").LLTokenizer(tokenizer.to_str(), n_vocab=size, eos_token=list(ends))
