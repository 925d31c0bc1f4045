"""Runs a command as Unix tools do: results on standard output, all else on standard error."""

import errno
import io
import os
import re
import sys
import warnings
from collections.abc import Collection, Sequence

from transformer.text.terminal import spelled_out

from .arguments import parse
from .flags import flag
from .outputs import check_standard_output, one_line

# What the library raises for a mistake in its input.
_MISTAKES = ValueError, TypeError, OSError, ImportError, LookupError, ArithmeticError, MemoryError
_KEYWORD = re.compile(r"\b([a-z_]+)=(True\b|False\b|'[^']*'|\"[^\"]*\"|\d+)?")
_RANGE = re.compile(r"=range\((\d+), (\d+)\)")
_LIST = re.compile(r"=\[([\d, ]+)\]")
_BARE_KEYWORD = re.compile(r"^[a-z]+(?= must be)|(?<![-/\\'\w])[a-z]+(_[a-z]+)+(?![./\\'\w])")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's. Returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    command, options = parse(arguments)
    keywords = set(options)

    def tell(kind: str, message: object) -> None:
        print(f"{kind}: {spelled_out(with_flags(str(message), keywords))}", file=sys.stderr)

    try:
        check_standard_output(
            options.get("file") or "-", options.get("model"), options.get("start")
        )
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", message)
            command(**{name: value for name, value in options.items() if value is not None})
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except _MISTAKES as error:
        if not _is_closed_pipe(error):
            is_about_a_file = isinstance(error, OSError) and error.filename
            tell("error", f"{error.filename}: {error.strerror}" if is_about_a_file else error)  # type: ignore[union-attr]
            return 1
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return 141
    return 0


def _is_closed_pipe(error: BaseException) -> bool:
    code = errno.EINVAL if sys.platform == "win32" else errno.EPIPE
    return isinstance(error, OSError) and error.errno in (code, errno.EPIPE) and not error.filename


def with_flags(message: str, keywords: Collection[str]) -> str:
    """The library's message on one line, with each of these keywords spelled as its flag."""

    def assigned(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in keywords:
            return found[0]
        if value in (None, "True", "False"):
            return flag(f"no_{name}" if value == "False" else name)
        return f"{flag(name)} {value}"

    message = _RANGE.sub(r"=\1:\2", one_line(message)).replace("=float('nan')", "='nan'")
    message = _LIST.sub(lambda found: "=" + found[1].replace(" ", ""), message)
    message = _KEYWORD.sub(assigned, message)
    return _BARE_KEYWORD.sub(lambda m: flag(m[0]) if m[0] in keywords else m[0], message)
