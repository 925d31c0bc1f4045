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


class Window(NamedTuple):
    read: range  # of a text's tokens
    own: range  # those that are nearer to its middle than to another window's


def ids_and_words(tokenizer: SubwordTokenizer, text: str) -> tuple[list[int], list[Word]]:
    """The tokenizer's words, which are also cut at punctuation, and in a script without spaces."""
    encoding = tokenizer.backend.encode(text, add_special_tokens=False)
    words: list[Word] = []
    previous = None
    tokens = zip(encoding.word_ids, encoding.offsets, strict=True)
    for place, (number, (start, end)) in enumerate(tokens):
        start = end - len(text[start:end].lstrip())
        end = start + len(text[start:end].rstrip())
        word = words[-1] if number == previous else None
        if word and word.start == word.end:  # so far, only the mark for a space
            words[-1] = Word(start, end, word.token)
        elif word and (start < word.end or start == end or not _breaks(text, start)):
            words[-1] = word._replace(end=max(end, word.end))
        else:
            words.append(Word(start, end, place))
        previous = number
    return encoding.ids, [word for word in words if word.start < word.end]


def windows(count: int, width: int) -> list[Window]:
    """Over that many tokens. Each overlaps the one before by a quarter, or the last by more."""
    if count <= width:
        return [Window(range(count), range(count))] if count else []
    starts = [*range(0, count - width, width - width // 4), count - width]
    borders = [0, *((first + width + second) // 2 for first, second in pairwise(starts)), count]
    return [
        Window(range(start, start + width), range(*own))
        for start, own in zip(starts, pairwise(borders), strict=True)
    ]


def entities(
    text: str, words: list[Word], tags: Iterable[str], scores: Iterable[float]
) -> list[Entity]:
    """Neighbours with one label are joined, unless a tag says that an entity begins or ends."""
    groups: list[tuple[str, list[Word], list[float]]] = []
    open_label = None
    for word, tag, score in zip(words, tags, scores, strict=True):
        place, label = split_tag(tag)
        if tag != OUTSIDE:
            if label != open_label or place in ("B", "S", "U"):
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


def tags_of(words: list[Word], spans: list[Span], known: Sequence[str]) -> tuple[list[str], int]:
    """Each word's, in the scheme of the `known` tags; and how many spans begin or end in a word."""
    tags, widened = [OUTSIDE] * len(words), 0
    starts, ends = [word.start for word in words], [word.end for word in words]
    for span in spans:
        first, stop = bisect_right(ends, span.start), bisect_left(starts, span.end)
        widened += first < stop and (starts[first] < span.start or ends[stop - 1] > span.end)
        for i in range(first, stop):
            places = "SU" * (stop - first == 1) + "B" * (i == first) + "EL" * (i == stop - 1) + "I"
            spellings = [*(f"{place}-{span.label}" for place in places), span.label]
            if not (usable := [tag for tag in spellings if tag in known]):
                raise ValueError(f"the model has no tag for the label {span.label!r}")
            tags[i] = usable[0]
    return tags, widened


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
