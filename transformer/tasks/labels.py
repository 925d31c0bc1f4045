"""A classifier's labels: checking them, numbering them and weighting them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fwmatrix import Matrix, to_numpy
from fwmatrix.typing import Array
from transformer.core import Label
from transformer.text.inputs import as_texts_or_pairs
from transformer.text.labels import known_spellings, usual_spellings
from transformer.training import Column, Objective, example_weights, paired_rows, plain_rows

Examples = tuple[list[str], list[Any]]


def indicator_width(labels: Any) -> int:
    """The columns of scikit-learn's form of several labels, which is rows of 0 and 1; or else 0."""
    if _is_table(labels):
        return int(labels.shape[1]) if labels.shape[1] > 1 else 0
    rows = plain_rows(labels, "labels")
    widths = {len(row) if isinstance(row, list | tuple) else 0 for row in rows}
    is_even = len(widths) == 1 and min(widths) > 1
    return min(widths) if is_even and all(x in (0, 1) for row in rows for x in row) else 0


def _is_table(labels: object) -> bool:
    return len(getattr(labels, "shape", ())) == 2


def _as_rows(labels: Any, columns: int, name: str) -> Any:
    """An indicator's rows become lists of their columns' numbers, and one column becomes a list."""
    if _is_table(labels):
        if not columns and labels.shape[1] != 1:
            raise ValueError(
                f"{name} is a table of {labels.shape[1]} columns, but the training labels were "
                "not rows of 0 and 1; give them in the same form"
            )
        table = to_numpy(labels.toarray() if hasattr(labels, "toarray") else labels)
        labels = table if columns else table[:, 0]
    if not columns:
        return labels
    rows = plain_rows(labels, name)
    for number, row in enumerate(rows):
        is_full = isinstance(row, list | tuple) and len(row) == columns
        if not is_full or not all(x in (0, 1) for x in row):
            raise ValueError(
                f"{name} must be rows of 0 and 1, with a column for each of the {columns} labels, "
                f"but row {number} (counting from 0) is {row!r:.60}"
            )
    return [[column for column, x in enumerate(row) if x] for row in rows]


def labelled_examples(
    texts: Iterable[object], labels: object, prefix: str = "", *, columns: int = 0
) -> Examples:
    """A label for each text, or for each a list of them. With `columns`, they are given as rows of
    that many 0s and 1s."""
    name = f"{prefix}labels"
    names = f"{prefix}texts", name
    texts, rows = paired_rows(
        as_texts_or_pairs(texts, name=names[0]), _as_rows(labels, columns, name), names
    )
    several = isinstance(rows[0], list | tuple | set | frozenset)
    first: tuple[int, Label | float] | None = None

    def broken(rule: str, row: int) -> ValueError:
        where = f"row {row} (counting from 0) is {rows[row]!r:.60}"
        return ValueError(f"{name} must {rule}, but {where}")

    for row, given in enumerate(rows):
        if several != isinstance(given, list | tuple | set | frozenset):
            raise broken("be strings or integers, or all lists of them", row)
        own = plain_rows(given, name) if several else [given]
        for label in own:
            # pandas turns a column of integers into floats as soon as one is missing.
            if not isinstance(label, str | int | float) or (type(label) is float and label % 1):
                raise broken("be strings or integers", row)
            first = first or (row, label)
            if isinstance(label, str) != isinstance(first[1], str):
                raise ValueError(
                    f"{name} mix strings and numbers: row {first[0]} is {first[1]!r:.60} and row "
                    f"{row} is {label!r:.60}"
                )
        if len(set(own)) < len(own):
            raise broken("name each of a text's labels once", row)
        rows[row] = own if several else given
    return list(texts), rows


def weighted_examples(
    texts: Iterable[str], labels: object, weights: Iterable[float] | None, columns: int
) -> tuple[list[str], list[Any], list[float] | None]:
    texts, rows = labelled_examples(texts, labels, columns=columns)
    if weights is not None:
        weights = paired_rows(rows, weights, ("labels", "sample_weight"))[1]
    return texts, rows, weights


def plain_names(labels: Any) -> Any:
    """`labels=` as a list or a dict, from an array, a tuple or the like."""
    if isinstance(labels, Mapping):
        return dict(zip(plain_rows(labels.keys(), "labels"), labels.values(), strict=True))
    return None if labels is None else plain_rows(labels, "labels")


def every_label(rows: list[Any]) -> list[Label]:
    return [label for row in rows for label in row] if isinstance(rows[0], list) else rows


def respelled(
    rows: list[Any], classes: Sequence[Label] = (), *, allow_new: bool = False, name: str = "label"
) -> list[Any]:
    """With one spelling for each class: that among a model's `classes`, or else the commonest."""
    every = every_label(rows)
    if classes:
        usual = known_spellings(every, classes, allow_new=allow_new, name=name)
    else:
        usual = usual_spellings(every)
    if isinstance(rows[0], list):
        return [list(dict.fromkeys(map(usual.__getitem__, row))) for row in rows]
    return [usual[label] for label in rows]


def numbered(rows: list[Any], classes: Sequence[Label], several: bool, name: str) -> Column:
    """Class numbers; or for several labels, a Matrix with 1 for each that a text has."""
    number = {label: i for i, label in enumerate(classes)}
    if isinstance(rows[0], list) != several:
        raise ValueError(
            f"each {name} must be {'a list' if several else 'one label'}, as in training"
        )
    rows = respelled(rows, classes, name=name)
    if not several:
        return [number[label] for label in rows]
    marks = Matrix.zeros(len(rows), len(classes), dtype="float32")
    for row, labels in enumerate(rows):
        for label in labels:
            marks[row, number[label]] = 1.0
    return marks


def class_weights(choice: object, rows: list[Any], classes: Sequence[Label]) -> list[float] | None:
    """For each class. With several labels, it is that of having the label against lacking it."""
    counts = Counter(every_label(rows))
    if choice is None:
        return None
    if choice == "balanced" and isinstance(rows[0], list):
        return [max(len(rows) - counts[c], 1) / max(counts[c], 1) for c in classes]
    if choice == "balanced":
        return [len(rows) / len(counts) / counts[c] if counts[c] else 1 for c in classes]
    if not isinstance(choice, Mapping):
        raise ValueError(f'class_weight must be "balanced" or a dict by label, not {choice!r:.60}')
    spellings = known_spellings(choice, classes, allow_new=True, name="class_weight label")
    weights = {spellings[label]: weight for label, weight in choice.items()}
    if len(weights) < len(choice):
        raise ValueError(f"class_weight spells one label in two ways: {list(choice)!r:.200}")
    # A fold of a cross-validation may lack a class, but a misspelt one leaves another without.
    if (unknown := weights.keys() - classes) and set(classes) - weights.keys():
        raise ValueError(f"class_weight has {unknown.pop()!r}, which is not among the labels")
    if not all(0 <= weight < float("inf") for weight in weights.values()):
        raise ValueError("each weight must be at least 0 and finite")
    return [weights.get(c, 1) for c in classes]


def weighted_objective(
    y: Column,
    count: int,
    by_class: list[float] | None,
    weights: list[float] | None,
    smoothing: float,
    margin: float,
) -> tuple[Objective, list[float] | None]:
    """For `count` classes, with each text's weight in it."""
    if isinstance(y, Matrix):  # several labels for a text
        objective = Objective("binary_cross_entropy", smoothing, by_class)
        return objective, example_weights(y, None, weights)
    weights = example_weights(y, dict(enumerate(by_class)) if by_class else None, weights)
    offsets = weights and margins(y, weights, count, margin)
    return Objective(label_smoothing=smoothing, offsets=offsets), weights


def margins(y: list[int], weights: list[float], count: int, strength: float) -> list[float]:
    """What to add to each class's logit in training, from the mean weight of its examples.

    A network learns a few examples by heart whatever their weight, so weights alone hardly move
    its boundaries. A class that is marked down in training has to win by that much more.
    """
    totals = [0.0] * count
    counts = Counter(c for c, weight in zip(y, weights, strict=True) if weight)
    for c, weight in zip(y, weights, strict=True):
        totals[c] += weight
    return [-strength * math.log(totals[c] / counts[c]) if counts[c] else 0 for c in range(count)]


def label_array(classes: Sequence[object]) -> Array:
    array = to_numpy(classes)
    # NumPy turns a mix of negative and huge integers into floats, and one with text into text.
    same = list(map(repr, array.tolist())) == list(map(repr, classes))
    return array if same else to_numpy(classes, dtype=object)
