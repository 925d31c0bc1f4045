"""The command with no arguments: a Python prompt for algebra."""

import code
import contextlib
import sys
from types import TracebackType

import fwmatrix

STARTUP = "import fwmatrix, transformer, numpy as np; from fwmatrix import *; from math import pi"


def prompt() -> None:
    """A Python prompt where np, pi and the public names of fwmatrix are imported."""
    names: dict[str, object] = {"__name__": "__console__"}
    console = code.InteractiveConsole(names)
    console.runsource(STARTUP)
    with contextlib.suppress(ImportError):  # Windows edits lines by itself
        import readline
        import rlcompleter

        readline.set_completer(rlcompleter.Completer(names).complete)
        readline.parse_and_bind("tab: complete")
    sys.ps1, sys.ps2 = (">>> ", "... ") if sys.stdin.isatty() else ("", "")
    banner = (
        f"fwmatrix {fwmatrix.__version__}. Try Matrix([[2, 1], [1, 3]]).inv(), or help(Matrix)."
    )
    earlier, sys.excepthook = sys.excepthook, _show_mistake
    try:
        console.interact(banner * sys.stdin.isatty(), exitmsg="")
    finally:
        sys.excepthook = earlier


def _show_mistake(
    kind: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    """The last line of a traceback. Before Python 3.12, only its own hook adds "Did you mean"."""
    if isinstance(error, SyntaxError):
        print(f"{kind.__name__}: {error.msg}", file=sys.stderr)
        return
    error.__cause__ = None  # which hides the exception's context too
    sys.tracebacklimit = 0
    try:
        sys.__excepthook__(kind, error, traceback)
    finally:
        del sys.tracebacklimit
