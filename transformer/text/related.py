"""Reads a table of queries and their documents, or of pairs of texts with a score for each."""

import re
from typing import Any

from fwmatrix.tables import Column, File, Row, open_table

from .inputs import Pair
from .pairs import pair_rows, side_of

_NUMBERED = "sentence{}", "sentence {}", "text{}", "text {}", "question{}"
_QUERY_NAMES = {"query", "question", "anchor", "source", *(n.format(1) for n in _NUMBERED)}
_DOCUMENT_NAMES = {"document", "passage", "answer", "positive", "context", "target"}
_DOCUMENT_NAMES |= {name.format(2) for name in _NUMBERED}
_SCORE_NAMES = {"score", "similarity", "relevance", "label", "is duplicate"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


def read_related(
    path: File,
    query: str | int | None = None,
    document: str | int | None = None,
    score: str | int | None = None,
    **layout: Any,
) -> tuple[list[Pair], list[float] | None]:
    """The pairs, and their scores if it has any. The columns are found as `read_pairs` finds its
    own, and the other options are that function's."""
    sides = [Column("query", query, _QUERY_NAMES), Column("document", document, _DOCUMENT_NAMES)]
    with open_table(path, sides, **layout) as table:
        header, rows, columns = pair_rows(table, sides, layout.get("delimiter"))
        if not rows:
            raise ValueError("it has a header, but no pairs")
        queries, documents = (
            side_of(rows, column, side.keyword) for column, side in zip(columns, sides, strict=True)
        )
        top, pairs = header or rows[0], list(zip(queries, documents, strict=True))
        wanted = Column("score", score, _SCORE_NAMES)
        found = wanted.candidates(top, len(top.cells)) if header or score is not None else []
        if len(found) == 1:
            return pairs, [_score(row, found[0]) for row in rows]
        if found or (None in (query, document) and _may_have_scores(rows, columns)):
            raise ValueError(
                f"cannot tell whether a column scores the pairs; line {top.line} has {top}. Pass "
                "score= with its name or number, or if all pairs match, query= and document="
            )
        return pairs, None


def _may_have_scores(rows: list[Row], columns: list[int]) -> bool:
    """Pairs that are scored low would otherwise be learned as matches."""
    others = range(max(columns) + 1, rows[0].width)
    return any(_NUMBER.fullmatch(rows[0].cell(column)) for column in others)


def _score(row: Row, column: int) -> float:
    cell = row.cell(column)
    if not (_NUMBER.fullmatch(cell) and 0 <= (score := float(cell.replace(",", "."))) <= 1):
        raise ValueError(f"line {row.line} has the score {cell!r:.40}, which is not from 0 to 1")
    return score
