"""`python -m transformer` is the `fwmatrix` command."""

import sys

from transformer.commands import main

if __name__ == "__main__":
    sys.exit(main())
