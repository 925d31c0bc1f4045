"""Translator's defaults on Tatoeba's English and Spanish. Prints a row of a Markdown table.

Usage: python benchmarks/translation.py DATA_FOLDER [--architecture A] [--recipe R] [--minutes N]
"""

import argparse
import resource
import time
import zlib
from pathlib import Path

from transformer import Translator, read_pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--architecture", default="transformer")
    parser.add_argument("--recipe")
    parser.add_argument("--minutes", type=float, default=5)
    options = parser.parse_args()

    train, dev = [], []
    for pair in zip(*read_pairs(options.folder / "tatoeba/spa.txt"), strict=True):
        part = zlib.crc32(pair[0].encode()) % 100
        if part != 1:  # which is reserved
            (train if part else dev).append(pair)
    start = time.monotonic()
    translator = Translator(options.architecture, recipe=options.recipe, seed=0)
    translator.fit(*zip(*train, strict=True), minutes=options.minutes)
    minutes = (time.monotonic() - start) / 60
    beam, greedy = (
        translator.score(*zip(*dev, strict=True), beam_size=size, words_only=True)
        for size in (4, 1)
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # in kB on Linux
    print(
        f"| {options.architecture}, {options.recipe or 'default'} | {minutes:.1f} min "
        f"| {len(translator.history_['loss'])} | {beam:.1f} | {greedy:.1f} | {peak:.0f} MB |"
    )


if __name__ == "__main__":
    main()
