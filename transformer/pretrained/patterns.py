"""Regular expressions from someone else's file, matched in bounded time and memory."""

import math
import re
import time
from typing import Any

from transformer.core import require

MOST_SECONDS = 5.0  # of the processor, for all of a file's matches
MOST_CHARACTERS = 200_000  # in all of its patterns, with their repeats written out
_REPEAT = re.compile(r"(\)?)(?:\+|\{0*(\d{0,9}))")
# Such as recursion, or the flag x, whose spaces could hide a repeat.
_UNUSUAL = re.compile(r"\(\?(?![:=!<>#]|P[<=]|[aimsu]+[:)])")


class Patterns:
    """Those of one file. `regex` reads the syntax of `re`, and can also end a match early."""

    def __init__(self) -> None:
        self._compiled: dict[str, Any] = {}
        self._seconds, self._characters = MOST_SECONDS, MOST_CHARACTERS

    def fullmatch(self, pattern: str, text: str) -> re.Match[str] | None:
        """A ValueError says what kind of pattern is needed."""
        compiled = self._compiled.get(pattern) or self._compile(pattern)
        start = time.thread_time()
        try:
            if self._seconds <= 0:
                raise TimeoutError
            found: re.Match[str] | None = compiled.fullmatch(text, timeout=self._seconds)
        except (TimeoutError, MemoryError):
            raise ValueError(
                f"a regular expression that is matched within {MOST_SECONDS:g} seconds"
            ) from None
        self._seconds -= time.thread_time() - start
        return found

    def _compile(self, pattern: str) -> Any:
        regex = require("regex")
        if _UNUSUAL.search(pattern):
            raise ValueError("a regular expression with no recursion, condition or flag x")
        # `regex` writes out the copies that a repeat requires, and for a group, one more.
        repeats = _REPEAT.findall(pattern[:MOST_CHARACTERS])
        copies = math.prod(int(least or 1) + bool(group) for group, least in repeats)
        self._characters -= len(pattern) * copies
        if self._characters < 0:
            raise ValueError(
                f"a total of {MOST_CHARACTERS:,} characters of regular expressions, with their "
                "repeats written out,"
            )
        try:
            self._compiled[pattern] = regex.compile(pattern, cache_pattern=False)
        except Exception:  # the library raises several kinds
            raise ValueError("a regular expression") from None
        return self._compiled[pattern]
