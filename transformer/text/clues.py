"""Whether long texts are told apart by one clue each, or by evidence from all over them.

The mean of a thousand words drowns one clue, and their peak ignores how much evidence there is. A
network learns its texts by heart in either way, so its loss cannot say which is right. Counting
words can, in a fraction of the time.
"""

import math
from collections.abc import Sequence

from fwmatrix import Generator, Matrix, concatenate

from .ngrams import split

MOST_TEXTS = 1000  # that are counted
FEWEST_LONG = 0.1  # as a share of the texts


def turn_on_clues(texts: Sequence[str], labels: Sequence[Sequence[object]], window: int) -> bool:
    """Whether a text's most telling word predicts its `labels` as well as all its words do, and
    better than chance. It is False unless enough texts are longer than the `window`.

    A word tells of a label by z = (k - n p) / sqrt(n p (1 - p) + 1), where n of the other texts
    have the word, k of those have the label, and p is the label's share of all the other texts.
    """
    chosen = Generator(0).permutation(len(texts))[:MOST_TEXTS]
    texts, labels = [texts[i] for i in chosen], [labels[i] for i in chosen]
    long = sum(len(text) > window and len(split(text, window + 1)) > window for text in texts)
    if long < max(FEWEST_LONG * len(texts), 2):
        return False
    ids: dict[str, int] = {}
    rows = [sorted({ids.setdefault(w, len(ids)) for w in ["", *split(text)]}) for text in texts]
    classes = list(dict.fromkeys(label for own in labels for label in own))
    marks = Matrix([[*(c in own for c in classes), 1] for own in labels], "float32")
    counts = Matrix.zeros(len(ids), len(classes) + 1, dtype="float32")  # the last column is n
    for row, mark in zip(rows, marks, strict=True):
        for word in row:
            counts[word] += mark
    peaks, sums = [], []
    for row, mark in zip(rows, marks, strict=True):
        others = counts.take(row, axis=0) - mark
        share = (counts[0] - mark)[:-1] / (len(rows) - 1)  # every text has the word ""
        expected = others[:, -1:].hadamard(share)
        z = (others[:, :-1] - expected).divide((expected.hadamard(1 - share) + 1).sqrt())
        peaks.append(z.max(axis=0, keepdims=True))
        sums.append(z.sum(axis=0, keepdims=True) / math.sqrt(len(row)))
    by_peak, by_sum = (_correlation(concatenate(each), marks[:, :-1]) for each in (peaks, sums))
    return by_peak >= max(by_sum - 0.01, 2 / math.sqrt(len(rows)))


def _correlation(x: Matrix, y: Matrix) -> float:
    """Pearson's, of each column with its like, and then their mean. A constant column has none."""
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    sizes = x.power(2).sum(axis=0).hadamard(y.power(2).sum(axis=0)).sqrt()
    return float(x.hadamard(y).sum(axis=0).divide(sizes.maximum(1e-6)).mean())
