"""Train a TextClassifier on a file of labelled texts, and report its accuracy on held-out ones.

Usage: python samples/classify.py FILE [--text COLUMN] [--label COLUMN] [--save MODEL]
"""

import argparse
import sys
from collections import Counter
from typing import Any

from transformer import TextClassifier, read_labelled, stratified_split


def column(value: str) -> str | int:
    return int(value) if value.isdecimal() else value


def yes_or_no(value: str) -> bool:
    if value.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError("must be True or False")
    return value.lower() == "true"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="CSV, TSV, or lines of a label, a space and a text")
    parser.add_argument("--text", type=column, help="the texts' column: a name or a number from 0")
    parser.add_argument("--label", type=column, help="the labels' column")
    parser.add_argument("--header", type=yes_or_no, help="whether a row names the columns")
    parser.add_argument("--quoted", type=yes_or_no, help="whether double quotes enclose cells")
    parser.add_argument("--delimiter", type=lambda value: value.replace("\\t", "\t"))
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--held-out", type=float, default=0.2, help="the share kept for testing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", metavar="MODEL", help="a file for transformer.load")
    return parser.parse_args()


def report(labels: list[Any], predicted: list[Any]) -> None:
    totals = Counter(labels)
    right = Counter(label for label, guess in zip(labels, predicted, strict=True) if label == guess)
    print(f"held-out accuracy: {right.total() / len(labels):.1%} of {len(labels):,} texts")
    print(f"always guessing the commonest label: {max(totals.values()) / len(labels):.1%}")
    for label, total in sorted(totals.items()):
        print(f"  {label}: {right[label]} of {total} right")


def main(options: argparse.Namespace) -> None:
    layout = ("text", "label", "header", "quoted", "delimiter", "encoding")
    texts, labels = read_labelled(options.file, **{name: vars(options)[name] for name in layout})
    print(f"{len(texts):,} texts in {len(set(labels))} classes")
    train, (test_texts, test_labels) = stratified_split(
        texts, labels, options.held_out, seed=options.seed
    )
    classifier = TextClassifier(seed=options.seed).fit(*train)
    report(test_labels, classifier.predict(test_texts).tolist())
    if options.save:
        classifier.save(options.save)


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
