"""Train a TextClassifier on a file of labelled texts, and report its accuracy on held-out ones.

Usage: python samples/classify.py FILE [--text COLUMN] [--label COLUMN] [--save MODEL]
It calls `fwmatrix train classify`, and takes that command's flags too.
"""

import argparse
import sys
import tempfile

from transformer.commands import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--header", type=str.lower, choices=["true", "false"])
    parser.add_argument("--quoted", type=str.lower, choices=["true", "false"])
    parser.add_argument("--save", metavar="MODEL", help="a file for transformer.load")
    options, rest = parser.parse_known_args()
    for name in ("header", "quoted"):
        rest += {"true": [f"--{name}"], "false": [f"--no-{name}"], None: []}[vars(options)[name]]
    with tempfile.TemporaryDirectory() as folder:
        defaults = ["--held-out=0.2", "--seed=0", "-o", options.save or f"{folder}/model"]
        sys.exit(main(["train", "classify", *defaults, *rest]))
