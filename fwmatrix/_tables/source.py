"""From an open file to its text, or to its rows where the format has cells of its own."""

import re
from typing import NamedTuple

from fwmatrix._tables.cells import Row
from fwmatrix._tables.records import JSON_START, json_rows
from fwmatrix._tables.streams import File, Stream, decode, extension_of, with_line_feeds

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON = (".json", ".jsonl", ".ndjson")
_EXCEL_SEP_LINE = re.compile(r'"?sep=([^\w"\n])"?[ \t;,]*$', re.IGNORECASE | re.MULTILINE)


class Source(NamedTuple):
    text: str = ""
    delimiter: str | None = None  # if the file declares it
    rows: list[Row] | None = None  # in place of the text. The keys of JSON are line 0


def is_table(file: File) -> bool:
    """Whether the file's name is that of a table: CSV, TSV, JSON or a workbook, even compressed."""
    return extension_of(file) in (".csv", ".tsv", *_JSON, *_WORKBOOKS)


def read_source(
    stream: Stream,
    extension: str,
    encoding: str | None,
    sheet: str | int | None,
    longest_line: int | None = None,
    lone_return: str = "\n",
) -> Source:
    """`lone_return` replaces a carriage return, unless the first line ends with one alone."""
    if extension in _WORKBOOKS:
        if not isinstance(content := stream.read(), bytes):
            raise ValueError("a workbook must be opened in binary mode")
        from fwmatrix._tables.workbook import sheet_rows  # whose XML and zip would slow `import`

        return Source(rows=sheet_rows(content, sheet))
    if sheet is not None:
        raise ValueError(f"sheet= is only for a workbook: {', '.join(_WORKBOOKS)}")
    text = decode(stream, encoding, longest_line)
    has_line_feeds = lone_return != "\n" and re.match(r"[^\r\n]*\r*\n", text)
    text = with_line_feeds(text, lone_return if has_line_feeds else "\n")
    if extension in _JSON or JSON_START.match(text):
        return Source(rows=json_rows(text, is_whole=extension == ".json"))
    declared = _EXCEL_SEP_LINE.match(text)  # its line break stays, for the line numbers
    return Source(text[declared.end() :], declared[1]) if declared else Source(text)
