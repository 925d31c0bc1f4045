"""`view`: a grid, sent to wherever the user is looking."""

import sys

from fwmatrix._display.cells import check_format
from fwmatrix._display.excerpt import MOST_WRITTEN, check_size, stack_shape
from fwmatrix._display.html_table import to_html
from fwmatrix._display.labels import Labels, read_labels
from fwmatrix._display.notebook import notebook_shell
from fwmatrix._display.table import tabulate
from fwmatrix._display.text_grid import to_grid
from fwmatrix._matrix.matrix import Matrix

MOST_IN_NOTEBOOK = 20_000  # cells; a browser labours over more


def view(
    self: Matrix,
    *,
    row_labels: Labels = None,
    col_labels: Labels = None,
    stack_labels: Labels = None,
    title: str | None = None,
    fmt: str = "",
) -> None:
    """Show every element in a grid, with rows and columns numbered from 0, or labelled.

    In a terminal, columns that do not fit follow in panels, and a long grid goes to the pager.
    A pipe or a file gets plain text, and a notebook a table. `fmt` is a format such as ".2f".

    >>> from fwmatrix import Matrix
    >>> Matrix([[19, 22], [43, 50]]).view()
    2 x 2 float64 matrix
    <BLANKLINE>
      |   0   1
    --+--------
    0 |  19  22
    1 |  43  50
    """
    values = self._shown()
    names = read_labels(values.shape, stack_labels, row_labels, col_labels)
    check_format(fmt)
    if shell := notebook_shell():
        edges = _notebook_edges(stack_shape(values.shape))
        table = tabulate(values, edges, names, title, fmt)
        # A console that is attached to a kernel shows the text.
        shell.display_pub.publish({"text/html": to_html(table), "text/plain": to_grid(table, 80)})
        return
    import shutil

    check_size(values, MOST_WRITTEN, "view")
    on_screen = sys.stdout.isatty()
    width, height = shutil.get_terminal_size((80, 24) if on_screen else (sys.maxsize, 0))
    text = to_grid(tabulate(values, None, names, title, fmt), width)
    if on_screen and text.count("\n") + 2 > height:  # the last line, and the next prompt
        import pydoc

        pydoc.pager(text + "\n")
    else:
        print(text)


def _notebook_edges(shape: tuple[int, ...]) -> list[int]:
    """How many to keep at both ends of each axis: the longest is halved until the table fits."""
    kept = list(shape)
    while kept[0] * kept[1] * kept[2] > MOST_IN_NOTEBOOK:
        kept[kept.index(max(kept))] //= 2
    return [(length + 1) // 2 for length in kept]
