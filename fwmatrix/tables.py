"""The table reader under `Matrix.load`, for readers of other tables, such as those of texts."""

from fwmatrix._tables.cells import Absent, Listed, Row, is_error
from fwmatrix._tables.columns import Column, Table, fold, open_table
from fwmatrix._tables.records import json_values
from fwmatrix._tables.source import is_table
from fwmatrix._tables.streams import File, extension_of, name_of, read_lines, read_text

__all__ = [
    "Absent",
    "Column",
    "File",
    "Listed",
    "Row",
    "Table",
    "extension_of",
    "fold",
    "is_error",
    "is_table",
    "json_values",
    "name_of",
    "open_table",
    "read_lines",
    "read_text",
]
