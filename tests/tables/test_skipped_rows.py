"""Matrix.load skips titles, headers and comments, and never a row of data."""

import pytest

from fwmatrix import Matrix

pytestmark = pytest.mark.filterwarnings("ignore:.*skipped")


@pytest.mark.parametrize("mark", ["#NV", "#¡DIV/0!", "#3", "#ЗНАЧ!", "#N/D", "#NOM?", "#red"])
@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize("line", [1, 2, 3])
def test_a_row_that_starts_with_a_hash(file, mark, delimiter, line):
    rows = ["1.5,2", "3.5,4"]
    rows.insert(line - 1, f"{mark},5.5")
    with pytest.raises(ValueError, match=f"line {line}, column 1"):
        Matrix.load(file("\n".join(rows).replace(",", delimiter)))


@pytest.mark.parametrize(
    ("content", "options", "line"),
    [
        ("a,b\nn.a.,n.a.\n1,2\n", {}, 2),
        ("n.a.,k.A.\n1,2\n", {}, 1),
        ("a b\ntbd tbd\n1 2\n", {}, 2),
        ("a,b\nunknown,broken\n1,2\n", {}, 2),
        ("#NV;#NV\n1;2\n", {}, 1),
        ("mass\nn.a.\n1\n", {}, 2),
        ("mass\nabout 1.5\n1\n", {}, 2),
        ("1\n#NV\n2\n", {}, 2),
        ("1\n#####\n2\n", {}, 2),
        ("1\t#NV\n2\t#NV\n", {}, 1),
        ("name,x\nAda,unknown\nBob,2\n", {"usecols": [1]}, 2),
        ("1,2\n,\n3,4\n", {"fill_value": 0}, 2),
    ],
)
def test_a_row_with_no_number_in_it(file, content, options, line):
    with pytest.raises(ValueError, match=rf"line {line}\b"):
        Matrix.load(file(content), **options)


@pytest.mark.parametrize(
    "heading", ["Body mass", "Mass, kg", '"Mass in kg"', "Our masses\n", "Größe %"]
)
def test_decimal_commas_under_one_heading(file, heading):
    path = file(f"{heading}\n1,5\n2,25\n")
    with pytest.raises(ValueError, match=r"ambiguous.*decimal=','"):
        Matrix.load(path)
    assert Matrix.load(path, decimal=",") == [[1.5], [2.25]]


@pytest.mark.parametrize(
    "above",
    ["#a comment", "#x,y", "#X,Y", "#Date: 2024-03-01", "########", "time,mass\ns,(kg m/s)", "#,x"],
)
def test_what_is_still_skipped(file, above):
    assert Matrix.load(file(f"{above}\n1.5,2\n#a note, at last\n3,4 #so\n")) == [[1.5, 2], [3, 4]]
