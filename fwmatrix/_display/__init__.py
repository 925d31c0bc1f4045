"""Showing a Matrix. These functions are its methods.

They are imported with the Matrix class, so each imports what is slow only when it is called.
"""

from fwmatrix._display.heat_map import plot
from fwmatrix._display.html_table import repr_html
from fwmatrix._display.latex import to_latex
from fwmatrix._display.literal import repr_pretty, to_literal
from fwmatrix._display.viewer import view

__all__ = ["plot", "repr_html", "repr_pretty", "to_latex", "to_literal", "view"]
