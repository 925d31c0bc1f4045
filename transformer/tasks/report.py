"""How a classifier's answers compare with the true labels."""

from collections import Counter
from typing import Any

from fwmatrix import Matrix
from transformer.core import FilePath, Label
from transformer.text.terminal import spelled_out


class Report:
    """`precision`, `recall`, `f1` and `support` are dicts by label, and it prints as their table.

    `confusion[i, j]` counts the texts of `labels[i]` that were given `labels[j]`. With several
    labels for a text, `confusion[i]` is the 2 x 2 such matrix of label i, absent and then present,
    and `accuracy` is the share of texts with exactly the right set. A score of 0 / 0 is 0.
    """

    def __init__(self, classes: list[Label], true: list[Any], predicted: list[Any]) -> None:
        several = isinstance(true[0], list)
        sets = [[set(row if several else [row]) for row in side] for side in (true, predicted)]
        wanted, given = (Counter(label for row in side for label in row) for side in sets)
        right = Counter(label for row in map(set.intersection, *sets) for label in row)
        self.labels = labels = list(dict.fromkeys([*classes, *sorted(wanted), *given]))
        self.accuracy = sum(map(set.__eq__, *sets)) / len(true)
        self.support = {c: wanted[c] for c in labels}
        self.precision = {c: right[c] / max(given[c], 1) for c in labels}
        self.recall = {c: right[c] / max(wanted[c], 1) for c in labels}
        self.f1 = {c: 2 * right[c] / max(wanted[c] + given[c], 1) for c in labels}
        if several:
            cells = [(given[c] - right[c], wanted[c] - right[c], right[c]) for c in labels]
            self.confusion = Matrix([[[len(true) - sum(n), n[0]], n[1:]] for n in cells])
        else:
            pairs = Counter(zip(true, predicted, strict=True))
            self.confusion = Matrix([[pairs[row, column] for column in labels] for row in labels])

    def plot(self, path: FilePath | None = None) -> object:
        """Draw the confusion matrix into the file `path`, or on the screen."""
        table, columns = self._table()
        return table.plot(path, row_labels=list(map(str, self.labels)), col_labels=columns)

    def __repr__(self) -> str:
        scores = self.precision, self.recall, self.f1
        rows = [["", "precision", "recall", "F1", "support"]]
        rows += [
            [str(c), *(f"{s[c]:.3f}" for s in scores), str(self.support[c])] for c in self.labels
        ]
        counted = [c for c in self.labels if self.support[c]] or self.labels
        rows += [
            ["mean", *(f"{sum(s[c] for c in counted) / len(counted):.3f}" for s in scores), ""]
        ]
        table, columns = self._table()
        counts = [["true \\ given", *columns]]
        counts += [[str(c), *(f"{n:.0f}" for n in table[i])] for i, c in enumerate(self.labels)]
        return f"{_aligned(rows)}\n\naccuracy {self.accuracy:.3f}\n\n{_aligned(counts)}"

    def _table(self) -> tuple[Matrix, list[str]]:
        if self.confusion.ndim == 2:
            return self.confusion, list(map(str, self.labels))
        return self.confusion.reshape(-1, 4), ["rightly absent", "wrongly given", "missed", "found"]


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(spelled_out, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
