"""The table reader under `Matrix.load`, for readers of other tables, such as those of texts."""

from fwmatrix._tables.cells import Listed, Row
from fwmatrix._tables.columns import Column, Table, fold, open_table

__all__ = ["Column", "Listed", "Row", "Table", "fold", "open_table"]
