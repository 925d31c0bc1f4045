"""The English MiniLM, tuned on Tatoeba to find a sentence's Spanish. Prints a Markdown table.

Usage: python benchmarks/retrieval.py DATA_FOLDER [--minutes 3] [--peer-minutes 6]

A query is right if its nearest among all the dev part's Spanish sentences is one of its
translations. The peer gets our batch size and our rate, which is four times its trainer's
default. 0 minutes leaves a row out.
"""

import argparse
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from sentence_peer import trained_peer
from tickets import MINILM

from transformer import SentenceEncoder, read_pairs

Pairs = list[tuple[str, str]]


def found_share(encoder: Any, pairs: Pairs) -> float:
    """MiniLM's vectors have length 1."""
    english, spanish = (sorted(set(side)) for side in zip(*pairs, strict=True))
    queries, documents = (np.asarray(encoder.encode(side)) for side in (english, spanish))
    nearest = [spanish[i] for i in (queries @ documents.T).argmax(axis=1)]
    return len(set(zip(english, nearest, strict=True)) & set(pairs)) / len(english)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--peer-minutes", type=float, default=6)
    parser.add_argument("--peer-rate", type=float, default=2e-4)
    options = parser.parse_args()
    train, dev = [], []
    for pair in zip(*read_pairs(options.folder / "tatoeba/spa.txt"), strict=True):
        if (part := zlib.crc32(pair[0].encode()) % 100) != 1:
            (train if part else dev).append(pair)
    encoder = SentenceEncoder.from_pretrained(MINILM, seed=0, verbose=False)
    print("| Tuned by | Minutes | Found first |\n| --- | --- | --- |")
    print(f"| Nothing | 0 | {found_share(encoder, dev):.1%} |", flush=True)
    if options.minutes:
        encoder.fit(train, minutes=options.minutes)
        print(f"| fwmatrix | {options.minutes:g} | {found_share(encoder, dev):.1%} |", flush=True)
    if minutes := options.peer_minutes:
        size = encoder.batch_size
        peer = trained_peer(
            MINILM, train, None, batch_size=size, rate=options.peer_rate, seed=0, minutes=minutes
        )
        print(f"| sentence-transformers | {minutes:g} | {found_share(peer, dev):.1%} |")


if __name__ == "__main__":
    main()
