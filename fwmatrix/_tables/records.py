"""JSON as a table: a record on each line, or one array of records."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TypeVar

from fwmatrix._tables.cells import Absent, Row, as_cell
from fwmatrix._tables.limits import check_extent

# An object's first key, perhaps in an array; or an array of strings, or of arrays.
JSON_START = re.compile(r'\s*(?:(?:\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*(?:"[^"\n]*"\s*,|\[\s*["\d-]))')
_VALUE_START = re.compile(r"\S")
_LONGEST_NAME = 1000
T = TypeVar("T")


def json_rows(text: str, is_whole: bool) -> list[Row]:
    """Objects have their keys as row 0. In one array, the records are numbered as lines are.

    The blank lines between records come last, as rows with no cells.
    """
    try:
        records = list(json_values(text, parse_int=str, parse_float=_float))
        lines = enumerate(text.removesuffix("\n").split("\n") if records[1:] else [], start=1)
        blanks = [Row(line, []) for line, content in lines if not content.strip()]
        if len(records) == 1:
            records = _unwrapped(*records[0], is_whole)
        arrays = [Row(n, list(map(_cell, cells))) for n, cells in records if type(cells) is list]
        if len(arrays) == len(records):
            return arrays + blanks
        flat = [(line, _flattened(record, line)) for line, record in records]
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    keys = list(dict.fromkeys(key for _, record in flat for key in record))
    check_extent(len(flat), len(keys), sum(len(record) for _, record in flat))
    absent = Absent()
    rows = [Row(line, [record.get(key, absent) for key in keys]) for line, record in flat]
    return [Row(0, keys), *rows, *blanks]


def json_values(
    text: str,
    *,
    parse_int: Callable[[str], object] = int,
    parse_float: Callable[[str], object] = float,
) -> Iterator[tuple[int, object]]:
    """Each value with the line on which it starts. A key that an object has twice is refused."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_distinct, parse_int=parse_int, parse_float=parse_float
    )
    line, start, end = 1, 0, 0
    while found := _VALUE_START.search(text, end):
        if end and "\n" not in text[end : found.start()]:
            raise ValueError(f"line {line} is not one JSON object: more follows the first")
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError as error:
            raise ValueError(f"line {line} is not one JSON object or array ({error})") from None
        yield line, value


def _unwrapped(line: int, value: object, is_whole: bool) -> list[tuple[int, object]]:
    """The records of a file that is one value."""
    if isinstance(value, list) and all(isinstance(item, dict | list) for item in value):
        return list(enumerate(value, start=1))
    if isinstance(value, dict) and value and all(isinstance(v, dict) for v in value.values()):
        inner = {frozenset(item) for item in value.values()}
        is_indexed = any(keys and all(map(str.isdigit, keys)) for keys in (value, *inner))
        if is_indexed or (is_whole and len(inner) == 1 < len(value)):
            raise ValueError(
                "its JSON is one object of objects, which may be columns or rows; save an array "
                "of records or JSON lines, as pandas does with to_json(orient='records')"
            )
    return [(line, value)]


def _flattened(record: object, line: int) -> dict[str, str]:
    """{"a": {"x": 1}} has the column "a.x"."""

    def leaves(value: object, name: str) -> Iterator[tuple[str, str]]:
        if len(name) > _LONGEST_NAME:  # each key within it would repeat it
            raise ValueError(f"line {line} has a key past the limit of {_LONGEST_NAME} characters")
        if not isinstance(value, dict):
            yield name, _cell(value)
            return
        for key, inner in value.items():
            yield from leaves(inner, f"{name}.{key}" if name else key)

    if not isinstance(record, dict):
        raise ValueError(f"line {line} is not one JSON object, but {record!r:.40}")
    return _distinct(list(leaves(record, "")))


def _distinct(pairs: list[tuple[str, T]]) -> dict[str, T]:
    if len(record := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"a JSON object has the key {key!r:.40} twice")
    return record


def _float(spelling: str) -> float | str:
    """One that overflows is left as it is spelled, so that it cannot pass for an infinity."""
    return spelling if math.isinf(value := float(spelling)) else value


def _cell(value: object) -> str:
    is_nan = isinstance(value, float) and math.isnan(value)
    return Absent("nan" if is_nan else "") if value is None or is_nan else as_cell(value)
