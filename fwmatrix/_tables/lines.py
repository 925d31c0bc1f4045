"""The lines of a text file, found without splitting all of it."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

from fwmatrix._tables.cells import ERROR, QUOTED_CELL

# Minus sign and en dash; no-break, narrow and thin spaces; the Swiss thousands mark.
PLAIN = {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"}
# A `#` that starts a word starts a comment, unless it may start a cell of a row of numbers.
_CELL_STARTS = [
    ERROR,
    r"#(?:[^\Wa-z]|/){1,15}(?: *$| *[,;|\t])",  # a mark or a number that fills a cell: #NV, #3
    r'#[^\W\d][^,;|\t:=]{0,80}[,;|\t]"?[-+.]?\d',  # a label, and a number in the next cell
    r"#(?:\w{1,80}|#+)(?: +[-+.]?\d\S*)+ *$",  # the same between spaces
    r"#{3,}[,;|\t]",  # a number that was too wide for its column
]
_COMMENT = re.compile(rf"(?<![^ \t])(?!{'|'.join(_CELL_STARTS)})#")
_EMPTY_ROW = re.compile(r'[\s,;|"]*')
_WORD = re.compile(r"[^\W\d]{4}")
_SAMPLE_LINES = 200
_SAMPLE_SIZE = 1 << 16


class Line(NamedTuple):
    """A line without its comment, and its number from 1."""

    number: int
    text: str


class Body:
    """A text without its first and last lines, as offsets into it. It starts at `line`."""

    def __init__(self, text: str, skiprows: int, skipfooter: int) -> None:
        self._text, self._start, self._stop, self.line = text, 0, len(text), 1
        while self._stop and text[self._stop - 1] in " \n\x1a":  # DOS ends a file with Ctrl-Z
            self._stop -= 1
        for _ in range(min(skipfooter, self._stop)):
            self._stop = max(text.rfind("\n", 0, self._stop), 0)
        self.advance_to(skiprows + 1)

    def advance_to(self, line: int) -> list[int]:
        """Drop what is above `line`, and return the lines of it that were not blank."""
        dropped = []
        for piece, _ in islice(self.pieces(0), min(line - self.line, self._stop)):
            if piece.strip():
                dropped.append(self.line)
            self._start += len(piece) + 1
            self.line += 1
        return dropped

    def pieces(self, size: int) -> Iterator[tuple[str, bool]]:
        """Runs of whole lines, of at least `size` characters, and whether each is the last."""
        start = self._start
        while start < self._stop:
            end = self._end_of_line(start + size)
            yield self._text[start:end], end + 1 >= self._stop
            start = end + 1

    def lines(self) -> Iterator[Line]:
        """The lines that hold more than delimiters and a comment."""
        for number, (line, _) in enumerate(self.pieces(0), self.line):
            if not _EMPTY_ROW.fullmatch(content := without_comment(line)):
                yield Line(number, content)

    @cached_property
    def last_line(self) -> tuple[Line, int]:
        """The last of `lines()`, and the number of lines from there to the end."""
        stop, count = self._stop, 1
        while (start := self._text.rfind("\n", self._start, stop)) >= 0:
            if not _EMPTY_ROW.fullmatch(without_comment(self._text[start + 1 : stop])):
                break
            stop, count = start, count + 1
        return self._line_at(stop), count

    def sample(self) -> list[Line]:
        """The first lines and, as those may be all integers, the next with a comma or a point."""
        lines, size = [], 0
        for line in islice(self.lines(), _SAMPLE_LINES):
            lines.append(line)
            if not _WORD.search(line.text, 0, 80):  # long headings must not fill the sample
                size += len(line.text)
            if size > _SAMPLE_SIZE and len(lines) > 3:
                break
        if not lines:
            return []
        seen = Body(self._text, lines[-1].number, 0)._start
        marks = [mark for mark in ",." if mark not in lines[-1].text]
        found = (self._text.find(mark, seen, self._stop) for mark in marks)
        later = sorted({self._line_at(offset) for offset in found if offset >= 0})
        return lines + [line for line in later if not _EMPTY_ROW.fullmatch(line.text)]

    def _line_at(self, offset: int) -> Line:
        line = self._text[self._text.rfind("\n", 0, offset) + 1 : self._end_of_line(offset)]
        return Line(self._text.count("\n", 0, offset) + 1, without_comment(line))

    def _end_of_line(self, offset: int) -> int:
        end = self._text.find("\n", offset, self._stop)
        return self._stop if end < 0 else end


def with_plain_signs(text: str) -> str:
    for typographic, plain in PLAIN.items() if not text.isascii() else ():
        text = text.replace(typographic, plain)
    return text


def with_names_on_one_line(text: str) -> str:
    """A name with a line break in it is one cell. Comments keep the lines' numbers."""

    def joined(row: re.Match[str]) -> str:
        cells = re.findall(QUOTED_CELL, row[0])
        is_header = all(re.search(r"[^\W\d]", cell) for cell in cells if "\n" in cell)
        return "#\n" * row[0].count("\n") + row[0].replace("\n", " ") if is_header else row[0]

    row = r'^(?:[^"\n]*(?<![^,;|\t\n ])(?:"[^"]{0,200}")+(?![^,;|\t\n ]))+[^"\n]*$'
    head = text[: max(text.rfind("\n", 0, _SAMPLE_SIZE), 0)]
    return re.sub(row, joined, head, flags=re.M) + text[len(head) :] if '"' in head else text


def without_comment(line: str) -> str:
    """The line up to a `#` that starts a word outside quotes."""
    if "#" in line:
        quotes = position = 0
        for comment in _COMMENT.finditer(line):
            quotes += line.count('"', position, comment.start())
            position = comment.start()
            if quotes % 2 == 0:
                return line[:position]
    return line


def describe(noun: str, numbers: list[int]) -> str:
    """Ascending numbers, as in "lines 1-3, 7"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0])]
    shown = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs[:20])
    more = f" and {sum(map(len, runs[20:]))} more" if runs[20:] else ""
    return f"{noun}{'s' if numbers[1:] else ''} {shown}{more}"
