"""From a path or an open file to its bytes, its text or its lines."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, TypeAlias, cast

import numpy as np

from fwmatrix._tables.limits import LONGEST_LINE, TEXT_ALLOWANCE, check_expansion

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

File: TypeAlias = str | os.PathLike[str] | IO[str] | IO[bytes]
Stream: TypeAlias = IO[str] | IO[bytes]

_OPENERS: dict[str, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    ".gz": lambda packed: gzip.GzipFile(fileobj=packed),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_BATCH = 256
_ENCODING_ADVICE = "name its encoding, such as encoding='cp1252' or encoding='utf-16'"


def name_of(file: File) -> str:
    """What a message calls it."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the file"


def extension_of(file: File) -> str:
    """In lower case, and under any compression."""
    stem, extension = os.path.splitext(name_of(file).lower())
    return os.path.splitext(stem)[1] if extension in _OPENERS else extension


class _Metered(io.RawIOBase):
    """A stream's bytes as they arrive, counted and checked. Closing it leaves the stream open."""

    def __init__(self, stream: Stream, check: Callable[[bytes], None] = lambda _: None) -> None:
        self._read, self._check, self.count = getattr(stream, "read1", stream.read), check, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(1 << 20), b""))
        chunk = self._read(size)
        if isinstance(chunk, str):
            chunk = chunk.encode(errors="surrogateescape")
        self.count += len(chunk)
        self._check(chunk)
        return chunk

    def readinto(self, buffer: "WriteableBuffer") -> int:
        chunk = self.read(len(view := memoryview(buffer)))
        view[: len(chunk)] = chunk
        return len(chunk)


@contextmanager
def opened(file: File, allowance: int = TEXT_ALLOWANCE) -> Iterator[Stream]:
    """Decompressed, within the limit on expansion. A ValueError raised within names the file."""
    with ExitStack() as stack:
        stream = file if hasattr(file, "read") else stack.enter_context(open(os.fspath(file), "rb"))
        opener = _OPENERS.get(os.path.splitext(name_of(file).lower())[1])
        try:
            if opener and isinstance(stream, io.BufferedReader | io.FileIO):
                packed = _Metered(stream)
                plain: _Metered = _Metered(
                    cast(Stream, stack.enter_context(opener(cast(IO[bytes], packed)))),
                    lambda _: check_expansion(plain.count, packed.count, allowance),
                )
                stream = io.BufferedReader(plain)
            yield cast(Stream, stream)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{name_of(file)}: it is cut off or damaged ({error})") from None
        except ValueError as error:
            raise ValueError(f"{name_of(file)}: {error}") from None


def count_line_feeds(content: bytes) -> int:
    """Several times as fast as `content.count`."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))


class _LineMeter:
    """Counts the line feeds in some bytes, and refuses a line as soon as it is too long."""

    def __init__(self, ends: bytes, longest: int) -> None:
        self._ends, self._longest, self._length, self.count = ends, longest, 0, 0

    def __call__(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), self._longest):  # so that no long line lies within one
            piece = chunk[start : start + self._longest]
            ends = {*map(piece.find, self._ends), *map(piece.rfind, self._ends)} - {-1}
            if self._length + min(ends, default=len(piece)) > self._longest:
                raise ValueError(
                    f"line {self.count + 1} is longer than the limit of {self._longest:,} bytes"
                )
            self._length = len(piece) - 1 - max(ends) if ends else self._length + len(piece)
            self.count += count_line_feeds(piece)


@contextmanager
def _decoding(stream: Stream, encoding: str | None, lines: _LineMeter) -> Iterator[IO[str]]:
    """Lines end at line feeds alone, and are left as they are."""
    encoding = encoding if encoding and isinstance(stream.read(0), bytes) else "utf-8-sig"
    try:
        yield io.TextIOWrapper(cast(IO[bytes], _Metered(stream, lines)), encoding, newline="\n")
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is not known; try 'cp1252' or 'utf-16'") from None
    except UnicodeDecodeError as error:
        line = 1 + lines.count - error.object.count(b"\n", error.start)
        raise ValueError(
            f"line {line} is not {encoding.removesuffix('-sig')} text; "
            f"save the file in UTF-8, or {_ENCODING_ADVICE}"
        ) from None


def _checked(text: str, line: int) -> str:
    """UTF-16 can pass for UTF-8, but for its NULs."""
    if "\0" in text:
        line += text.count("\n", 0, text.index("\0"))
        raise ValueError(f"line {line} holds a NUL character; if it is text, {_ENCODING_ADVICE}")
    return text.removeprefix("\ufeff")


def decode(stream: Stream, encoding: str | None, longest_line: int | None = None) -> str:
    """The whole text, with its line ends as they are."""
    with _decoding(stream, encoding, _LineMeter(b"\n\r", longest_line or LONGEST_LINE)) as text:
        return _checked(text.read(), 1)


def with_line_feeds(text: str, lone_return: str = "\n") -> str:
    """A CSV writer on Windows often ends a line with two returns and a line feed."""
    if "\r" not in text:
        return text
    decoder = io.IncrementalNewlineDecoder(None, translate=True)
    plain = decoder.decode(text, final=True)
    if decoder.newlines in ("\r\n", ("\n", "\r\n")):
        return plain
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", lone_return)


def read_text(file: File, *, encoding: str | None = None) -> str:
    """The whole text of a path or an open file, with a line feed at each line's end.

    A name that ends in .gz, .bz2 or .xz is decompressed. The default encoding is UTF-8.
    """
    with opened(file) as stream:
        return with_line_feeds(decode(stream, encoding))


def read_lines(file: File, *, encoding: str | None = None) -> Iterator[list[str]]:
    """The lines of a path or a binary stream, without their ends, in lists of up to 256.

    From a pipe, each list is handed over as soon as no further line has arrived. A carriage return
    ends a line only in a file that has no line feed. The rest is as for `read_text`.
    """
    arrived = _LineMeter(b"\n", LONGEST_LINE)
    with opened(file) as stream, _decoding(stream, encoding, arrived) as text:
        # In UTF-16, the byte of a line feed is also a part of other characters.
        is_counted = "\n".encode(cast(io.TextIOWrapper, text).encoding).count(0) == 0
        may_wait, batch = stream.isatty() or not stream.seekable(), []
        for number, line in enumerate(text, start=1):
            content = _checked(line, number)
            if number == 1 and not line.endswith("\n"):
                batch += content.removesuffix("\r").split("\r")
                break
            batch.append(content.rstrip("\r\n"))
            if len(batch) == _BATCH or (may_wait and (number >= arrived.count or not is_counted)):
                yield batch
                batch = []
        for start in range(0, len(batch), _BATCH):
            yield batch[start : start + _BATCH]
