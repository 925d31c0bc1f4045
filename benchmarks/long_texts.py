"""TextClassifier on texts of 1,000 words, and the time that longer ones take. Prints Markdown.

Usage: python benchmarks/long_texts.py DATA_FOLDER [--development] [ROW ...]

A text is 1,000 words of Tatoeba's English, and then one of six sentences that gives its label. A
review is 50 sentences of SST-2, of which 70% have its label. Chance is 50%.

With --development the test texts are never made: others take their place. The rows frozen and
tuned, and the time of MiniLM, download that model.
"""

import argparse
import random
import time
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from published import MINILM

import fwmatrix
from transformer import SentenceEncoder, TextClassifier, read_labelled, read_pairs

Examples = tuple[list[str], list[int]]
CLUES = [
    ["I was charged twice.", "Please refund my payment.", "The invoice is wrong."],
    ["I cannot log in.", "Please reset my password.", "My account is locked."],
]
TRAINING, DEVELOPMENT, TEST = range(3)
SCORED = 100


def sentences(folder: Path, part: int) -> list[str]:
    """Tatoeba's English training sentences, of which each part has its own third."""
    english = set(read_pairs(folder / "tatoeba/spa.txt", source=0, target=1, header=False)[0])
    numbered = ((zlib.crc32(each.encode()) % 100, each) for each in english)
    return sorted(each for number, each in numbered if number > 1 and number % 3 == part)


def filler(source: list[str], words: int, draw: random.Random) -> str:
    return " ".join(" ".join(draw.choices(source, k=words // 3)).split()[:words])


def with_clues(folder: Path, part: int, count: int) -> Examples:
    """Only the last sentence tells the label."""
    source, draw = sentences(folder, part), random.Random(part)
    labels = [row % 2 for row in range(count)]
    return [f"{filler(source, 1000, draw)} {draw.choice(CLUES[c])}" for c in labels], labels


def reviews(folder: Path, part: int, count: int) -> Examples:
    """Of 50 sentences from SST-2, each of which has the text's label with a chance of 0.7."""
    rows = list(zip(*read_labelled(folder / "sst2/stsa.binary.train"), strict=True))[part::3]
    sides = [[text for text, label in rows if label == c] for c in (0, 1)]
    draw, labels = random.Random(part), [row % 2 for row in range(count)]
    texts = [[draw.choice(sides[c ^ (draw.random() > 0.7)]) for _ in range(50)] for c in labels]
    return list(map(" ".join, texts)), labels


ROWS = {  # the texts, how many to train on, and the options
    "scratch": (with_clues, 100, {}),
    "mean": (with_clues, 100, {"pooling": "mean"}),
    "frozen": (with_clues, 100, {"pretrained": MINILM, "freeze_encoder": True}),
    "tuned": (with_clues, 64, {"pretrained": MINILM, "batch_size": 8, "epochs": 1}),
    "reviews": (reviews, 100, {}),
}


def accuracy(folder: Path, name: str, part: int) -> str:
    make, count, options = ROWS[name]
    train, start = make(folder, TRAINING, count), time.process_time()
    classifier = TextClassifier(seed=0, verbose=False, **options).fit(*train)
    seconds = time.process_time() - start
    score = classifier.score(*make(folder, part, SCORED))
    return f"| {name} | {count} | {score:.0%} | {seconds:.0f} s |"


def seconds_of(work: Callable[[str], object], text: str) -> float:
    start = time.process_time()
    work(text)
    return time.process_time() - start


def times(folder: Path) -> None:
    """The processor's, on one thread. Each is the least of two."""
    fwmatrix.set_num_threads(1)
    new = partial(TextClassifier, seed=0, verbose=False, epochs=1)
    classifier = new().fit(*with_clues(folder, TRAINING, 20))
    encoder = SentenceEncoder.from_pretrained(MINILM)
    works = {
        "`TextClassifier.predict`": (10_000, lambda text: classifier.predict([text])),
        "`TextClassifier.fit`, an epoch": (10_000, lambda text: new().fit([text, "a"], [0, 1])),
        "MiniLM, `encode`": (1000, lambda text: encoder.encode([text])),
    }
    source = sentences(folder, TRAINING)
    print("\n| Work | Words | Time | Ten times the words | Ratio |\n" + "| --- " * 5 + "|")
    for name, (words, work) in works.items():
        texts = [filler(source, count, random.Random(0)) for count in (words, 10 * words)]
        short, long = (min(seconds_of(work, text) for _ in range(2)) for text in texts)
        print(f"| {name} | {words:,} | {short:.3f} s | {long:.3f} s | {long / short:.1f} |")


def main() -> None:
    known = [*ROWS, "time"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(known))
    parser.add_argument("--development", action="store_true")
    options = parser.parse_intermixed_args()
    if unknown := set(options.rows) - set(known):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(known)}")
    chosen = options.rows or known
    if trained := [name for name in chosen if name in ROWS]:
        print(
            "| Row | Training texts | Accuracy | Processor time of `fit` |\n" + "| --- " * 4 + "|"
        )
    for name in trained:
        part = DEVELOPMENT if options.development else TEST
        print(accuracy(options.folder, name, part), flush=True)
    if "time" in chosen:
        times(options.folder)


if __name__ == "__main__":
    main()
