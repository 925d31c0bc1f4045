import contextlib
import io
import math
import os
import pydoc
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from fwmatrix import Matrix
from fwmatrix.testing import matrices, shapes

ROOT = Path(__file__).resolve().parents[2]
NAN, INF = math.nan, math.inf
A = Matrix([[1, 2, 3], [4, 5, 6]])

ANY_SMALL = matrices(
    shapes(max_side=7), elements=st.floats() | st.floats(-1e7, 1e7) | st.integers(-9, 9)
)


def counting(*shape):
    return Matrix(np.arange(math.prod(shape)).reshape(shape))


def huge(*shape):
    """Far more elements than could be read or copied."""
    return Matrix.from_numpy(np.broadcast_to(1.5, shape))


def longest_line(text):
    return max(map(len, text.splitlines()))


# repr and format


@pytest.mark.parametrize(
    ("matrix", "text"),
    [
        (Matrix([[1, -20], [300, 4]]), "Matrix([[  1, -20],\n        [300,   4]])"),
        (Matrix([[-2, 1], [1.5, -0.5]]), "Matrix([[-2  ,  1  ],\n        [ 1.5, -0.5]])"),
        (Matrix([1 - 2e-16, 1.2345e-17, 0.25]), "Matrix([1, 1.2e-17, 0.25])"),
        (Matrix([1.23456e-17, 2e-20]), "Matrix([1.23456e-17, 2e-20])"),
        (Matrix([1e20, 1.23456]), "Matrix([1e+20, 1.23456])"),
        (Matrix([12586269025, 1]), "Matrix([12586269025, 1])"),
        (Matrix([123456.7, 1234567]), "Matrix([123456.7, 1234567])"),
        (Matrix([-0.0, 1]), "Matrix([0, 1])"),
        (Matrix([0.1, 1e9], "float32"), 'Matrix([0.1, 1e+09], dtype="float32")'),
        (Matrix([NAN, -INF]), 'Matrix([float("nan"), float("-inf")])'),
        (Matrix.zeros(2**40, 0), f"Matrix.zeros({2**40}, 0)"),
        (counting(2, 1, 2), "Matrix([[[0, 1]],\n\n        [[2, 3]]])"),
        (Matrix.ones(401), "Matrix([1, 1, 1, 1, 1, ..., 1, 1, 1, 1, 1], shape=(401,))"),
    ],
)
def test_repr(matrix, text):
    assert repr(matrix) == str(matrix) == f"{matrix}" == text


@given(ANY_SMALL)
@example(Matrix([sys.float_info.max, 5e-324, -INF, NAN]))
@example(Matrix([np.finfo("float32").max, 1e-45, 9.49e-7], "float32"))
@example(Matrix.normal(20, 20, seed=0) * 1e-200)
@example(Matrix.zeros(2, 0, 3, dtype="float32"))
def test_a_small_repr_evaluates_back(matrix):
    text = repr(matrix)
    back = eval(text, {"Matrix": Matrix})
    assert (back.shape, back.dtype) == (matrix.shape, matrix.dtype)
    assert back.allclose(matrix, equal_nan=True)
    assert np.array_equal(np.asarray(back) == 0, np.asarray(matrix) == 0)
    assert longest_line(text) <= 80


def test_points_stay_in_line_when_rows_wrap():
    lines = repr(Matrix.normal(3, 15, seed=0) * 30).splitlines()
    points = [[match.start() for match in re.finditer(r"\.", line)] for line in lines]
    assert len(lines) > 3
    assert all(row == points[0][: len(row)] for row in points)


def test_a_large_repr_shows_the_corners():
    lines = repr(counting(100, 100)).splitlines()
    assert re.findall(r"\d+", lines[0]) == [str(n) for n in (0, 1, 2, 3, 4, 95, 96, 97, 98, 99)]
    assert lines[3].strip() == "...,"
    assert re.findall(r"\d+", lines[6])[::9] == ["9900", "9999"]
    assert lines[-1].endswith("shape=(100, 100))")


@pytest.mark.parametrize("shape", [(2**58,), (2**29, 2**29), (2**58, 1), (2**19,) * 3])
def test_a_huge_matrix_is_not_read(shape):
    matrix = huge(*shape)
    assert f"shape={shape}" in repr(matrix)
    assert "1.50" in f"{matrix:.2f}"
    assert "shown in part" in matrix._repr_html_()
    for method in (matrix.view, matrix.to_latex, matrix.plot):
        with pytest.raises(ValueError, match="take a slice"):
            method()


@pytest.mark.parametrize("shape", [(500,), (30, 30), (5, 30, 30)])
def test_a_large_repr_of_long_numbers_fits(shape):
    assert longest_line(repr(Matrix.normal(*shape, seed=0) * 1e-200)) <= 80


def test_numpy_print_options_have_no_effect():
    matrix = Matrix.normal(4, 4, seed=0)
    before = repr(matrix)
    with np.printoptions(precision=1, threshold=2, linewidth=20, formatter={"all": lambda _: "?"}):
        assert repr(matrix) == before


def test_format():
    assert f"{Matrix([1234.5, NAN]):+,.2f}" == "Matrix([+1,234.50, +nan])"
    assert f"{Matrix([[0.5], [0.025]]):.1%}" == "Matrix([[50.0%],\n        [ 2.5%]])"


@pytest.mark.parametrize("matrix", [A, Matrix.zeros(0)])
def test_a_bad_format_is_named(matrix):
    for call in (matrix.view, matrix.to_latex, lambda fmt: format(matrix, fmt)):
        with pytest.raises(ValueError, match="'d' is not a format for floats"):
            call(fmt="d")


# LaTeX


def test_latex_numbers():
    row = Matrix([-1.5e-7, 1e-7, -1e20, 11, NAN, -INF]).to_latex().splitlines()[1]
    expected = r"-1.5 \times 10^{-7} & 10^{-7} & -10^{20} & 11 & \mathrm{NaN} & -\infty"
    assert row == expected
    assert r"1{,}250.0\%" in Matrix([12.5]).to_latex(fmt=",.1%")
    assert r"1.1 \times 10^{1} & \infty" in Matrix([11, INF]).to_latex(fmt=".1E")


def test_latex_shapes():
    assert counting(1, 10).to_latex().startswith(r"\begin{bmatrix}")
    assert counting(1, 11).to_latex().startswith(r"\left[\begin{array}{ccccccccccc}")
    assert counting(3, 2, 2).to_latex().count(r"\begin{bmatrix}") == 3
    assert Matrix.zeros(2**40, 0).to_latex() == r"[\;]"


# view


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    """Views a Matrix on a 40 x 12 terminal. Returns what was printed and what was paged."""

    def show(matrix, **options):
        paged = []
        monkeypatch.setenv("COLUMNS", "40")
        monkeypatch.setenv("LINES", "12")
        monkeypatch.setattr(pydoc, "pager", paged.append)
        with contextlib.redirect_stdout(Screen()) as screen:
            matrix.view(**options)
        return screen.getvalue(), "".join(paged)

    return show


@pytest.fixture
def notebook(monkeypatch):
    """A stand-in for a kernel's shell, which keeps what is published and registered."""
    shell = SimpleNamespace(kernel=None, shown=[], callbacks=[])
    shell.display_pub = SimpleNamespace(publish=shell.shown.append)
    shell.events = SimpleNamespace(
        register=lambda _, callback: shell.callbacks.append(callback),
        unregister=lambda _, callback: shell.callbacks.remove(callback),
    )
    pyplot.switch_backend("agg")  # first, since pyplot looks for IPython as it starts
    pyplot.close(pyplot.figure())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    return shell


def read_grid(text):
    """{(sheet, row, column): value}, from the numbers that head the grid."""
    cells = {}
    for block in text.split("\n\n")[1:]:
        heading, head, _, *rows = block.splitlines()
        for row in rows:
            name, values = row.split("|")
            for column, value in zip(head.split()[1:], values.split(), strict=True):
                cells[int(heading.strip("[]")), int(name), int(column)] = float(value)
    return cells


def read_tables(html):
    return [
        [[(cell.text or "").strip() for cell in row] for row in table.iter("tr")]
        for table in ElementTree.fromstring(html).iter("table")
    ]


def test_panels_fit_and_hold_every_element(terminal):
    matrix = counting(2, 11, 47) / 4
    printed, paged = terminal(matrix)
    assert not printed
    assert longest_line(paged) <= 40
    assert read_grid(paged) == dict(np.ndenumerate(np.asarray(matrix)))


def test_only_a_grid_taller_than_the_window_is_paged(terminal):
    printed, paged = terminal(counting(7, 2))
    assert (printed.count("\n"), paged) == (11, "")
    printed, paged = terminal(counting(8, 2))
    assert (printed, paged.count("\n")) == ("", 12)


def test_labels_in_a_terminal(terminal):
    printed, _ = terminal(A, row_labels=["猫e\u0301", "a\n"], col_labels=iter([10, 20, 30]))
    assert printed.splitlines()[2:] == [
        "    |  10  20  30",
        "----+------------",
        "猫e\u0301 |   1   2   3",
        "a\\n |   4   5   6",
    ]
    text = "".join(
        terminal(A, row_labels=["r" * 99] * 2, col_labels=["c" * 99] * 3, title="t" * 99)
    )
    assert longest_line(text) <= 40


def test_an_empty_view_is_its_caption(terminal):
    assert terminal(Matrix.zeros(2**40, 0)) == (f"{2**40} x 0 float64 matrix\n", "")


def run_python(code, folder):
    """The output of `code`, piped, with no screen."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    for name in ("COLUMNS", "DISPLAY", "WAYLAND_DISPLAY", "MPLBACKEND"):
        environment.pop(name, None)
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def test_a_pipe_gets_whole_rows(tmp_path):
    lines = run_python(
        "import fwmatrix; fwmatrix.Matrix.ones(50, 60).view()", tmp_path
    ).splitlines()
    assert [line.split() for line in lines[4:]] == [[str(i), "|", *"1" * 60] for i in range(50)]


def test_import_leaves_slow_modules_alone(tmp_path):
    loaded = run_python("import sys, fwmatrix; print(*sys.modules)", tmp_path).split()
    assert not {"pydoc", "html", "matplotlib", "IPython"} & set(loaded)


def test_html_table():
    assert read_tables(A._repr_html_()) == [
        [["", "0", "1", "2"], ["0", "1", "2", "3"], ["1", "4", "5", "6"]]
    ]
    assert read_tables(Matrix([7, NAN])._repr_html_()) == [[["0", "1"], ["7", "nan"]]]
    tables = read_tables(counting(10, 100, 100)._repr_html_())
    assert len(tables) == 4
    assert (tables[-1][0][-1], tables[-1][-1][0], tables[-1][-1][-1]) == ("99", "99", "99999")


def test_labels_stay_text_in_a_notebook(notebook, capsys):
    label = "<b>&amp;</b>"
    Matrix([[[1]]]).view(row_labels=[label], col_labels=[label], stack_labels=[label], title=label)
    (shown,) = notebook.shown
    assert "".join(ElementTree.fromstring(shown["text/html"]).itertext()).count(label) == 4
    assert not capsys.readouterr().out


def test_a_notebook_gets_every_element_up_to_a_limit(notebook):
    counting(101, 99).view()
    huge(2**19, 2**19, 2**19).view()
    whole, part = (shown["text/html"] for shown in notebook.shown)
    assert [row[1:] for row in read_tables(whole)[0][1:]] == [
        [str(99 * i + j) for j in range(99)] for i in range(101)
    ]
    assert "shown in part" in part
    assert 5000 < part.count("1.5") <= 20_000


@pytest.mark.parametrize("method", ["view", "plot"])
def test_bad_labels(method):
    show = getattr(A, method)
    with pytest.raises(ValueError, match=r"row_labels has 3, but shape \(2, 3\) needs 2"):
        show(row_labels=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"col_labels has 0, but shape \(2, 3\) needs 3"):
        show(col_labels=[])
    with pytest.raises(TypeError, match="col_labels must be a list of labels, not 'abc'"):
        show(col_labels="abc")


# plot


@pytest.fixture
def png(tmp_path):
    return tmp_path / "map.png"


def drawn_colour(figure, row, col):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    x, y = figure.axes[0].transData.transform((col - 0.4, row))  # beside any text
    return np.asarray(canvas.buffer_rgba())[::-1][round(y), round(x)].tolist()


def as_bytes(colour):
    return [int(255 * part) for part in to_rgba(colour)]


def written(axes):
    return [text.get_text() for text in axes.texts]


@pytest.mark.parametrize("size", [1, 1e-300, 4e307])
def test_mixed_signs_diverge_from_zero(png, size):
    figure = (Matrix([[-1, 0], [4, NAN]]) * size).plot(png)
    colours = pyplot.get_cmap("RdBu_r")
    assert [drawn_colour(figure, *cell) for cell in np.ndindex(2, 2)] == [
        as_bytes(colour) for colour in (colours(0.375), colours(0.5), colours(1.0), "0.6")
    ]
    assert "grey: nan" in figure.axes[-1].get_ylabel()
    assert png.read_bytes().startswith(b"\x89PNG")
    assert figure.canvas.manager is None  # pyplot does not keep it open


def test_zero_stays_in_the_middle_of_given_limits(png):
    norm = Matrix([-4, 1]).plot(png, vmax=0.5).axes[0].images[0].norm
    assert norm([-4, 0, 0.5]).tolist() == [0, 0.5, 1]


def test_columns_of_a_tall_matrix_are_not_blended(png):
    figure = (Matrix.zeros(500, 2) + Matrix([0, 1])).plot(png)
    assert drawn_colour(figure, 250, 1) == as_bytes(pyplot.get_cmap("viridis")(1.0))


def test_a_stack_is_panels_on_one_scale(png):
    stack = counting(5, 2, 3)
    *panels, _ = stack.plot(png, stack_labels=list("abcde")).axes
    assert [panel.get_title() for panel in panels] == list("abcde")
    assert [panel.images[0].get_array().tolist() for panel in panels] == stack.tolist()
    assert {panel.images[0].get_clim() for panel in panels} == {(0, 29)}
    assert written(panels[4]) == [str(n) for n in range(24, 30)]


def test_values_are_written_where_they_fit(png):
    axes = Matrix([1e-17, 0, 2 / 3, 1234, INF]).plot(png).axes[0]
    assert written(axes) == ["1e-17", "0", "0.67", "1234", "inf"]
    assert [text.get_color() for text in axes.texts[2:4]] == ["white", "black"]
    assert not written(A.plot(png, annotate=False).axes[0])
    assert not written(counting(100).plot(png).axes[0])
    assert len(written(counting(100).plot(png, annotate=True).axes[0])) == 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0], [-3, -3], [NAN], [0, -INF], [5e-324], [1, 1 + 2e-16]])
def test_values_without_a_range(png, values):
    low, high = Matrix(values).plot(png).axes[0].images[0].get_clim()
    assert -INF < low < high < INF


def test_dollar_signs_are_not_mathtext(tmp_path):
    label = r"$\nope_$"  # mathtext would refuse it
    labels = dict.fromkeys(["row_labels", "col_labels", "stack_labels"], (label,))
    with pyplot.rc_context({"svg.fonttype": "none"}):
        Matrix([[[1]]]).plot(tmp_path / "map.svg", title=label, **labels)
    assert (tmp_path / "map.svg").read_text().count(f">{label}<") == 4


def test_many_labels_keep_their_places_and_do_not_overlap(png):
    names = [f"{i} is a label that goes on and on" for i in range(200)]
    figure = counting(200, 200).plot(png, row_labels=names, col_labels=names)
    figure.draw_without_rendering()
    for axis in (figure.axes[0].xaxis, figure.axes[0].yaxis):
        labels = axis.get_ticklabels()
        assert len(labels) > 20
        assert [int(label.get_text().split()[0]) for label in labels] == list(axis.get_ticklocs())
        assert not labels[0].get_window_extent().overlaps(labels[1].get_window_extent())


def test_plot_into_given_axes(png):
    axes = Figure().subplots(1, 2)
    assert counting(2, 1, 1).plot(png, ax=axes) is axes
    assert [written(panel) for panel in axes] == [["0"], ["1"]]
    assert png.exists()
    with pytest.raises(ValueError, match="ax has 2 Axes, but needs 1"):
        A.plot(ax=axes)
    with pytest.raises(TypeError, match="ax must be a matplotlib Axes"):
        A.plot(ax=Figure())


def test_a_notebook_shows_the_figure_once(notebook, monkeypatch):
    shows = []
    monkeypatch.setattr(pyplot, "show", lambda: shows.append(pyplot.gcf()))
    figure = A.plot()
    pyplot.close(figure)
    assert shows == [figure]
    assert figure._ipython_display_() is None  # IPython calls this in place of showing it
    (end_of_cell,) = notebook.callbacks
    end_of_cell()
    assert not hasattr(figure, "_ipython_display_")
    assert not notebook.callbacks


def test_a_failed_plot_leaves_the_old_file(tmp_path):
    path = tmp_path / "map.unknown"
    path.write_text("old")
    with pytest.raises(ValueError, match="'unknown' is not supported"):
        A.plot(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_what_cannot_be_plotted(png, monkeypatch):
    with pytest.raises(ValueError, match=r"shape \(0, 3\) has nothing to plot"):
        Matrix.zeros(0, 3).plot(png)
    with pytest.raises(ValueError, match="at most 144 matrices, not 145"):
        Matrix.zeros(145, 1, 1).plot(png)
    with pytest.raises(ValueError, match="vmin must be below vmax"):
        A.plot(png, vmin=7)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        A.plot(png)


# Documentation


def test_the_docs_page_prints_what_it_says(tmp_path):
    page = (ROOT / "docs" / "display.md").read_text(encoding="utf-8")
    code, output = (
        "".join(re.findall(f"```{k}\n(.*?)```", page, re.S)) for k in ("python", "text")
    )
    assert run_python(code, tmp_path) == output
    assert (tmp_path / "heads.png").exists()


def test_latex_groups_digits_by_commas():
    assert "1{,}234{,}567.5" in Matrix([[1234567.5]]).to_latex(fmt="_.1f")


# More than three axes


@given(matrices(shapes(min_dims=4, max_dims=6, max_side=2)))
def test_the_repr_of_many_axes_makes_the_matrix_again(M):
    again = eval(repr(M))
    assert (again.shape, again.dtype) == (M.shape, M.dtype) and again.allclose(M)


@pytest.mark.parametrize("leading", [(2, 3), (2, 1, 3), (1, 2, 3, 1)])
def test_each_matrix_is_shown_under_its_index(leading, capsys, tmp_path):
    M = counting(*leading[::-1], 2, 2).transpose(*range(len(leading))[::-1], -2, -1)
    expected = [(str(list(at)), np.ravel(M[at]).tolist()) for at in np.ndindex(leading)]

    def sheets(text, cell):
        _, *parts = re.split(r"(\[[\d, ]+\])", text)
        found = [[float(x) for row in re.findall(cell, part) for x in row] for part in parts[1::2]]
        return list(zip(parts[::2], found, strict=True))

    M.view()
    assert sheets(capsys.readouterr().out, r"\d \| +(\d+) +(\d+)") == expected
    assert sheets(M.to_latex(), r"(\d+) & (\d+)") == expected
    shown = sheets(M._repr_html_(), r"<td[^>]*> *(\d+)</td><td[^>]*> *(\d+)")
    assert shown == expected
    panels = M.plot(tmp_path / "stack.png").axes[:-1]
    assert [(p.get_title(), p.images[0].get_array().ravel().tolist()) for p in panels] == expected
    with pytest.raises(ValueError, match="needs 6"):
        M.view(stack_labels=["a", "b"])


def test_only_the_ends_of_six_long_axes_are_read():
    M = huge(*[300] * 6)
    assert "shape=(300, 300, 300, 300, 300, 300)" in repr(M) and longest_line(repr(M)) <= 80
    assert "[299, 299, 299, 299]" in M._repr_html_()
