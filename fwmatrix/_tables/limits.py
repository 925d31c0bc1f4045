"""The limits that keep a small file from filling the memory."""

LONGEST_LINE = 50_000_000  # bytes: over two million numbers, or a dozen long novels
# Any file may expand to this many bytes. Numbers get more, as a sparse matrix compresses well.
TEXT_ALLOWANCE, NUMBERS_ALLOWANCE = 25_000_000, 150_000_000
_GROWTH = 100  # beyond that. Prose compresses about 3 times, and a workbook's XML 10 to 30
_EXTENT, _SPARSENESS = 10_000_000, 10


def check_expansion(expanded: int, packed: int, allowance: int) -> None:
    if expanded > max(allowance, _GROWTH * packed):
        raise ValueError(
            f"it expands past the limit of {allowance:,} bytes, or {_GROWTH} times its size if "
            "that is more; if it is meant to, unpack it or save it as CSV"
        )


def check_extent(rows: int, columns: int, stored: int) -> None:
    """For a table whose file spells out only `stored` cells, and leaves the others to be filled."""
    if rows * columns > max(_EXTENT, _SPARSENESS * stored):
        raise ValueError(
            f"its cells span {rows:,} rows and {columns:,} columns, past the limit of {_EXTENT:,} "
            f"cells, or {_SPARSENESS} for each that it stores; delete those that lie far out"
        )
