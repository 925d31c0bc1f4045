"""Write on from a prompt, with a model trained on your text file, with GPT-2, or with both.

Usage: python samples/generate.py [FILE] [--pretrained [NAME]] [--prompt TEXT]
It calls `fwmatrix train generate` and `fwmatrix generate`.
"""

import argparse
import sys
import tempfile

from transformer import TextGenerator
from transformer.commands import main

GPT2 = "distilbert/distilgpt2"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help=f"a text to learn; if none, {GPT2}")
    parser.add_argument("--pretrained", nargs="?", const=GPT2, help="a hub name or a folder")
    parser.add_argument("--encoding")
    parser.add_argument("--minutes", type=float, help="the most that training may take")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--save", metavar="MODEL", help="a file for transformer.load")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--tokens", type=int, default=200, help="how many to write")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int)
    return parser.parse_args()


def flags(options: argparse.Namespace, *names: str) -> list[str]:
    return [f"--{name}={value}" for name in names if (value := vars(options)[name]) is not None]


def run(options: argparse.Namespace, scratch: str) -> int:
    model = options.pretrained or GPT2
    if options.file:
        model, start = options.save or scratch, ["--from", model] if options.pretrained else []
        training = flags(options, "encoding", "minutes", "epochs", "seed")
        if status := main(["train", "generate", options.file, "-o", model, *start, *training]):
            return status
    elif options.save:
        TextGenerator.from_pretrained(model).save(options.save)
    sampling = [*flags(options, "prompt", "temperature", "seed"), "--top-k=40"]
    return main(["generate", model, f"--max-new-tokens={options.tokens}", *sampling])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(run(parse_arguments(), f"{folder}/model"))
