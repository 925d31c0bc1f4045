"""A workbook gives the cells that its CSV would, from the one sheet that can be meant."""

import pytest
from workbooks import WRITERS, edited, ods, xlsx

from fwmatrix import Matrix
from transformer import read_labelled, read_pairs

pytest.importorskip("python_calamine")
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*skipped")
NUMBERS, OTHERS = [[1.5, 2], [3, 4]], [[9, 9.5]]


@pytest.fixture(params=WRITERS)
def book(request, file):
    return lambda **sheets: file(WRITERS[request.param](sheets), request.param)


def test_hidden_and_empty_sheets_are_passed_over(book):
    assert Matrix.load(book(_old=OTHERS, data=NUMBERS)) == NUMBERS
    assert Matrix.load(book(empty=[], data=NUMBERS, more=[])) == NUMBERS
    with pytest.raises(ValueError, match=r"no visible sheets hold data; pass sheet=.*'_old'"):
        Matrix.load(book(empty=[], _old=OTHERS))
    with pytest.raises(ValueError, match="the file is empty"):
        Matrix.load(book(empty=[]))


def test_sheet_chooses_among_several(book):
    path = book(May=NUMBERS, June=OTHERS, _old=[[7.5]])
    with pytest.raises(ValueError, match=r"2 visible sheets hold data; pass sheet=.*'May', 'June'"):
        Matrix.load(path)
    assert Matrix.load(path, sheet="june") == Matrix.load(path, sheet=1) == OTHERS
    assert Matrix.load(path, sheet="_old") == [[7.5]]
    for sheet, message in [("July", "no sheet is called 'July'"), (3, "no sheet 3")]:
        with pytest.raises(ValueError, match=message):
            Matrix.load(path, sheet=sheet)
    with pytest.raises(TypeError, match="sheet must be"):
        Matrix.load(path, sheet=True)


def test_the_readers_of_texts_take_a_sheet(book):
    path = book(a=[["text", "label"], ["so", 1]], b=[["source", "target"], ["Go.", "Ve."]])
    assert read_labelled(path, sheet="a") == (["so"], [1])
    assert read_pairs(path, sheet=1) == (["Go."], ["Ve."])


@pytest.mark.parametrize("read", [Matrix.load, read_labelled, read_pairs])
@pytest.mark.parametrize("name", ["a.csv", "a.npy"])
def test_sheet_is_refused_for_other_files(file, read, name):
    with pytest.raises(ValueError, match="sheet= is only for a workbook"):
        read(file("1,2\n", name), sheet=0)


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!"])
def test_an_error_is_a_cell(book, error):
    for rows in ([[1, 2], [error, error], [3, 4]], [[1, error], [3, error]], [[error], [1]]):
        with pytest.raises(ValueError, match=f"'{error}' is not a number"):
            Matrix.load(book(a=rows), fill_value=0)
    with pytest.raises(ValueError, match=f"line 2 has '{error}' in place of its source"):
        read_pairs(book(a=[["Go.", "Ve."], [error, error]]))


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_a_formula_with_no_saved_value(file, name):
    path = file(WRITERS[name]({"a": [[1, 2], ["=1+1", "=2+2"]], "b": NUMBERS}), name)
    with pytest.raises(ValueError, match="sheet 'a': line 2, column 1 has a formula with no saved"):
        Matrix.load(path, sheet="a")
    assert Matrix.load(path, sheet="b") == NUMBERS


def test_a_saved_value_is_read_unless_it_is_a_writers_zero(file):
    content = edited(xlsx({"a": [[1.5, "=1+1"]]}), "<v></v>", "<v>2</v>")
    assert Matrix.load(file(content, "a.xlsx")) == [[1.5, 2]]
    content = edited(content, "<v>2</v>", "<v>0</v>")
    with pytest.raises(ValueError, match="no saved value"):
        Matrix.load(file(content, "a.xlsx"))
    assert Matrix.load(file(edited(content, 'fullCalcOnLoad="1"', ""), "a.xlsx")) == [[1.5, 0]]


def test_line_breaks_are_line_feeds(book):
    assert read_labelled(book(a=[["text", "label"], ["a\r\nb\rc", 1]]))[0] == ["a\nb\nc"]


def test_a_table_that_starts_in_column_b(book, file):
    def shifted(rows):
        return book(a=[[None], *([None, *row] for row in rows)])

    pairs = [["Go.", "Ve."], ["Hi.", "Hola."]]
    assert Matrix.load(shifted(NUMBERS)) == NUMBERS
    assert read_labelled(shifted([["so good", 1], ["so bad", 0]]))[1] == [1, 0]
    for path in (shifted(pairs), file(",Go.,Ve.\n,Hi.,Hola.\n")):
        assert read_pairs(path) == (["Go.", "Hi."], ["Ve.", "Hola."])


@pytest.mark.parametrize("place", ["XFD1048576", "CQ1048576", "XFD1000"])
def test_a_cell_far_out(file, place):
    content = edited(
        xlsx({"a": [[1], [2]], "b": NUMBERS}), 'r="A2" t="n"><v>2', f'r="{place}"><v>2'
    )
    with pytest.raises(ValueError, match=r"sheet 'a': its cells span .* limit of 10,000,000"):
        Matrix.load(file(content, "a.xlsx"), sheet=0)
    assert Matrix.load(file(content, "a.xlsx"), sheet=1) == NUMBERS


def test_empty_cells_that_are_repeated_do_not_count(file):
    empty = '<table:table-cell table:number-columns-repeated="16000"/></table:table-row>'
    rest = f'<table:table-row table:number-rows-repeated="1000000">{empty}</table:table>'
    content = edited(ods({"a": NUMBERS}), "</table:table-row>", empty)
    assert Matrix.load(file(edited(content, "</table:table>", rest), "a.ods")) == NUMBERS
