"""`plot`: a heat map. Lengths are in inches."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fwmatrix._display.colours import Scale, choose_scale, ink_for
from fwmatrix._display.excerpt import check_size, sheet_name, stack_shape
from fwmatrix._display.labels import Labels, Names, read_labels
from fwmatrix._display.notebook import mark_as_shown
from fwmatrix._extras import require
from fwmatrix._files.atomic import replacing
from fwmatrix._matrix.matrix import Matrix

MOST_ELEMENTS = 50_000_000  # matplotlib needs tens of bytes for each
MOST_PANELS = 144
MOST_ANNOTATED = 600  # each is a text object, slow to draw
LONGEST_LABEL = 24

FONT_SIZE = 9  # points
LINE = 0.16  # the height of a line at that size
LETTER = 0.08  # and the width of a digit
SMALLEST_FONT = 6
LITERAL = {"parse_math": False, "usetex": False}  # a dollar sign is a dollar sign


def plot(
    self: Matrix,
    path: str | os.PathLike[str] | None = None,
    *,
    row_labels: Labels = None,
    col_labels: Labels = None,
    stack_labels: Labels = None,
    title: str | None = None,
    annotate: bool | None = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    ax: Any = None,
) -> Any:
    """Draw a heat map into the file `path`, or on the screen. Returns matplotlib's Figure.

    A vector is one row. A stack is a panel for each matrix, on one colour scale. If signs are
    mixed, zero is white; NaN and infinities are grey. `cmap`, `vmin` and `vmax` are matplotlib's.
    The values are written in where they fit, unless `annotate` says otherwise.

    With `ax`, an Axes (or one for each matrix of a stack), it draws there, shows nothing, and
    returns `ax`.
    """
    values = self._shown()
    if values.size == 0:
        raise ValueError(f"a Matrix of shape {values.shape} has nothing to plot")
    check_size(values, MOST_ELEMENTS, "plot")
    stack = values.reshape(stack_shape(values.shape))
    if len(stack) > MOST_PANELS:
        raise ValueError(
            f"plot draws at most {MOST_PANELS} matrices, not {len(stack)}; take a slice first"
        )
    headings, row_names, col_names = read_labels(values.shape, stack_labels, row_labels, col_labels)
    if headings is None and values.ndim > 2:
        headings = [sheet_name(values.shape, i) for i in range(len(stack))]
    if row_names is None and values.ndim == 1:
        row_names = [""]
    row_names, col_names = _shorten(row_names), _shorten(col_names)
    file_type = None if path is None else Path(path).suffix[1:] or "png"
    scale = choose_scale(values, cmap, vmin, vmax)

    on_screen = path is None and ax is None
    if ax is None:
        figure, panels, size = _new_figure(stack.shape, row_names, col_names, on_screen)
    else:
        figure, panels, size = _given_figure(ax, len(stack))
    for panel, sheet in zip(panels, stack, strict=True):
        image = panel.imshow(
            scale.in_units(sheet),
            norm=scale.norm,
            cmap=scale.cmap,
            aspect="auto",
            origin="upper",
            interpolation="nearest",  # smoothing would blend the columns of a tall matrix
        )
        panel.grid(False)
        _mark_axis(panel.xaxis, col_names, size[0])
        _mark_axis(panel.yaxis, row_names, size[1])
    panels[0].figure.colorbar(image, ax=panels, label=scale.note, aspect=_bar_aspect(panels, size))
    if annotate or (annotate is None and values.size <= MOST_ANNOTATED):
        _write_values(panels, stack, scale, size, always=bool(annotate))
    for panel, heading in zip(panels, _shorten(headings) or [], strict=False):
        panel.set_title(heading, fontsize=FONT_SIZE + 1, **LITERAL)
    if title is not None:
        (panels[0].figure.suptitle if headings else panels[0].set_title)(title, **LITERAL)

    if path is not None:
        with replacing(path) as draft:
            figure.savefig(draft, format=file_type, dpi=120, bbox_inches="tight")
    elif on_screen:
        require("matplotlib.pyplot", "plot").show()
        mark_as_shown(figure)
    return figure if ax is None else ax


def _new_figure(
    shape: tuple[int, ...], row_names: Names, col_names: Names, on_screen: bool
) -> tuple[Any, list[Any], tuple[float, float]]:
    """A figure, its panels, and the width and height of each."""
    count, rows, cols = shape
    across = count if count <= 3 else math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    usual = max(1.2, min(5.5, 11 / across))  # a panel's longer side, if cells need no more
    most = max(usual, min(10, 18 / across))

    def side(length: int, names: Names) -> float:
        return max(min(0.6 * length, usual), min(LINE * len(names or []), most))

    def margin(names: Names) -> float:
        return 0.45 + LETTER * max(map(len, names or ["000"]))

    width, height = side(cols, col_names), side(rows, row_names)
    below = margin(col_names) if col_names and _must_turn(col_names, width) else 0.4
    size = (
        max(across * (width + margin(row_names)) + 1, 3),
        max(down * (height + below + 0.25) + 0.2, 1.6),
    )
    if on_screen:
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    else:  # no window, and no entry in pyplot's list of open figures
        figure = require("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(down, across, i + 1) for i in range(count)], (width, height)


def _given_figure(ax: Any, count: int) -> tuple[Any, list[Any], tuple[float, float]]:
    """The same for the user's Axes."""
    panels = np.ravel(ax).tolist()
    if not all(isinstance(panel, require("matplotlib.axes", "plot").Axes) for panel in panels):
        raise TypeError(f"ax must be a matplotlib Axes or a list of them, not {ax!r:.60}")
    if len(panels) != count:
        raise ValueError(f"ax has {len(panels)} Axes, but needs {count}: one for each matrix")
    figure = panels[0].figure.figure  # the whole of it, if the Axes are in a subfigure
    width, height = panels[0].bbox.size / figure.dpi
    return figure, panels, (0.8 * width, height)  # the colour bar takes a fifth


def _bar_aspect(panels: list[Any], size: tuple[float, float]) -> float:
    """The ratio of height to width that makes the colour bar a line wide."""
    return len({panel.get_position().y0 for panel in panels}) * size[1] / LINE


def _shorten(names: Names) -> Names:
    return names and [n if len(n) <= LONGEST_LABEL else n[: LONGEST_LABEL - 1] + "…" for n in names]


def _must_turn(names: list[str], width: float) -> bool:
    return (max(map(len, names)) + 0.5) * LETTER > width / len(names)


def _mark_axis(axis: Any, names: Names, length: float) -> None:
    """Whole-number ticks, or as many of the names as fit, evenly spaced."""
    axis.set_tick_params(labelsize=FONT_SIZE)
    if names is None:
        ticker = require("matplotlib.ticker", "plot")
        bins = max(2, int(length / 0.45))
        axis.set_major_locator(
            ticker.MaxNLocator(bins, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        )
        return
    step = math.ceil(0.9 * LINE * len(names) / length)
    turn = axis.axis_name == "x" and _must_turn(names[::step], length)
    places = range(0, len(names), step) if any(names) else range(0)
    axis.set_ticks(places, [names[i] for i in places], rotation=90 * turn, **LITERAL)


def _write_values(
    panels: list[Any], stack: NDArray[Any], scale: Scale, size: tuple[float, float], always: bool
) -> None:
    _, rows, cols = stack.shape
    largest = float(np.abs(stack).max(where=np.isfinite(stack), initial=0))
    texts = np.array([_brief(x, largest) for x in stack.ravel().tolist()]).reshape(stack.shape)
    letters = max(map(len, texts.flat))
    share = min(1, size[0] / cols / (LETTER * (letters + 0.5)), size[1] / rows / LINE)
    if share * FONT_SIZE < SMALLEST_FONT and not always:
        return
    colours = scale.cmap(scale.norm(scale.in_units(stack)))
    for (sheet, row, col), text in np.ndenumerate(texts):
        panels[sheet].text(
            col,
            row,
            str(text),
            color=ink_for(colours[sheet, row, col]),
            fontsize=max(share * FONT_SIZE, 1),
            ha="center",
            va="center",
            in_layout=False,
        )


def _brief(x: float, largest: float) -> str:
    """Up to three digits, or a short whole part. Only zero is written as 0."""
    if 100 <= abs(x) < 1e6:
        return f"{x:.0f}"
    digits = 3 if 1 <= abs(x) < 100 else 1 if abs(x) < 0.01 * min(largest, 1) else 2
    return f"{x + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
