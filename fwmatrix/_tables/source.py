"""From a path or an open file to its text, or to its rows where a library reads the format."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple, TypeAlias

from fwmatrix._extras import require
from fwmatrix._tables.cells import Listed, Row

File: TypeAlias = str | os.PathLike[str] | IO[Any]

LONGEST_LINE = 50_000_000  # bytes: over two million numbers, or a dozen long novels
_CHUNK = 1 << 20
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_EXCEL_SEP_LINE = re.compile(r'"?sep=([^\w"\n])"?[ \t;,]*$', re.IGNORECASE | re.MULTILINE)
_JSON_LINE = re.compile(r'\s*\{\s*"[^"\n]*"\s*:')
_ENCODING_ADVICE = "name its encoding, such as encoding='cp1252' or encoding='utf-16'"


class Source(NamedTuple):
    text: str = ""
    delimiter: str | None = None  # if the file declares it
    rows: list[Row] | None = None  # in place of the text. The keys of JSON lines are line 0


def name_of(file: File) -> str:
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(name) if isinstance(name, str | os.PathLike) else "the file"


def extension_of(file: File) -> str:
    """In lower case, and under any compression."""
    stem, extension = os.path.splitext(name_of(file).lower())
    return os.path.splitext(stem)[1] if extension in _OPENERS else extension


@contextmanager
def opened(file: File) -> Iterator[IO[Any]]:
    """Decompressed. A ValueError raised within gets the file's name."""
    with ExitStack() as stack:
        stream: Any = file
        if not hasattr(file, "read"):
            stream = stack.enter_context(open(os.fspath(file), "rb"))
        opener = _OPENERS.get(os.path.splitext(name_of(file).lower())[1])
        try:
            is_packed = opener and isinstance(stream, io.BufferedReader)
            yield stack.enter_context(opener(stream)) if opener and is_packed else stream
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{name_of(file)}: it is cut off or damaged ({error})") from None
        except ValueError as error:
            raise ValueError(f"{name_of(file)}: {error}") from None


def read_source(
    stream: IO[Any], extension: str, encoding: str | None, longest_line: int | None = None
) -> Source:
    if extension in (".xlsx", ".xlsm", ".xls", ".ods"):
        return Source(rows=_sheet_rows(stream))
    text = _decoded(_content(stream, longest_line or LONGEST_LINE), encoding or "utf-8-sig")
    if _JSON_LINE.match(text):
        return Source(rows=_json_rows(text))
    declared = _EXCEL_SEP_LINE.match(text)  # its line break stays, for the line numbers
    return Source(text[declared.end() :], declared[1]) if declared else Source(text)


def _content(stream: IO[Any], longest_line: int) -> Any:
    """Its bytes, or an open text file's characters."""
    chunks, length = [stream.read(0)], 0
    while chunk := stream.read(min(_CHUNK, longest_line)):
        ends = "\n\r" if isinstance(chunk, str) else b"\n\r"
        first = min((place for end in ends if (place := chunk.find(end)) >= 0), default=len(chunk))
        if length + first > longest_line:
            line = 1 + sum(earlier.count(ends[0]) for earlier in chunks)
            raise ValueError(f"line {line} is longer than the limit of {longest_line:,} bytes")
        last = max(map(chunk.rfind, ends))
        length = length + len(chunk) if last < 0 else len(chunk) - last - 1
        chunks.append(chunk)
    return chunks[0].join(chunks)


def _decoded(content: Any, encoding: str) -> str:
    try:
        text: str = content if isinstance(content, str) else content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding.removesuffix('-sig')} text; "
            f"save the file as CSV in UTF-8, or {_ENCODING_ADVICE}"
        ) from None
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a NUL character; if it is text, {_ENCODING_ADVICE}")
    return text.removeprefix("\ufeff")


def _sheet_rows(stream: IO[Any]) -> list[Row]:
    """Of the first sheet."""
    workbook = require("python_calamine", "files").CalamineWorkbook
    try:
        sheet = workbook.from_filelike(stream).get_sheet_by_index(0, load_merged_cells=False)
        values = sheet.to_python(False)
    except Exception as error:  # the library's errors share no base with a stream's
        raise ValueError(f"it cannot be read as a spreadsheet ({error})") from None
    return [Row(line, list(map(_cell, row))) for line, row in enumerate(values, start=1)]


def _json_rows(text: str) -> list[Row]:
    """An object within an object, as in {"translation": {"en": ...}}, gives its own keys."""
    records: dict[int, dict[str, Any]] = {}
    for line, content in enumerate(text.split("\n"), start=1):
        try:
            for key, value in json.loads(content).items() if content.strip() else ():
                inner = value if isinstance(value, dict) else {}
                records[line] = inner | records.get(line, {}) | ({} if inner else {key: value})
        except (ValueError, AttributeError, RecursionError) as error:
            raise ValueError(f"line {line} is not one JSON object ({error})") from None
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    if len(keys) * len(records) > 10 * len(text):
        raise ValueError(f"its lines have {len(keys)} different keys, and so make no table")
    rows = [Row(line, [_cell(record.get(key)) for key in keys]) for line, record in records.items()]
    return [Row(0, keys), *rows]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return Listed([str(item) for item in value])
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        value = int(value)  # a spreadsheet holds every number as a float
    return "" if value is None else str(value).strip()
