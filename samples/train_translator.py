"""Train a Translator on a file of sentence pairs, score it on held-out ones, and save it.

Usage: python samples/train_translator.py FILE [--minutes N] [--architecture lstm] [--save MODEL]
It calls `fwmatrix train translate`, and takes that command's flags too.
"""

import argparse
import sys

from transformer.commands import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", default="translator.safetensors", metavar="MODEL")
    options, rest = parser.parse_known_args()
    defaults = ["--held-out=0.01", "--minutes=20", "--seed=0", "-o", options.save]
    sys.exit(main(["train", "translate", *defaults, *rest]))
