"""TextClassifier on rare classes and on several labels, beside scikit-learn. Prints Markdown.

Usage: python benchmarks/tickets.py DATA_FOLDER [--development] [ROW ...]

The sentences are labelled by their source. Training takes the first 800, 80 and 20 of the three
files, with balanced class weights. For several labels it takes 800 of each, a sentence may also be
"positive", and its whole set must be right.

Each UCI file's last 200 sentences are the test rows. With --development they are never read: the
200 before them take their place, and each file has its turn as the large class.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from accuracy import SEEDS, Examples, tfidf
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC

from transformer import SentenceEncoder, TextClassifier, read_labelled

SITES = ("amazon_cells", "imdb", "yelp")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def splits(
    folder: Path, sizes: tuple[int, ...], label: Callable[[str, int], Any], development: bool
) -> Iterator[tuple[Examples, Examples]]:
    """The rows to train on, with that many from each site, and those to score."""
    end, rows = 800 if development else 1000, {}
    for site in SITES:
        texts, feelings = read_labelled(folder / f"uci-sentiment/{site}_labelled.txt")
        rows[site] = [
            (text, label(site, feeling)) for text, feeling in zip(texts, feelings, strict=True)
        ]
    for turn in range(3 if development else 1):
        counts = zip(SITES[turn:] + SITES[:turn], sizes, strict=True)
        train = [row for site, count in counts for row in rows[site][: min(count, end - 200)]]
        test = [row for site in SITES for row in rows[site][end - 200 : end]]
        yield tuple(tuple(map(list, zip(*part, strict=True))) for part in (train, test))


def ours(train: Examples, test: Examples, **options: Any) -> list[float]:
    made = (TextClassifier(seed=seed, verbose=False, **options) for seed in SEEDS)
    return [classifier.fit(*train).score(*test) for classifier in made]


def balanced_svm(train: Examples, test: Examples) -> float:
    svm = LinearSVC(class_weight="balanced", random_state=0)
    return make_pipeline(tfidf(), svm).fit(*train).score(*test)


def balanced_regression(train: Examples, test: Examples) -> float:
    regression = LogisticRegression(class_weight="balanced", max_iter=1000)
    return make_pipeline(SentenceEncoder(pretrained=MINILM), regression).fit(*train).score(*test)


def svm_for_each_label(train: Examples, test: Examples) -> float:
    marks = MultiLabelBinarizer().fit(train[1])
    svms = make_pipeline(tfidf(), OneVsRestClassifier(LinearSVC(random_state=0)))
    return svms.fit(train[0], marks.transform(train[1])).score(test[0], marks.transform(test[1]))


RARE = (800, 80, 20), lambda site, feeling: site
SEVERAL = (800, 800, 800), lambda site, feeling: [site, *["positive"] * feeling]
BALANCED = partial(ours, class_weight="balanced")
ROWS = {
    "scratch": (RARE, BALANCED, balanced_svm),
    "frozen": (
        RARE,
        partial(BALANCED, pretrained=MINILM, freeze_encoder=True),
        balanced_regression,
    ),
    "tuned": (RARE, partial(BALANCED, pretrained=MINILM), balanced_regression),
    "several": (SEVERAL, ours, svm_for_each_label),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--development", action="store_true")
    options = parser.parse_intermixed_args()
    print("| Row | Accuracy (each run) | Peer | Its accuracy |\n" + "| --- " * 4 + "|")
    for name in options.rows or ROWS:
        data, run, peer = ROWS[name]
        parts = list(splits(options.folder, *data, options.development))
        scores = [score for part in parts for score in run(*part)]
        each = ", ".join(f"{100 * score:.1f}" for score in scores)
        theirs = statistics.mean(peer(*part) for part in parts)
        title = peer.__name__.replace("_", " ")
        print(f"| {name} | {statistics.mean(scores):.1%} ({each}) | {title} | {theirs:.1%} |")


if __name__ == "__main__":
    main()
