"""Text that a terminal shows, and does not obey."""

_IN_LINE = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}
_IN_TEXT = {code: spelling for code, spelling in _IN_LINE.items() if chr(code) not in "\n\t"}


def spelled_out(text: object, *, keep_layout: bool = False) -> str:
    r"""With each control character as Python writes it; `keep_layout` spares tabs and line feeds.

    >>> print(spelled_out("a\tb\x1b[2J"))
    a\tb\x1b[2J
    """
    return str(text).translate(_IN_TEXT if keep_layout else _IN_LINE)
