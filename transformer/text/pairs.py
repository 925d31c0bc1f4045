"""Reads a file of sentence pairs, refusing whatever would lose, merge or misalign a row."""

import re

from fwmatrix.tables import Column, File, Row, Table, fold, is_error, open_table

_SIDE_WORDS = (
    {"source", "src", "input", "original", "from"},
    {"target", "tgt", "trg", "output", "translation", "to"},
)
_ENDINGS = ("", " text", " sentence")
# Two of these are a header. A first row that only looks like one is asked about, so the list need
# not be whole. Codes that are also common words, such as "no", are left out.
_HEADINGS = frozenset(
    """source target src tgt trg input output original translation text sentence from to
    english spanish french german italian portuguese dutch russian chinese japanese korean arabic
    hindi turkish polish swedish espanol español ingles inglés francais français deutsch
    en es fr de it pt nl ru zh ja ko ar tr pl sv eng spa fra fre deu ger ita por""".split()  # noqa: SIM905
)
_LOCALE = re.compile(r"[a-z]{2,3}[-_]([A-Z]{2}|[A-Z][a-z]{3})")  # en-US, deu_Latn
_NAME = re.compile(r"[^\W\d][\w-]*( \w+)?( ?\(.*\))?")
_ID = re.compile(r"\S*\d\S*(?<![.!?])|(?i:(.*[ _.])?(id|idx|index|key))")
_REMARK = re.compile(r"CC\b.*|.*(https?://|©|Attribution).*|[\W\d]*")
_SAMPLE, _CLIP = 200, 300  # the rows, and the characters of each cell, that show what a column is


def read_pairs(
    path: File,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    quoted: bool | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | int | None = None,
) -> tuple[list[str], list[str]]:
    """Return the sources and the targets in a table or in JSON.

    `source` and `target` are a column's name, or its number from 0: by default, those called so, or
    else the first two, if no other can be meant. A row is the header if it has the names given, or
    names such as "source" and "English". The other options are `read_labelled`'s.

    Raises:
        ValueError: the file is damaged, or its columns or its header are in doubt.
    """
    sides = [
        Column(keyword, choice, {word + ending for word in words for ending in _ENDINGS})
        for keyword, choice, words in zip(
            ("source", "target"), (source, target), _SIDE_WORDS, strict=True
        )
    ]
    with open_table(
        path,
        sides,
        header=header,
        delimiter=delimiter,
        quoted=quoted,
        encoding=encoding,
        sheet=sheet,
    ) as table:
        _, rows, columns = pair_rows(table, sides, delimiter)
        return side_of(rows, columns[0], "source"), side_of(rows, columns[1], "target")


def pair_rows(
    table: Table, sides: list[Column], delimiter: str | None
) -> tuple[Row | None, list[Row], list[int]]:
    """The header if there is one, the rows below it, and the two columns of the pairs."""
    start = 0 if table.header is False else table.find_top(sides, "column")
    top, below = table.rows[start], table.rows[start + 1 : start + _SAMPLE]
    _check_splitting(table, table.rows[start:], delimiter)
    is_named = table.header is not False and all(side.named_in(top) for side in sides)
    columns = _find_columns(top, below, sides, is_named)
    is_named = is_named or any(isinstance(side.choice, str) for side in sides)
    names = [top.cell(column) for column in columns]
    are_headings = names == ["0", "1"] or all(map(_is_heading, names))
    has_header = is_named or (are_headings if table.header is None else table.header)
    if all(side.choice is None for side in sides) and not is_named:
        columns = _in_order(top, columns) if has_header else columns
        if not (has_header and all(map(_is_heading, names))):
            _check_no_rival(top, below, columns, has_header, sides)
    if table.header is None and not has_header:
        _check_not_header(top, below, columns)
    rows = table.below(start) if has_header else table.rows
    if has_header:
        _check_around_header(table, start, columns)
    return top if has_header else None, rows, columns


def _find_columns(top: Row, below: list[Row], sides: list[Column], is_named: bool) -> list[int]:
    """Those that are chosen or named; or else the first two, past any empty ones at the left."""
    found = []
    for side in sides:
        named = side.candidates(top, len(top.cells)) if is_named or side.choice is not None else []
        if len(named) > 1:
            raise ValueError(
                f"several columns may hold the {side.keyword}: {top}; pass one as {side.keyword}="
            )
        found.append(named[0] if named else None)
    if found[0] is not None and found[0] == found[1]:
        raise ValueError(f"{_both(sides)} both give column {found[0]}")
    left = next(
        i
        for i in range(top.width + 1)
        if i + 2 >= top.width or any(row.cell(i) for row in [top, *below])
    )
    if found.count(None) == 1 and not {*found} <= {None, left, left + 1}:
        raise ValueError(f"beyond the first two columns, give both {_both(sides)}")
    spare = (column for column in (left, left + 1) if column not in found)
    return [next(spare) if column is None else column for column in found]


def _both(sides: list[Column]) -> str:
    return " and ".join(f"{side.keyword}=" for side in sides)


def _words(name: str) -> set[str]:
    return set(re.findall(r"\w+", fold(name)))


def _is_heading(name: str) -> bool:
    words = set(fold(name).replace(".", " ", name.rstrip(".").count(".")).split())
    return bool(_LOCALE.fullmatch(name) or (words and words <= _HEADINGS))


def _check_not_header(top: Row, below: list[Row], columns: list[int]) -> None:
    """Raises if the cells could be names, and either one is or the rows below look different."""
    names = [top.cell(column) for column in columns]

    def look(row: Row) -> list[tuple[bool, ...]]:
        cells = map(row.cell, columns)
        return [(bool(_NAME.fullmatch(c)), c[:1].isupper(), "_" in c) for c in cells]

    words = list(map(_words, names))
    is_code = all(len(name) == 2 and name.isascii() and name.islower() for name in names)
    # Two words are more often a short sentence, unless as in "Czech title" and "Slovak title".
    is_phrase = any(" " in name and "(" not in name for name in names)
    is_phrase = is_phrase and not words[0] & words[1] and not (words[0] | words[1]) & _HEADINGS
    is_usual = 2 * sum(look(row) == look(top) for row in below) > len(below) or not below
    if all(map(_NAME.fullmatch, names)) and (
        is_code or any(map(_is_heading, names)) or (not is_usual and not is_phrase)
    ):
        raise ValueError(
            f"cannot tell whether line {top.line}, {top}, is a header or a pair; "
            "pass header=True or header=False"
        )


def _in_order(header: Row, columns: list[int]) -> list[int]:
    """Turned round if the names say so, as those of "target (de)" and "English" do."""
    first, second = (_words(header.cell(column)) for column in columns)
    first, second, (sources, targets) = first - second, second - first, _SIDE_WORDS
    is_turned = first & targets or second & sources
    if is_turned and (first & sources or second & targets):
        raise ValueError(f"cannot tell the source from the target in {header}; pass source=")
    return columns[::-1] if is_turned else columns


def _check_no_rival(
    top: Row, below: list[Row], columns: list[int], has_header: bool, sides: list[Column]
) -> None:
    """The first two of several columns are taken only if the others cannot be meant."""
    rows = below if has_header else [top, *below]

    def is_mostly(column: int, pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(r.cell(column)[:_CLIP])) for r in rows) > len(rows)

    others = range(max(columns) + 1, max(row.width for row in [top, *below]))
    names = [top.cell(column) for column in columns if has_header]
    has_ids = any(_ID.fullmatch(name[:_CLIP]) for name in names) and names != ["0", "1"]
    has_ids = bool(others) and (has_ids or any(is_mostly(column, _ID) for column in columns))
    if has_ids or not all(is_mostly(column, _REMARK) for column in others):
        raise ValueError(
            f"cannot tell which two columns hold the pairs; line {top.line} has {top}. Pass "
            f"{_both(sides)} with their names, or their numbers counting from 0"
        )


def _check_splitting(table: Table, rows: list[Row], delimiter: str | None) -> None:
    top, width = rows[0], rows[0].width
    if table.delimiter == " " and delimiter is None:
        raise ValueError(f"line {top.line} has no tab or comma between a source and a target")
    table.check_quotes(rows, lambda cells: len(cells) > 1)
    for row in rows if table.delimiter not in "\t" else ():
        # Outside a tab-separated file, a further cell may be the rest of a sentence.
        is_uneven = min(row.width, width) > 1 and max(row.width, width) > 2
        if is_uneven and (len(row.cells) != len(top.cells) or row.width > width):
            raise ValueError(
                f"line {row.line} has {row.width} cells, {row}, but line {top.line} has "
                f"{width}: a cell that holds the delimiter must be in double quotes"
            )


def _check_around_header(table: Table, start: int, columns: list[int]) -> None:
    table.check_not_repeated(start, columns)
    for row in table.rows[:start]:
        if all(map(row.cell, columns)):
            raise ValueError(
                f"line {row.line} looks like a pair, but is above the header on line "
                f"{table.rows[start].line}; delete it if it is a title, or pass header=False if "
                "both are pairs"
            )
    if any(row.width > 1 for row in table.rows[:start]):
        table.doubts.append(f"the title above line {table.rows[start].line} is skipped")


def side_of(rows: list[Row], column: int, side: str) -> list[str]:
    texts = [row.text_at(column, side) for row in rows]
    if "" in texts or any(map(is_error, texts)):
        row = next(r for r, text in zip(rows, texts, strict=True) if not text or is_error(text))
        if len(row.cells) == 1:
            raise ValueError(f"line {row.line} has only one column, {row}")
        cause = f"{row.cell(column)!r} in place of its" if row.cell(column) else "an empty"
        raise ValueError(f"line {row.line} has {cause} {side}: {row}")
    return texts
