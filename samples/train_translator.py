"""Train a Translator on a file of sentence pairs, score it on held-out ones, and save it.

Usage: python samples/train_translator.py FILE [--minutes N] [--architecture lstm] [--save MODEL]
"""

import argparse
import os
import random
import sys
from pathlib import Path

from transformer import Translator, read_pairs


def column(value: str) -> str | int:
    return int(value) if value.isdecimal() else value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="TSV or CSV, with a source and a target in each row")
    parser.add_argument("--source", type=column, help="a column's name, or its number from 0")
    parser.add_argument("--target", type=column)
    parser.add_argument("--header", action=argparse.BooleanOptionalAction)
    parser.add_argument("--quoted", action=argparse.BooleanOptionalAction)
    parser.add_argument("--delimiter", type=lambda value: value.replace("\\t", "\t"))
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--architecture", choices=["transformer", "lstm"], default="transformer")
    parser.add_argument("--minutes", type=float, default=20, help="the most that training may take")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, default="translator.safetensors", metavar="MODEL")
    options = parser.parse_args()
    if options.save.is_dir() or not os.access(options.save.parent, os.W_OK):
        parser.error(f"cannot write {options.save}")
    return options


def main(options: argparse.Namespace) -> None:
    layout = ("source", "target", "header", "quoted", "delimiter", "encoding")
    sources, targets = read_pairs(options.file, **{name: vars(options)[name] for name in layout})
    # By source, since one sentence often comes with several translations.
    distinct = sorted(set(sources))
    held = set(random.Random(options.seed).sample(distinct, min(len(distinct) // 100, 1000)))
    train = [pair for pair in zip(sources, targets, strict=True) if pair[0] not in held]
    test = [pair for pair in zip(sources, targets, strict=True) if pair[0] in held]
    print(f"{len(train):,} pairs to train on, {len(test):,} held out")

    translator = Translator(options.architecture, seed=options.seed)
    translator.fit(*zip(*train, strict=True), minutes=options.minutes, epochs=options.epochs)
    translator.save(options.save)
    print(f"saved {options.save}, which transformer.load opens")
    if test:
        print(f"held-out BLEU: {translator.score(*zip(*test, strict=True)):.1f}")
    shown = [source for source, _ in (test or train)[:5]]
    for source, translation in zip(shown, translator.translate(shown), strict=True):
        print(f"{source} -> {translation}")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
