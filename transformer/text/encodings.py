"""The one way by which users' text reaches the `tokenizers` library: a little at a time.

The library takes hundreds of times a text's memory, and aborts the interpreter if it gets none.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import TYPE_CHECKING, NamedTuple

from .inputs import MOST_BYTES, Pair

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

PART = 50_000  # characters, after which a long text is parted at the next seam
_CONTEXT = 100  # the fewest characters on each side of a seam that show it to be one
_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 2000, 500_000
_EDGE = re.compile(r"(?<=\w)(?=\W)|(?<=\S)(?= )|(?<=\n)(?=\S)")  # of a word or a line
_PASSAGE = re.compile(rf"(?s).{{1,4000}}(?:\Z|{_EDGE.pattern})|.{{4000}}")


class Part(NamedTuple):
    """Of a long text. It begins with the end of the one before, so it is read in its context."""

    start: int
    stop: int
    repeated: int  # how many of its first tokens are that context's


def encodings(
    tokenizer: Tokenizer,
    texts: Iterable[str | Pair],
    *,
    special_tokens: bool = False,
    offsets: bool = False,
) -> Iterator[Encoding]:
    """Of each text or pair, in one piece."""
    encode = tokenizer.encode_batch if offsets else tokenizer.encode_batch_fast
    batch, size = list[str | Pair](), 0
    for text in texts:
        batch.append(text)
        size += len(_checked(text)) if isinstance(text, str) else sum(map(len, map(_checked, text)))
        if len(batch) == _TEXTS_AT_ONCE or size > _CHARACTERS_AT_ONCE:
            yield from encode(batch, add_special_tokens=special_tokens)
            batch, size = [], 0
    if batch:
        yield from encode(batch, add_special_tokens=special_tokens)


def in_parts(
    tokenizer: Tokenizer, text: str, *, offsets: bool = False
) -> Iterator[tuple[Part, Encoding]]:
    """Without those that are repeated, their tokens are those of the text in one piece."""
    parts, same = tee(_parts(tokenizer, text))
    texts = (text[part.start : part.stop] for part in same)
    return zip(parts, encodings(tokenizer, texts, offsets=offsets), strict=True)


def passages(text: str) -> list[str]:
    """For learning a vocabulary, which takes a time that grows as the square of a word's length."""
    start = 0
    while start < len(text):  # so that it refuses at once what it could not tokenize later
        _checked(text[start : (start := _edge(text, start + PART))])
    return _PASSAGE.findall(text)


def _parts(tokenizer: Tokenizer, text: str) -> Iterator[Part]:
    """A seam is an edge at which the text that follows changes no token or word before it."""
    start, repeated, after = 0, 0, PART
    while after - start <= MOST_BYTES:
        before = _edge(text, after)
        seam = _edge(text, before + _CONTEXT)
        if (after := _edge(text, seam + _CONTEXT)) == len(text):
            break
        tried = encodings(tokenizer, [text[before:seam], text[before:after]], offsets=True)
        left, both = (list(zip(each.ids, each.word_ids, strict=True)) for each in tried)
        if both[: len(left)] == left:
            yield Part(start, seam, repeated)
            start, repeated, after = before, len(left), seam + PART
    yield Part(start, len(text), repeated)


def _edge(text: str, start: int) -> int:
    """The next. If there is none within the limit, a place beyond it, or the text's end."""
    stop = min(start + MOST_BYTES + 1, len(text))
    return found.start() if (found := _EDGE.search(text, start, stop)) else stop


def _checked(text: str) -> str:
    if 4 * len(text) > MOST_BYTES and len(text[: MOST_BYTES + 1].encode()) > MOST_BYTES:
        raise ValueError(
            f"a text runs on past the limit of {MOST_BYTES:,} bytes with hardly a space, a line "
            "break or a punctuation mark, so it cannot be tokenized in parts; break it up"
        )
    return text
