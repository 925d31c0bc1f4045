"""Matrix's methods for showing it, which importing this adds to it.

Each imports what is slow only when it is called.
"""

from fwmatrix._display.heat_map import plot
from fwmatrix._display.html_table import repr_html
from fwmatrix._display.latex import to_latex
from fwmatrix._display.literal import repr_pretty, to_literal
from fwmatrix._display.viewer import view
from fwmatrix._matrix.matrix import add_methods

add_methods(
    plot, to_latex, view, __format__=to_literal, _repr_html_=repr_html, _repr_pretty_=repr_pretty
)
