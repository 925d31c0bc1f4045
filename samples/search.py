"""Print the lines of a file that are nearest in meaning to a query.

Usage: python samples/search.py FILE QUERY [--top N] [--model NAME]
"""

import argparse
import sys
from pathlib import Path

from transformer import SentenceEncoder


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("query")
    parser.add_argument("--top", type=int, default=5, help="how many lines to print")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--encoding", default="utf-8-sig")
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    numbered = enumerate(options.file.read_text(options.encoding).split("\n"), start=1)
    lines = [(number, line.strip()) for number, line in numbered if line.strip()]
    if not lines:
        raise ValueError(f"{options.file} is empty")

    encoder = SentenceEncoder.from_pretrained(options.model, normalize=True)
    cosines = encoder.encode(line for _, line in lines) * encoder.encode([options.query])[0]
    for _ in lines[: max(options.top, 0)]:
        best = cosines.argmax()
        print("{:.3f}  line {}: {}".format(cosines[best], *lines[best]))
        cosines[best] = -2  # below any cosine


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except UnicodeDecodeError as error:
        sys.exit(f"error: the file is not {error.encoding} text; name its --encoding")
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
