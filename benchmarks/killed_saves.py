"""Kills `save_pretrained` over an older folder at random moments, and loads what is left.

Usage: python benchmarks/killed_saves.py [CHECKPOINT] [KILLS]

It fails if a folder loads and gives neither the older model's answers nor the newer one's. Half of
the moments fall anywhere in the save. The switch is brief, so for the others it is slowed.
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from transformer import TextClassifier

TEXTS = ["refund my order", "cannot log in", "charged twice", "reset my password"]
PAUSE = 0.1  # before each renaming in a slowed save, as on a network's disk


def answers(task: TextClassifier) -> tuple[list[str], list[list[float]]]:
    return task.classes_.tolist(), task.predict_proba(TEXTS).tolist()


def save_in_a_child(
    task: TextClassifier, folder: Path, pause: float, kill_after: float | None
) -> float:
    """The seconds that it ran."""
    started = time.monotonic()
    if not (child := os.fork()):
        try:
            sys.addaudithook(lambda event, _: time.sleep(pause) if event == "os.rename" else None)
            task.save_pretrained(folder)
        finally:
            os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return time.monotonic() - started


def outcome(folder: Path, whole: dict[str, object]) -> str:
    try:
        found = answers(TextClassifier.from_pretrained(folder))
    except (OSError, ValueError):
        return "refused"
    return next((name for name, expected in whole.items() if found == expected), "WRONG")


def main(name: str = "sentence-transformers/all-MiniLM-L6-v2", kills: str = "50") -> int:
    old, new = (
        TextClassifier.from_pretrained(name, seed=seed, pooling="first", verbose=False).fit(
            TEXTS, labels * 2, epochs=2
        )
        for seed, labels in enumerate([["billing", "account"], ["money", "sign-in"]])
    )
    moments, counts = random.Random(0), Counter[str]()
    with tempfile.TemporaryDirectory() as room:
        original, folder = Path(room, "original"), Path(room, "folder")
        old.save_pretrained(original)
        shutil.copytree(original, folder)
        seconds = {pause: save_in_a_child(new, folder, pause, None) for pause in (0, PAUSE)}
        whole: dict[str, object] = {
            "old": answers(TextClassifier.from_pretrained(original)),
            "new": answers(TextClassifier.from_pretrained(folder)),
        }
        assert [classes for classes, _ in (answers(old), answers(new))] == [
            TextClassifier.from_pretrained(each).classes_.tolist() for each in (original, folder)
        ]
        for number in range(int(kills)):
            shutil.rmtree(folder)
            shutil.copytree(original, folder)
            pause = PAUSE * (number % 2)
            save_in_a_child(new, folder, pause, moments.uniform(0, 1.2 * seconds[pause]))
            counts[outcome(folder, whole)] += 1
    print(", ".join(f"{counts[name]} {name}" for name in ("old", "new", "refused", "WRONG")))
    return int(counts["WRONG"] > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
