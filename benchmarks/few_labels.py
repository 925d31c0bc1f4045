"""TextClassifier on a few texts a class, beside other ways to use the same encoder.

Usage: python benchmarks/few_labels.py DATA_FOLDER [--sets ...] [--sizes ...] [--methods ...]

It prints Markdown tables of the accuracy and of the seconds that fitting took. Every method gets
the same draws. With --cache, each run is kept in that file and never repeated, and the tables show
all that the file has for these sets and sizes. A size of 0 is no labels.
"""

import argparse
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from itertools import combinations_with_replacement, cycle, islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from accuracy import Examples
from sentence_peer import trained_peer
from sklearn.linear_model import LogisticRegression
from tickets import MINILM

from transformer import SentenceEncoder, TextClassifier, read_labelled

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FEELINGS = "negative", "positive"
SITES = {"amazon_cells": "product", "imdb": "movie", "yelp": "restaurant"}

Predictor = Callable[[list[str]], Any]


class DataSet(NamedTuple):
    encoder: str
    train: Examples
    test: Examples


def sst2(folder: Path) -> DataSet:
    parts = (read_labelled(folder / f"sst2/stsa.binary.{part}") for part in ("train", "dev"))
    train, dev = ((texts, [FEELINGS[int(label)] for label in labels]) for texts, labels in parts)
    return DataSet(MINILM, train, dev)


def uci(folder: Path) -> DataSet:
    """Six classes: each source, with each sentiment."""
    rows = []
    for site, subject in SITES.items():
        texts, labels = read_labelled(folder / f"uci-sentiment/{site}_labelled.txt")
        names = [f"{FEELINGS[int(label)]} {subject} review" for label in labels]
        rows += zip(texts, names, strict=True)
    train = [row for i, row in enumerate(rows) if i % 5]
    return DataSet(MINILM, as_examples(train), as_examples(rows[::5]))


def german(folder: Path) -> DataSet:
    train, dev = (
        read_labelled(folder / f"german-topics/{part}.tsv", text="text", label="category")
        for part in ("train", "dev")
    )
    return DataSet(MULTILINGUAL, train, dev)


def as_examples(rows: list[tuple[str, str]]) -> Examples:
    return [text for text, _ in rows], [label for _, label in rows]


def drawn(train: Examples, size: int, seed: int) -> Examples:
    """That many of each class, or all that it has."""
    rows = random.Random(seed).sample(list(zip(*train, strict=True)), len(train[0]))
    classes = ([row for row in rows if row[1] == label] for label in sorted(set(train[1])))
    return as_examples([row for own in classes for row in own[:size]])


@cache
def encoder_of(name: str) -> SentenceEncoder:
    return SentenceEncoder.from_pretrained(name)


@cache
def vectors_of(name: str, texts: tuple[str, ...]) -> Any:
    return encoder_of(name).transform(texts)


def ours(data: DataSet, train: Examples, seed: int, **options: Any) -> Predictor:
    options = options if train[0] else {"labels": sorted(set(data.train[1]))}
    classifier = TextClassifier.from_pretrained(data.encoder, seed=seed, verbose=False, **options)
    return (classifier.fit(*train) if train[0] else classifier).predict


def with_codes(data: DataSet, train: Examples, seed: int) -> Predictor:
    """Our default, where the labels' names mean nothing."""
    names = random.Random(seed).sample(classes := sorted(set(train[1])), len(classes))
    predict = ours(data, (train[0], [f"Q{names.index(label)}" for label in train[1]]), seed)
    return lambda texts: [names[int(code[1:])] for code in predict(texts)]


def regression(data: DataSet, train: Examples, seed: int) -> Predictor:
    vectors = vectors_of(data.encoder, tuple(train[0]))
    fitted = LogisticRegression(max_iter=1000).fit(vectors, train[1])
    return lambda texts: fitted.predict(vectors_of(data.encoder, tuple(texts)))


def names_alone(data: DataSet, train: Examples, seed: int) -> Predictor:
    """The name with the highest cosine."""
    names = vectors_of(data.encoder, classes := tuple(sorted(set(data.train[1]))))
    names = names / np.linalg.norm(names, axis=1, keepdims=True)
    return lambda texts: np.take(
        classes, (vectors_of(data.encoder, tuple(texts)) @ names.T).argmax(1)
    )


def setfit(data: DataSet, train: Examples, seed: int) -> Predictor:
    """SetFit's method with its defaults, in sentence-transformers' loop: every pair of texts, with
    the rarer kind repeated to match the other; one epoch of 16 pairs a step at a rate of 2e-5, on
    the squared error of their cosine; and then logistic regression."""
    rows, kinds = list(zip(*train, strict=True)), ([], [])
    for (first, label), (second, other) in combinations_with_replacement(rows, 2):
        kinds[label == other].append((first, second))
    count, shuffler = max(map(len, kinds)), random.Random(seed)
    pairs = [p for own in kinds for p in islice(cycle(shuffler.sample(own, len(own))), count)]
    scores = [0.0] * count + [1.0] * count
    model = trained_peer(data.encoder, pairs, scores, batch_size=16, rate=2e-5, seed=seed)
    fitted = LogisticRegression().fit(model.encode(train[0]), train[1])
    return lambda texts: fitted.predict(model.encode(texts))


SETS = {"sst2": sst2, "uci": uci, "german": german}
METHODS: dict[str, Callable[[DataSet, Examples, int], Predictor]] = {
    "ours": ours,
    "codes": with_codes,
    "frozen": partial(ours, freeze_encoder=True),
    "regression": regression,
    "names": names_alone,
    "first": partial(ours, pooling="first"),  # the head that `transformers` has
    "prototypes": partial(ours, pooling="mean"),  # however many the texts are
    "setfit": setfit,
}


def measured(data: DataSet, method: str, size: int, seed: int) -> tuple[float, float]:
    """The accuracy, and the seconds to load the encoder and fit."""
    train, start = drawn(data.train, size, seed), time.perf_counter()
    predict = METHODS[method](data, train, seed)
    seconds = time.perf_counter() - start
    return float(np.mean(np.array(predict(data.test[0])) == np.array(data.test[1]))), seconds


def print_tables(runs: dict[str, Any], options: argparse.Namespace) -> None:
    """A mean over fewer draws than were asked for has their number after it."""
    methods = [method for method in METHODS if any(f" {method} " in key for key in runs)]
    for column, form in enumerate(["{:.1%}", "{:.1f} s"]):
        print(f"\n| Set | Texts a class | {' | '.join(methods)} |")
        print("| --- " * (2 + len(methods)) + "|")
        for name, size in product(options.sets, options.sizes):
            cells = []
            for method in methods:
                keys = [f"{name} {size} {method} {seed}" for seed in seeds_for(size, options.draws)]
                found = [runs[key][column] for key in keys if key in runs]
                note = f" ({len(found)})" * (len(found) < len(keys))
                cells.append(form.format(statistics.mean(found)) + note if found else "")
            print(f"| {name} | {size} | {' | '.join(cells)} |")


def seeds_for(size: int, draws: int) -> range:
    return range(draws if size else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sizes", nargs="+", type=int, default=[0, 4, 8, 32, 128])
    usual = ["ours", "codes", "regression", "names", "first"]
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=usual)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    runs = json.loads(options.cache.read_text()) if options.cache and options.cache.exists() else {}
    if "setfit" in options.methods:  # so that its first run is not charged for this
        import_module("sentence_transformers")
    sets = {name: SETS[name](options.folder) for name in options.sets}
    for size, name, method in product(options.sizes, sets, options.methods):
        for seed in seeds_for(size, options.draws) if size or method in ("ours", "names") else ():
            if (key := f"{name} {size} {method} {seed}") not in runs:
                runs[key] = measured(sets[name], method, size, seed)
                if options.cache:
                    options.cache.write_text(json.dumps(runs, indent=0))
    print_tables(runs, options)


if __name__ == "__main__":
    main()
