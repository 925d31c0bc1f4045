"""TextClassifier's defaults on three public sets, beside a TF-IDF SVM. Prints a Markdown table.

Usage: python benchmarks/accuracy.py DATA_FOLDER (docs/benchmarks.md says what it holds)
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from transformer import TextClassifier, read_labelled

SEEDS = (0, 1, 2)

Examples = tuple[list[str], list[Any]]


def data_sets(folder: Path) -> Iterator[tuple[str, Examples, Examples, float]]:
    """A name, the training part, the held-out part, and the target accuracy."""
    train, dev = (read_labelled(folder / f"sst2/stsa.binary.{part}") for part in ("train", "dev"))
    yield "SST-2, dev", train, dev, 0.78

    rows: list[Any] = []
    for site in ("amazon_cells", "imdb", "yelp"):
        rows += zip(*read_labelled(folder / f"uci-sentiment/{site}_labelled.txt"), strict=True)
    train, test = (
        ([text for text, _ in part], [label for _, label in part])
        for part in ([row for i, row in enumerate(rows) if i % 5], rows[::5])
    )
    yield "UCI sentiment, test", train, test, 0.81

    train, dev = (
        read_labelled(folder / f"german-topics/{part}.tsv", text="text", label="category")
        for part in ("train", "dev")
    )
    yield "SIB-200 German, dev", train, dev, 0.60


def tfidf() -> Any:
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_union(words, characters)


def svm_accuracy(train: Examples, held_out: Examples) -> float:
    svm = make_pipeline(tfidf(), LinearSVC(random_state=0))
    return float(svm.fit(*train).score(*held_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    print("| Set | Training texts | Accuracy (each seed) | Target | Slowest fit | SVM |")
    print("| --- " * 6 + "|")
    for name, train, held_out, target in data_sets(folder):
        scores, seconds = [], []
        for seed in SEEDS:
            start = time.perf_counter()
            classifier = TextClassifier(seed=seed).fit(*train, verbose=False)
            seconds.append(time.perf_counter() - start)
            scores.append(classifier.score(*held_out))
        mean, each = statistics.mean(scores), ", ".join(f"{100 * score:.1f}" for score in scores)
        print(
            f"| {name} | {len(train[0]):,} | {mean:.1%} ({each}) "
            f"| {target:.0%}{'' if mean >= target else ' MISSED'} | {max(seconds):.1f} s "
            f"| {svm_accuracy(train, held_out):.1%} |"
        )


if __name__ == "__main__":
    main()
