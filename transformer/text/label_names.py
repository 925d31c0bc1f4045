"""What a classifier's labels say about their classes, as texts that a model can read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

from transformer.core import Label

from .labels import usual_spellings

Named: TypeAlias = Sequence[Label] | Mapping[Label, str]  # the labels, or each one's description

# An encoder was trained on sentences. The mean over these gained two points over a bare name.
_PHRASES = "{}", "This text is about {}.", "It is {}."
_HYPOTHESIS = "This example is {}."  # as in the zero-shot pipeline of `transformers`
_CAMEL_CASE = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_ANSWERS = {"yes", "no", "true", "false"}  # to a question that the model is not told


def checked_names(labels: Named) -> list[Label]:
    """The classes that `labels=` gives, sorted."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise TypeError(
            f"labels must be a list of names, or a dict of descriptions: {labels!r:.60}"
        )
    classes = list(labels)
    if not all(isinstance(c, str) for c in classes) and not all(
        isinstance(c, int) for c in classes
    ):
        raise TypeError(f"labels must be all strings or all integers, unlike {classes!r:.200}")
    if len(classes) < 2:
        raise ValueError("labels must be at least two: a single class leaves no choice")
    if len(set(usual_spellings(classes).values())) < len(classes):
        raise ValueError(f"labels must name each class once, unlike {classes!r:.200}")
    if isinstance(labels, Mapping) and not all(isinstance(d, str) for d in labels.values()):
        raise TypeError(f"each label's description must be a string: {dict(labels)!r:.200}")
    texts = _texts(labels, classes)
    if not all(map(str.strip, texts)) or len(set(texts)) < len(texts):
        raise ValueError(f"labels must each say something else, and not be blank: {texts!r:.200}")
    if not isinstance(labels, Mapping) and are_codes(classes):
        raise ValueError(
            f"the labels {classes!r:.200} do not say what their texts are like; give other names, "
            "or a dict with a description of each"
        )
    return sorted(classes)


def are_codes(classes: Sequence[Label]) -> bool:
    """Whether most of them have no word that tells them from the rest.

    >>> are_codes(["Q7", "Q8"]), are_codes(["LABEL_0", "LABEL_1"]), are_codes(["bug", "not bug"])
    (True, True, False)
    """
    words = [set(filter(_is_word, re.findall(r"\w+", _name(c).lower()))) for c in classes]
    shared = set.intersection(*words) | _ANSWERS
    return 2 * sum(bool(own - shared) for own in words) < len(classes)


def phrases(labels: Named, classes: Sequence[Label]) -> list[list[str]]:
    """For an encoder: some ways to put it, each with a text for every class."""
    texts = _texts(labels, classes)
    forms = ["{}"] if isinstance(labels, Mapping) else _PHRASES
    return [list(map(form.format, texts)) for form in forms]


def hypotheses(labels: Named, classes: Sequence[Label]) -> list[str]:
    """For an NLI model: what a text of each class entails."""
    texts = _texts(labels, classes)
    return texts if isinstance(labels, Mapping) else list(map(_HYPOTHESIS.format, texts))


def _texts(labels: Named, classes: Sequence[Label]) -> list[str]:
    return [labels[c] if isinstance(labels, Mapping) else _name(c) for c in classes]


def _name(label: Label) -> str:
    return _CAMEL_CASE.sub(" ", str(label).replace("_", " ")).strip()


def _is_word(word: str) -> bool:
    """One letter is none, unless its script has no capitals."""
    return word.isalpha() and (len(word) > 1 or word == word.upper())
