"""Between a text's entities, which are spans of whole words, and the tags of its tokens."""

import numbers
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

from .sentences import is_unspaced
from .subwords import SubwordTokenizer

OUTSIDE = "O"
_TAG = re.compile(r"(?:([BIESLU])-)?(.*)", re.DOTALL)  # begins, inside, ends, single, last, unit
_EMPTY_LINE = re.compile(r"\n[^\S\n]*\n|\r[^\S\r\n]*\r|\u2029")


class Word(NamedTuple):
    start: int
    end: int
    token: int  # the place of its first, whose tag is the word's


class Span(NamedTuple):
    start: int
    end: int
    label: str


class Entity(TypedDict):
    text: str
    label: str
    start: int
    end: int
    score: float


def ids_and_words(tokenizer: SubwordTokenizer, text: str) -> tuple[list[int], list[Word]]:
    """The tokenizer's words, which are also cut at punctuation, and in a script without spaces."""
    text, ids, words = _without_ornaments(tokenizer, text), list[int](), list[Word]()
    for place, (token, start, end, begins_word) in enumerate(tokenizer.pieces(text)):
        ids.append(token)
        start = end - len(text[start:end].lstrip())
        end = start + len(text[start:end].rstrip())
        word = None if begins_word else words[-1]
        if word and word.start == word.end:  # so far, only the mark for a space
            words[-1] = Word(start, end, word.token)
        elif word and (start < word.end or start == end or not _breaks(text, start)):
            words[-1] = word._replace(end=max(end, word.end))
        else:
            words.append(Word(start, end, place))
    return ids, [word for word in words if word.start < word.end]


def entities(
    text: str, words: list[Word], tags: Iterable[str], scores: Iterable[float]
) -> list[Entity]:
    """Neighbours with one label are joined, unless a tag says that an entity begins or ends, or
    an empty line stands between them."""
    groups: list[tuple[str, list[Word], list[float]]] = []
    open_label = None
    for word, tag, score in zip(words, tags, scores, strict=True):
        place, label = split_tag(tag)
        if tag != OUTSIDE:
            is_apart = groups and _EMPTY_LINE.search(text, groups[-1][1][-1].end, word.start)
            if label != open_label or place in ("B", "S", "U") or is_apart:
                groups.append((label, [], []))
            groups[-1][1].append(word)
            groups[-1][2].append(score)
        open_label = None if tag == OUTSIDE or place in ("E", "S", "L", "U") else label
    return [
        {
            "text": text[own[0].start : own[-1].end],
            "label": label,
            "start": own[0].start,
            "end": own[-1].end,
            "score": sum(each) / len(each),
        }
        for label, own, each in groups
    ]


def split_tag(tag: str) -> tuple[str, str]:
    """("B", "PER") for "B-PER", and ("", "PER") for "PER"."""
    place, label = _TAG.fullmatch(tag).groups("")  # type: ignore[union-attr]
    return place, label


def tags_of(words: list[Word], spans: list[Span], known: Sequence[str], row: int) -> list[str]:
    """Each word's, in the scheme of the `known` tags."""
    tags = [OUTSIDE] * len(words)
    starts, ends = [word.start for word in words], [word.end for word in words]
    for span in spans:
        first, stop = bisect_right(ends, span.start), bisect_left(starts, span.end)
        if first >= stop or starts[first] < span.start or ends[stop - 1] > span.end:
            raise ValueError(
                f"{tuple(span)}, in row {row} (counting from 0), is not made of whole words, and "
                "only words are tagged; correct its offsets"
            )
        for i in range(first, stop):
            places = "SU" * (stop - first == 1) + "B" * (i == first) + "EL" * (i == stop - 1) + "I"
            spellings = [*(f"{place}-{span.label}" for place in places), span.label]
            if not (usable := [tag for tag in spellings if tag in known]):
                raise ValueError(f"the model has no tag for the label {span.label!r}")
            tags[i] = usable[0]
    return tags


def as_spans(given: object, text: str, row: int) -> list[Span]:
    """In order. Each is (start, end, label), or a dict with those keys, as `predict` gives."""
    where = f"row {row} (counting from 0)"
    if not isinstance(given, list | tuple):
        raise TypeError(f"each text needs a list of its entities, but {where} has {given!r:.60}")
    spans = []
    for each in given:
        parts: Any = list(map(each.get, Span._fields)) if isinstance(each, Mapping) else each
        kinds = numbers.Integral, numbers.Integral, str
        is_triple = isinstance(parts, list | tuple) and len(parts) == 3
        if not is_triple or not all(map(isinstance, parts, kinds)):
            raise TypeError(f"an entity is (start, end, label), but {where} has {each!r:.60}")
        span = Span(int(parts[0]), int(parts[1]), parts[2])
        if not 0 <= span.start < span.end <= len(text):
            raise ValueError(f"{where} has {len(text)} characters, and {each!r:.80} is not in them")
        found = text[span.start : span.end]
        if isinstance(each, Mapping) and each.get("text", found) != found:
            raise ValueError(
                f"{where} has the entity {each['text']!r:.60}, but its offsets give {found!r:.60}; "
                "count them in Python's characters, and not in UTF-16 or in bytes"
            )
        spans.append(span)
    for first, second in pairwise(sorted(spans)):
        if first.end > second.start:
            raise ValueError(f"{tuple(first)} and {tuple(second)} overlap, in {where}")
    return sorted(spans)


def _breaks(text: str, at: int) -> bool:
    """Whether a word cannot run on from the character before."""
    before, after = text[at - 1], text[at]
    if unicodedata.category(after).startswith("M"):  # an accent or a vowel sign
        return False
    return any(unicodedata.category(c)[0] in "PS" or is_unspaced(c) for c in (before, after))


def _without_ornaments(tokenizer: SubwordTokenizer, text: str) -> str:
    """A name with an emoji on it would be one unknown word, so the emoji becomes a space."""
    if tokenizer.unknown_id is None or not any(map(_is_ornament, set(text))):
        return text
    letters = list(text)
    for token, start, end, _ in tokenizer.pieces(text):
        if token == tokenizer.unknown_id and any(map(str.isalnum, text[start:end])):
            letters[start:end] = (" " if _is_ornament(c) else c for c in text[start:end])
    return "".join(letters)


def _is_ornament(character: str) -> bool:
    """An emoji or another symbol, or what joins or varies one. The newest are unassigned here."""
    category = unicodedata.category(character)
    return category[0] == "S" or category in ("Cf", "Cn") or character == "\ufe0f"
