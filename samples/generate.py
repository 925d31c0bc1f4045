"""Write on from a prompt, with a model trained on your text file, with GPT-2, or with both.

Usage: python samples/generate.py [FILE] [--pretrained [NAME]] [--prompt TEXT]
"""

import argparse
import sys
from pathlib import Path

from transformer import TextGenerator

GPT2 = "distilbert/distilgpt2"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help=f"a text to learn; if none, {GPT2}")
    parser.add_argument("--pretrained", nargs="?", const=GPT2, help="a hub name or a folder")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--minutes", type=float, help="the most that training may take")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--save", metavar="MODEL", help="a file for transformer.load")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--tokens", type=int, default=200, help="how many to write")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int)
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    text = options.file and options.file.read_text(options.encoding)
    if options.pretrained or text is None:
        generator = TextGenerator.from_pretrained(options.pretrained or GPT2, seed=options.seed)
    else:
        generator = TextGenerator(seed=options.seed)
    if text is not None:
        generator.fit(text, minutes=options.minutes, epochs=options.epochs)
    if options.save:
        generator.save(options.save)

    pieces = generator.stream(
        options.prompt, options.tokens, temperature=options.temperature, top_k=40, seed=options.seed
    )
    print(options.prompt, end="")
    for piece in pieces:
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except UnicodeDecodeError as error:
        sys.exit(f"error: the file is not {error.encoding} text; name its --encoding")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
