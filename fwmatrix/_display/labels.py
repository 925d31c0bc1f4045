"""The user's names for rows, columns and the matrices of a stack."""

from collections.abc import Iterable
from typing import TypeAlias

from fwmatrix._display.excerpt import stack_shape

Labels: TypeAlias = Iterable[object] | None
Names: TypeAlias = list[str] | None


def read_labels(
    shape: tuple[int, ...], stack_labels: Labels, row_labels: Labels, col_labels: Labels
) -> list[Names]:
    """The names along each axis of `shape`, taken as a stack; None where none are given."""
    options = {"stack_labels": stack_labels, "row_labels": row_labels, "col_labels": col_labels}
    axes: list[Names] = []
    for (option, labels), length in zip(options.items(), stack_shape(shape), strict=True):
        if isinstance(labels, str | bytes) or not isinstance(labels, Iterable | None):
            raise TypeError(f"{option} must be a list of labels, not {labels!r:.60}")
        names = None if labels is None else [printable(label) for label in labels]
        if names is not None and len(names) != length:
            hint = "; a vector is shown as one row" if len(shape) == 1 else ""
            raise ValueError(f"{option} has {len(names)}, but shape {shape} needs {length}{hint}")
        axes.append(names)
    return axes


def printable(label: object) -> str:
    r"""`label` on one line, with a newline or another control character spelled out, as `\n`."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
