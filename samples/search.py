"""Print the lines of a file that are nearest in meaning to a query.

Usage: python samples/search.py FILE QUERY [--top N] [--model NAME]
It calls `fwmatrix search`, and takes that command's flags too.
"""

import argparse
import sys

from transformer.commands import main

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options, rest = parser.parse_known_args()
    sys.exit(main(["search", options.model, *rest]))
