"""The one place where labels are compared, for reading, training and evaluating.

Two spellings are one class if they differ only in case, in white space or underscores, in Unicode
form, in a final full stop, or as 1, +1 and 1.0 do. Some pairs are as likely to be two classes:
`a` and `A`, `1` and `01`, `1.1` and `1.10`. Those are refused.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias, TypeVar

from fwmatrix.tables import fold

Label: TypeAlias = str | int | float  # a bool is an int
L = TypeVar("L", bound=Label)

_WHOLE = re.compile(r"\+?(-?[0-9]+)(?:[.,]0{0,2}|\.0+)?")  # but 1,000 is not 1
_PADDED = re.compile(r"(-?)0*([0-9]+?)(?:[.,]([0-9]*?)0*)?")


def label_key(label: Label) -> str:
    """What is equal for the spellings of one class.

    >>> label_key(True) == label_key("TRUE"), label_key(1) == label_key("1.0")
    (True, True)
    """
    text = str(label).strip()
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    folded = fold(text)
    if len(folded) < 2:
        return folded.upper() if text.isupper() else folded or text
    return folded.removesuffix(".") if folded[-2].isalnum() else folded


def _likeness(label: Label) -> str:
    """What is equal for spellings that may be one class."""
    key = label_key(label).casefold()
    number = _PADDED.fullmatch(key) if len(key) < 50 else None
    return f"{number[1]}{number[2]}.{number[3] or ''}" if number else key


def usual_spellings(labels: Iterable[L]) -> dict[L, L]:
    """For each label, the commonest spelling of its class, or of those the first.

    >>> usual_spellings(["Spam", "ham", "spam", "spam"])
    {'spam': 'spam', 'Spam': 'spam', 'ham': 'ham'}

    Raises:
        AmbiguousLabels: a ValueError, for two that may be one class or two.
    """
    usual: dict[str, L] = {}
    spellings = {}
    for label, _ in Counter(labels).most_common():
        spellings[label] = usual.setdefault(_likeness(label), label)
        if label_key(label) != label_key(spellings[label]):
            raise AmbiguousLabels(label, spellings[label])
    return spellings


class AmbiguousLabels(ValueError):
    """Its `args` are the rarer label and the commoner."""

    def __str__(self) -> str:
        return (
            "the labels {!r:.60} and {!r:.60} may be one class or two; spell them alike, or give "
            "them names that differ more".format(*self.args)
        )


def known_spellings(
    labels: Iterable[Label],
    classes: Sequence[Label],
    *,
    allow_new: bool = False,
    name: str = "label",
) -> dict[Label, Label]:
    """For each label, the one of a model's `classes` that it stands for.

    A label that is no class is refused. With `allow_new` it stands for itself, as a test set may
    have a class that training lacked; but if no label at all is a class, they are still refused.

    >>> known_spellings(["TRUE", "FALSE"], [False, True])
    {'TRUE': True, 'FALSE': False}
    """
    exact = {known: known for known in classes}
    alike: dict[str, list[Label]] = {}
    for known in classes:
        alike.setdefault(_likeness(known), []).append(known)
    spellings, new = {}, []
    for label in dict.fromkeys(labels):
        found = [exact[label]] if label in exact else alike.get(_likeness(label), [])
        if len(found) > 1:
            raise ValueError(f"the label {label!r:.60} may be any of the classes {found!r:.200}")
        if found:
            spellings[label] = found[0]
        else:
            new.append(label)
    if new and not (allow_new and spellings):
        raise ValueError(
            f"the {name} {new[0]!r:.60} is not among the training labels, {list(classes)!r:.200}"
        )
    return spellings | usual_spellings(new)
