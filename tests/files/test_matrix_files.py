"""Matrix.save and Matrix.load."""

import io
import math
import pickle
import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fwmatrix import Matrix, load_matrices, save_matrices
from fwmatrix._tables import bulk, numbers
from fwmatrix.testing import matrices, shapes

EXTENSIONS = [".npy", ".csv", ".tsv", ".txt"]
TABLE = [[1.5, -2.0, 30.0], [4.0, 5.25, -6.0]]
NAN = math.nan


@pytest.fixture
def load(tmp_path):
    """Loads text as a file; gives the rows, and what the warning says was skipped."""

    def load(content, extension=".csv", **options):
        path = tmp_path / f"m{extension}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            values = Matrix.load(path, **options).tolist()
        return values, "".join(str(w.message).removeprefix(f"{path}: skipped ") for w in caught)

    return load


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def npy_bytes(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_header(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue()


# Round trips


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", EXTENSIONS)
@given(m=matrices(shapes(max_side=4), elements=st.floats(width=32) | st.integers(0, 2030)))
def test_round_trip_of_any_shape_and_layout(tmp_path, extension, m):
    path = tmp_path / f"m{extension}"
    m.save(path)
    loaded = Matrix.load(path)
    assert_same_bits(loaded, m)
    assert loaded.dtype == (m.dtype if extension == ".npy" else "float64")
    assert Matrix.load(path, dtype=m.dtype).dtype == m.dtype
    assert_same_bits(Matrix.load(path, dtype=m.dtype), m)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize(
    "values",
    [
        [[NAN, math.inf, -math.inf, -0.0], [5e-324, 1.7976931348623157e308, 0.1, 1 / 3]],
        [[NAN, NAN], [NAN, NAN]],
        [[1, 234]],
        [[1.234, 5]],
        [[1.234], [5.678]],
        [[1e-5, 234], [1e16, 100]],
        [[2020, 2021], [0.5, 0.25]],
        [[0, 1, 2], [0.5, 1.5, 2.5]],
        [[1, 2], [3, 4], [4, 6]],
        [[[1, 2], [3, 4], [4, 6]]],
        [[7]],
        [7],
        np.zeros((0, 3)),
        np.zeros((2, 0, 3)),
        np.random.default_rng(0).normal(size=(3, 50, 60)),
        np.random.default_rng(0).normal(size=(1, 9000)),
    ],
)
def test_round_trip_of_awkward_values(tmp_path, extension, values):
    path = str(tmp_path / f"m{extension.upper()}")
    Matrix(values).save(path)
    assert_same_bits(Matrix.load(path), values)


@pytest.mark.parametrize(
    ("extension", "delimiter"), [(".csv", ","), (".tsv", "\t"), (".txt", None)]
)
@pytest.mark.parametrize(("shape", "as_read"), [((3, 4), (3, 4)), (12, 12), ((2, 3, 2), (6, 2))])
def test_numpy_reads_saved_text(tmp_path, extension, delimiter, shape, as_read):
    m = Matrix.normal(12, seed=0).reshape(shape)
    m.save(tmp_path / f"m{extension}")
    assert_same_bits(
        np.loadtxt(tmp_path / f"m{extension}", delimiter=delimiter), m.reshape(as_read)
    )


def test_saved_csv_is_plain(tmp_path):
    Matrix(TABLE, dtype="float32").save(tmp_path / "m.csv")
    assert (tmp_path / "m.csv").read_bytes() == b"1.5,-2.0,30.0\n4.0,5.25,-6.0\n"


def test_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(file, *_):
        file.write(b"1.0,")
        raise OSError("no space left")

    Matrix(TABLE).save(tmp_path / "m.csv")
    monkeypatch.setattr(numbers, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        Matrix.ones(2, 2).save(tmp_path / "m.csv")
    assert Matrix.load(tmp_path / "m.csv").tolist() == TABLE
    assert [path.name for path in tmp_path.iterdir()] == ["m.csv"]


def test_unknown_extension_and_missing_file(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.npy"):
        Matrix(TABLE).save(tmp_path / "m.xlsx")
    with pytest.raises(FileNotFoundError):
        Matrix.load(tmp_path / "m.csv")
    assert not list(tmp_path.iterdir())


# Text as people write it


@pytest.mark.parametrize("extension", EXTENSIONS[1:])
@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        ("1.5,-2,30\n4,5.25,-6", ""),
        ("\ufeff1.5,-2,30\r\n4,5.25,-6\r\n", ""),
        ("1.5,-2,30\r4,5.25,-6\r", ""),
        ("1.5,-2,30\r\r\n4,5.25,-6\r\r\n\x1a", ""),
        ("1,5;-2;30\n4;5,25;-6\n", ""),
        ("1.5;-2;30\n4;5.25;-6\n", ""),
        ("1,5\t-2\t30\n4\t5,25\t-6\n", ""),
        ("1,5 -2 30\n4 5,25 -6\n", ""),
        ("1.5|-2|30\n4|5.25|-6\n", ""),
        ('"1.5","-2","30"\n"4","5.25","-6"\n', ""),
        ('"1,5",-2,30\n4,"5,25",-6\n', ""),
        ('"1.5" "-2" "30"\n"4"  "5.25" "-6"\n', ""),
        (' "1.5" , -2 ,30 \n4,  " 5.25",-6\n', ""),
        ("1.5,\t-2,\t30\n4,\t5.25,\t-6\n", ""),
        ("  1.5    -2   30\n    4  5.25   -6\n", ""),
        ("1.5 -2\t30\n4\t5.25 -6\n", ""),
        ("+1.5,-2.,3E1\n4e0,.525e+1,-6\n", ""),
        ("1.5,\u22122,\xa030\n4,5.25\xa0,\u20136\n", ""),
        ("1.5,-2,30,\n4,5.25,-6,\n", "empty column 4"),
        ("1.5,-2,30,,\n4,5.25,-6\n", "empty columns 4-5"),
        ("1.5\t-2\t30\t\n4\t5.25\t-6\t\n", "empty column 4"),
        ("\n\n1.5,-2,30\n\n  \n4,5.25,-6\n\n", ""),
        ("sep=;\n1,5;-2;30\n4;5,25;-6\n", ""),
        (",,\n1.5,-2,30\n,,\n4,5.25,-6\n,,\n", "lines 1, 3, 5"),
        (",,,\n,a,b,c\n,1.5,-2,30\n,4,5.25,-6\n", "lines 1-2 and empty column 1"),
        ("x1,x2,x3\n1.5,-2,30\n4,5.25,-6\n", "line 1"),
        ('"a, b","Mass\n(kg)",c\n1.5,-2,30\n4,5.25,-6\n', "lines 1-2"),
        ("Results, March 2024\n1.5,-2,30\n4,5.25,-6\n", "line 1"),
        ("Run 7; final\n2024-03-01\n\na,b,c\n1.5,-2,30\n4,5.25,-6\n", "lines 1-2, 4"),
        ("Größen;;\na;b;c\n1,5;-2;30\n4;5,25;-6\n", "lines 1-2"),
        ("Table 1\nfirst value  b  c\n1.5 -2 30\n4 5.25 -6\n", "lines 1-2"),
        ("# 1,2,3\n1.5,-2,30 # first\n#7.5,8,9\n4,5.25,-6\n", "lines 1, 3"),
    ],
)
def test_variants_of_one_table(load, extension, content, skipped):
    assert load(content, extension) == (TABLE, skipped)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("1,2,3\n4.5,5.5,6.5\n", [[1, 2, 3], [4.5, 5.5, 6.5]]),
        ("100,200,300\n400,500,600\n", [[100, 200, 300], [400, 500, 600]]),
        ("100 200 300\n400 500 600\n", [[100, 200, 300], [400, 500, 600]]),
        ("x,y\n1,234\n", [[1, 234]]),
        ("2020,2021\n2022,2023\n", [[2020, 2021], [2022, 2023]]),
        ("My matrix\n1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("p,q\n0,1\n1,0\n1,1\n", [[0, 1], [1, 0], [1, 1]]),
        ("1\n2\n", [[1], [2]]),
        ("1.234\n", [[1.234]]),
        ("1.234,5;2\n1.000;3\n", [[1234.5, 2], [1000, 3]]),
        ('"1,234.5",2\n"1,000",3\n', [[1234.5, 2], [1000, 3]]),
        ("1\u202f234,5;2\n", [[1234.5, 2]]),
        ("1\u2019234.5;2\n", [[1234.5, 2]]),
        ("1,234;0,5\n", [[1.234, 0.5]]),
        ("NaN,-Inf\nInfinity,1\n", [[NAN, -math.inf], [math.inf, 1]]),
        ("1;2\n" * 30000 + "3;4,5\n", [[1, 2]] * 30000 + [[3, 4.5]]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_files_that_leave_no_doubt(load, content, expected):
    assert_same_bits(load(content)[0], expected)


@pytest.mark.parametrize(
    ("content", "line", "readings"),
    [
        (
            "1,234\n5,678\n",
            1,
            {
                "delimiter=','": [[1, 234], [5, 678]],
                "decimal=','": [[1.234], [5.678]],
                "thousands=','": [[1234], [5678]],
            },
        ),
        ("1,234,567\n", 1, {"delimiter=','": [[1, 234, 567]], "thousands=','": [[1234567]]}),
        ("1,234.5\n", 1, {"delimiter=','": [[1, 234.5]], "thousands=','": [[1234.5]]}),
        ("1.234,5\n", 1, {"delimiter=','": [[1.234, 5]], "decimal=','": [[1234.5]]}),
        ("1,5\n2,05\n", 2, {"delimiter=','": [[1, 5], [2, 5]], "decimal=','": [[1.5], [2.05]]}),
        ("1.234,05\n7\n", 2, {"decimal=','": [[1234.05], [7]]}),
        ("3\n2,5\n", 2, {"decimal=','": [[3], [2.5]]}),
        ("1,5;\n2,5;\n", 1, {"decimal=','": [[1.5], [2.5]]}),
        ("1,234.5,2,000.5\n", 1, {"delimiter=','": [[1, 234.5, 2, 0.5]]}),
        ("1,5, 2,5\n", 1, {"delimiter=','": [[1, 5, 2, 5]]}),
        ("7;1,234\n", 1, {"decimal=','": [[7, 1.234]], "thousands=','": [[7, 1234]]}),
        ('7,"1,234"\n', 1, {"decimal=','": [[7, 1.234]], "thousands=','": [[7, 1234]]}),
        ("7;1.234\n", 1, {"decimal='.'": [[7, 1.234]], "thousands='.'": [[7, 1234]]}),
        ("0,5;1.234\n", 1, {"thousands='.'": [[0.5, 1234]]}),
        ('0.5,"1,234"\n', 1, {"thousands=','": [[0.5, 1234]]}),
        ("1 234\n", 1, {"delimiter=' '": [[1, 234]], "thousands=' '": [[1234]]}),
        ("1\xa0234\n", 1, {"thousands=' '": [[1234]]}),
        ("1 234  5 678\n", 1, {"thousands=' '": [[1234, 5678]]}),
        ("1 234\t5\n", 1, {"thousands=' '": [[1234, 5]]}),
        ("1 234,5\n", 1, {"thousands=' ', decimal=','": [[1234.5]]}),
        ("1,2,3\n4,,6\n", 2, {"fill_value=float('nan')": [[1, 2, 3], [4, NAN, 6]]}),
        ("1,2,\n4,5,6\n", 1, {"fill_value=float('nan')": [[1, 2, NAN], [4, 5, 6]]}),
        ("1\t\t3\n4\t5\t6\n", 1, {"fill_value=float('nan')": [[1, NAN, 3], [4, 5, 6]]}),
        ("a,b\n1,\n4,\n", 2, {"fill_value=float('nan')": [[1, NAN], [4, NAN]]}),
        ("NA,NA\n1,2\n", 1, {"fill_value=float('nan')": [[NAN, NAN], [1, 2]]}),
        ("1 2\n#N/A 4\n", 2, {"fill_value=float('nan')": [[1, 2], [NAN, 4]]}),
        ("x,2,3\n4,5,6\n", 1, {"skiprows=1": [[4, 5, 6]]}),
        ("a,2,3\nb,5,6\n", 1, {"usecols=range(1, 3)": [[2, 3], [5, 6]]}),
        ("id,x\nAda Lovelace,2\nBob,5\n", 2, {"usecols=range(1, 2)": [[2], [5]]}),
        ("2020,2021\n5,6\n", 1, {"skiprows=1": [[5, 6]], "skiprows=0": [[2020, 2021], [5, 6]]}),
        ("Sales by year\n2020,2021\n5,6\n", 2, {"skiprows=2": [[5, 6]]}),
        ("0,1\n0.5,6.0\n", 1, {"skiprows=1": [[0.5, 6]], "skiprows=0": [[0, 1], [0.5, 6]]}),
        (",0,1\n0,5,6\n1,7,8\n", 1, {"skiprows=1, usecols=range(1, 3)": [[5, 6], [7, 8]]}),
        (",a,b\n0,5,6\n", 1, {"skiprows=1, usecols=range(1, 3)": [[5, 6]]}),
        (",a\n0,5\n", 1, {"skiprows=1, usecols=range(1, 2)": [[5]], "skiprows=1": [[0, 5]]}),
        ("a,b\n1,5,2,5\n", 1, {"skiprows=1": [[1, 5, 2, 5]]}),
        ("   a  b\n0  5  6\n1  7  8\n", 1, {"skiprows=1, usecols=range(1, 3)": [[5, 6], [7, 8]]}),
        ('"a","b"\n"1",5,6\n', 1, {"skiprows=1, usecols=range(1, 3)": [[5, 6]]}),
        ("Masse (kg)\n1,5\n", 2, {"decimal=','": [[1.5]], "delimiter=','": [[1, 5]]}),
        ("Mass, kg\n1,234\n", 2, {"thousands=','": [[1234]]}),
        (
            "a,b\n1,2\n3,4\n4,6\n,\n",
            4,
            {"skipfooter=2": [[1, 2], [3, 4]], "skipfooter=0": [[1, 2], [3, 4], [4, 6]]},
        ),
        ("2024\n1,2,3\n", 2, {"skiprows=1": [[1, 2, 3]]}),
        ("1,2\n3,4\nTotal,6\n", 3, {"skipfooter=1": [[1, 2], [3, 4]]}),
        ("1,2\n\nSource: us\nPage 1\n\n", 3, {"skipfooter=2": [[1, 2]]}),
        ("1,2\n3,4\n".encode("utf-16"), 1, {"encoding='utf-16'": [[1, 2], [3, 4]]}),
        ("Größe,b\n1,2\n".encode("latin-1"), 1, {"encoding='cp1252'": [[1, 2]]}),
        ("# fwmatrix shape 3\n1\n2\n", 1, {"skiprows=1": [[1], [2]]}),
    ],
)
def test_the_keyword_in_the_error_settles_it(load, content, line, readings):
    with pytest.raises(ValueError, match=rf"m\.csv: line {line}\b") as error:
        load(content)
    for keywords, expected in readings.items():
        assert keywords in str(error.value)
        assert_same_bits(load(content, **eval(f"dict({keywords})"))[0], expected)


def test_only_csv_presumes_that_a_lone_comma_is_a_delimiter(load):
    with pytest.raises(ValueError, match=r"line 1 is ambiguous.*decimal=','"):
        load("1,5\n2,5\n", ".txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n4,5\n", "line 2, column 3: the rows are ragged"),
        ("1,2,3\n4,5,6,7\n", "line 2, column 4: the rows are ragged"),
        ("1,2\n3\n", "line 2, column 2: the rows are ragged"),
        ("1 2\n3 4 5\n6 7 8\n", "line 2, column 3: the rows are ragged"),
        ("a,b\n1,2\n\n3,four\n", "line 4, column 2: 'four' is not a number"),
        ("a,b\n1,2\na,b\n3,4\n", "line 3, column 1: 'a' is not a number"),
        ("1,2,3\n4,5 6\n", "line 2, column 3: the rows are ragged"),
        ("1\n2\nthree\n", "line 3, column 1: 'three'"),
        ("1,x\n2,3,4\n5,6,7\n", "line 1, column 2: 'x'"),
        ("5%,6%\n1,2\n", "line 1, column 1: '5%'.*percent"),
        ("$5,$6\n", "line 1, column 1: .*currency"),
        ("1_000,2\n", "line 1, column 1: '1_000'"),
        ("١,٢\n1,2\n", "line 1, column 1"),
        ("1,2\n(3),4\n", "line 2, column 1"),
        ("1,2\n0x10,4\n", "line 2, column 1"),
        ("1,2\n#DIV/0!,4\n", "line 2, column 1: '#DIV/0!'"),
        ("1,2\n####,4\n", "line 2, column 1: '####'"),
        ("1,5;2\n3;4.5\n", "line 2, column 2: '4.5'"),
        ("1.234,5;12.34,5\n", "line 1, column 2"),
        ("1,2\n1e999,inf\n", "line 2, column 1: 1e999 is too large"),
        ('1,"2\n3",4\n5,6\n', "line 1 opens a quote"),
        ('1,2\n3,"4', "line 2 opens a quote"),
        ("1,2\n".encode("utf-16-le"), "line 1 holds a NUL"),
        ("", "the file is empty"),
        ("a,b\n", "no rows of numbers"),
        ("1.5,2\n" * 30000 + "3,x\n", "line 30001, column 2: 'x'"),
        ("1.5," * 30000 + "x\n", "line 1, column 30001: 'x'"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_text_is_located(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_usecols(load):
    content = "name,x,y\nAda,1,2\nBob,3,4\n"
    assert load(content, usecols=[-1, 1]) == ([[2, 1], [4, 3]], "line 1")
    assert load(content, usecols=1)[0] == [[1], [3]]
    with pytest.raises(ValueError, match=r"line 4, column 4: the rows are ragged"):
        load(content + "Doe,5,6,7\n", usecols=[1, 2])
    with pytest.raises(ValueError, match=r"line 4 looks like a row of totals; pass skipfooter=1"):
        load(content + "Total,4,6\n", usecols=[1, 2])
    assert load(content + "Total,4,6\n", usecols=[1], skipfooter=1)[0] == [[1], [3]]
    assert load(content + "Total,4,6\n", usecols=[1], skipfooter=0)[0] == [[1], [3], [4]]


@pytest.mark.parametrize(
    ("content", "line", "filled"),
    [
        ('1\n\n2\n""\n3\n\n', 2, [1, 0, 2, 0, 3]),
        ("mass\n\n2\n", 2, [0, 2]),
        ('mass\n2\n""\n', 3, [2, 0]),
        (",mass\n,2\n,\n,3\n", 3, [2, 0, 3]),
    ],
)
def test_a_blank_line_in_one_column_is_a_missing_number(load, content, line, filled):
    with pytest.raises(ValueError, match=rf"line {line}, .*empty; pass fill_value"):
        load(content)
    assert load(content, fill_value=0)[0] == [[value] for value in filled]


def test_one_column_with_a_title_or_doubled_returns(load):
    assert load("Masses in May\n\n1\r\r\n2\r\r\n\n") == ([[1], [2]], "line 1")


def test_a_column_whose_only_value_is_far_down(load):
    assert load("1,\n" * 500 + "2,3\n", fill_value=0)[0] == [[1, 0]] * 500 + [[2, 3]]


def test_the_warning_points_at_the_caller(tmp_path):
    (tmp_path / "m.csv").write_text("a,b\n1,2\n")
    with pytest.warns(UserWarning, match="skipped line 1") as caught:
        Matrix.load(tmp_path / "m.csv")
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimiter": ", "}, "one character"),
        ({"decimal": ";"}, "decimal must be"),
        ({"decimal": ",", "thousands": ","}, "cannot both"),
        ({"skiprows": -1}, "0 or more"),
        ({"skiprows": 10**30}, "no rows of numbers"),
        ({"usecols": [2]}, "columns 0 to 1"),
        ({"usecols": ["a"]}, "column numbers"),
        ({"fill_value": "0"}, "must be a number"),
        ({"dtype": "float32"}, r"1e\+300 is too large for float32"),
    ],
)
def test_bad_options(load, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load("1.0,1e300\n", **options)


CELLS = ["1", "-2", "3.5", "4,5", "1.234", "1 234", '"6"', '"7,5"', '"8', "", " ", "x", "#", "inf"]


@given(
    table=st.lists(st.lists(st.sampled_from(CELLS[:2] * 8 + CELLS), min_size=2, max_size=2)),
    width=st.integers(1, 2),
    delimiter=st.sampled_from([",", ";", "\t", " "]),
    options=st.sampled_from([{}, {"fill_value": 0}, {"usecols": [1]}, {"decimal": ","}]),
)
def test_the_fast_parser_agrees_with_the_careful_one(load, table, width, delimiter, options):
    def outcome():
        try:
            return load("\n".join(delimiter.join(row[:width]) for row in table), **options)
        except ValueError as error:
            return str(error)

    fast = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk.RowReader, "_read_in_bulk", lambda *_: None)
        assert outcome() == fast


@pytest.mark.parametrize("options", [{"sep": ","}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
def test_what_pandas_writes(load, options):
    pd = pytest.importorskip("pandas")
    named = pd.DataFrame(TABLE, columns=["a", "b", "c"])
    assert load(named.to_csv(index=False, **options)) == (TABLE, "line 1")
    for frame, index in [(named, True), (pd.DataFrame(TABLE), True), (pd.DataFrame(TABLE), False)]:
        content = frame.to_csv(index=index, **options)
        with pytest.raises(ValueError, match="line 1") as error:
            load(content)
        keywords = re.search(r"skiprows=1(, usecols=range\(1, 4\))?", str(error.value))[0]
        assert load(content, **eval(f"dict({keywords})")) == (TABLE, "")


# .npy


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", "i1", ">u8", "?"])
@pytest.mark.parametrize("order", "CF")
def test_npy_of_any_real_dtype(load, dtype, order):
    values = [[1, 0, 1], [1, 1, 0]]
    assert load(npy_bytes(np.array(values, dtype, order=order)), ".npy") == (values, "")


def test_npy_never_unpickles(load, tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    for content in (npy_bytes(np.array([Touches()])), pickle.dumps(Touches())):
        with pytest.raises(ValueError, match="never loaded"):
            load(content, ".npy")
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"1,2\n3,4\n", r"not a \.npy file"),
        (npy_bytes(np.ones(4))[:-1], "is cut off"),
        (npy_bytes(np.ones(4))[:40], "header is cut off"),
        (npy_bytes(np.ones(4)).replace(b"}", b"("), "damaged"),
        (npy_bytes(np.ones(4)) * 2, "more than one array"),
        (npy_header((2**40, 2**40)), "is cut off"),
        (npy_header((-1, -1)) + bytes(8), r"shape \(-1, -1\)"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "header is cut off"),
        (npy_bytes(np.ones(2, complex)), "complex128"),
        (npy_bytes(np.ones((1,) * 7)), "one to six axes"),
        (npy_bytes(np.float64(1)), "one to six axes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npy(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content, ".npy")


def test_text_options_do_not_apply_to_npy(load):
    with pytest.raises(ValueError, match="usecols= is only for text"):
        load(npy_bytes(np.ones((2, 2))), ".npy", usecols=[0])


@pytest.mark.parametrize("shape", [(2, 3, 2, 4), (2, 1, 3, 2, 1), (2, 2, 1, 3, 2, 2), (2, 0, 1, 3)])
def test_many_axes_come_back_from_every_format(shape, tmp_path):
    M = Matrix.normal(shape[::-1], seed=0).transpose(*range(len(shape))[::-1])
    for name in ("m.npy", "m.csv", "m.tsv", "m.txt"):
        M.save(tmp_path / name)
        assert np.array_equal(Matrix.load(tmp_path / name), M)
    save_matrices(tmp_path / "m.safetensors", {"m": M})
    assert np.array_equal(load_matrices(tmp_path / "m.safetensors")["m"], M)
