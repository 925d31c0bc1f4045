"""The one table reader, under Matrix.load, read_labelled and read_pairs."""

import bz2
import gzip
import io
import json
import lzma
import sys

import numpy as np
import pytest

from fwmatrix import Matrix
from transformer import read_labelled, read_pairs

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*skipped line")

READERS = {  # each with a table, and what it gives for it
    "numbers": (
        lambda file, **options: Matrix.load(file, **options).tolist(),
        [["a", "b"], [1.5, 2], [3, -4]],
        [[1.5, 2], [3, -4]],
    ),
    "labelled": (
        read_labelled,
        [["label", "text"], [1, "late, again"], [0, "ok"]],
        (["late, again", "ok"], [1, 0]),
    ),
    "pairs": (
        read_pairs,
        [["target", "source"], ["Sí.", "Yes."], ["Ve.", "Go."]],
        (["Yes.", "Go."], ["Sí.", "Ve."]),
    ),
}


def as_tsv(rows):
    return "".join("\t".join(map(str, row)) + "\r\n" for row in rows).encode()


def as_json_lines(rows):
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    records[1] = dict(reversed(records[1].items()))
    return "\n\n".join(map(json.dumps, records)).encode()


def as_xlsx(rows):
    book, file = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    for row in [["A title"], *rows]:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


FORMATS = {
    "a.dat": as_tsv,
    "a.tsv.gz": lambda rows: gzip.compress(as_tsv(rows)),
    "a.TSV.BZ2": lambda rows: bz2.compress(as_tsv(rows)),
    "a.jsonl.xz": lambda rows: lzma.compress(as_json_lines(rows)),
    "a.txt": as_json_lines,
    "a.xlsx": as_xlsx,
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("kind", READERS)
def test_every_format_by_its_path_or_open(file, kind, name):
    read, rows, expected = READERS[kind]
    path = file(FORMATS[name](rows), name)
    assert read(path) == expected
    with path.open("rb") as stream:
        assert read(stream) == expected
        assert not stream.closed


@pytest.mark.parametrize("kind", READERS)
def test_streams(file, kind, monkeypatch):
    read, rows, expected = READERS[kind]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(as_tsv(rows)), "utf-8"))
    with gzip.open(file(gzip.compress(as_tsv(rows)), "a.gz")) as unpacking:
        for stream in (sys.stdin, io.StringIO(as_tsv(rows).decode()), unpacking):
            assert read(stream) == expected


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.gz", gzip.compress(b"1,2\n" * 99, mtime=0)[:-9], r"a\.gz: it is cut off"),
        ("a.bz2", b"1,2\n", "damaged"),
        ("a.xlsx", b"1,2\n", "spreadsheet"),
        ("a.jsonl", b'{"a": 1}\n\n{"a": ', "line 3 is not one JSON object"),
        ("a.jsonl", b'{"a": 1}\n[1]', "line 2 is not one JSON object"),
    ],
)
def test_damage_is_named(file, kind, name, content, message):
    if name == "a.xlsx":
        pytest.importorskip("python_calamine")
    with pytest.raises(ValueError, match=message):
        READERS[kind][0](file(content, name))


@pytest.mark.parametrize("kind", READERS)
def test_an_endless_line_is_refused_at_its_limit(kind):
    class Endless:
        given = 0

        def read(self, size):
            self.given += size
            return b"1" * size

    with pytest.raises(ValueError, match="line 1 is longer than the limit of 50,000,000"):
        READERS[kind][0](stream := Endless())
    assert stream.given < 52_000_000


def test_the_limit_on_a_line_can_be_set(file):
    path = file("1,2\n3,4.125\n")
    assert Matrix.load(path, longest_line=7).shape == (2, 2)
    with pytest.raises(ValueError, match="line 2 is longer"):
        Matrix.load(path, longest_line=6)


def test_matrix_market_and_a_compressed_npy(file):
    header = "%%MatrixMarket matrix coordinate real symmetric\n% note\n2 2 2\n"
    assert Matrix.load(file(header + "1 1 5\n2 1 -1.5", "a.mtx")) == [[5, -1.5], [-1.5, 0]]
    with pytest.raises(ValueError, match="usecols= is only for text"):
        Matrix.load(file(header, "a.mtx"), usecols=[0])
    np.save(stream := io.BytesIO(), np.eye(2))
    assert Matrix.load(file(gzip.compress(stream.getvalue()), "a.npy.gz")) == np.eye(2)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1.5D+00 -2.0d-1\n", {}, [[1.5, -0.2]]),
        ('"rain\n2024",b\n1,2\n', {}, [[1, 2]]),
        ('day,"rain\n(mm)"\n1,2\n3,4', {}, [[1, 2], [3, 4]]),
        ('"rain\r\n(1 mm)"\r\n1\r\n', {}, [[1]]),
        (
            "#1,5,6\n#N/A,7,8\n# a note\nItem #3,9,0\n#4,1,2 # ok\n",
            {"usecols": [1]},
            [[5], [7], [9], [1]],
        ),
        ("id x\n#1 5\n#2 6\n", {"usecols": [-1]}, [[5], [6]]),
    ],
)
def test_numbers(file, content, options, expected):
    assert Matrix.load(file(content), **options).tolist() == expected


@pytest.mark.parametrize(
    ("content", "options", "labels"),
    [
        ("__label__a __label__b so, it is\n__label__a no\n", {}, [["a", "b"], ["a"]]),
        ("__label__a __label__b\tso, it is\n__label__a\tno\n", {}, [["a", "b"], ["a"]]),
        ("__label__2 so, it is\n__label__1 no\n", {}, [2, 1]),
        ("__label__2 so, it is\n__label__1 no\n", {"delimiter": " "}, ["__label__2", "__label__1"]),
        ('text,labels\n"so, it is",b; a\nno,\n', {"label_separator": ";"}, [["b", "a"], []]),
        ('{"text": "so, it is", "labels": [1, 2]}\n{"text": "no", "labels": []}', {}, [[1, 2], []]),
    ],
)
def test_several_labels(file, content, options, labels):
    assert read_labelled(file(content), **options) == (["so, it is", "no"], labels)


@pytest.mark.parametrize(
    "content", ["one, two;'a;b'\nno, yes;'c;b'\n", "'one, two',a;b\n'no, yes',c;b\n"]
)
def test_the_label_separator_is_the_delimiter_only_where_labels_are_quoted(file, content):
    found = read_labelled(file(content.replace("'", '"')), label_separator=";", header=False)
    assert found == (["one, two", "no, yes"], [["a", "b"], ["c", "b"]])
    found = read_labelled(
        file("so it is,a;b\nno it is not,c;b\n"), label_separator=";", header=False
    )
    assert found == (["so it is", "no it is not"], [["a", "b"], ["c", "b"]])


def test_missing_labels_name_their_line(file):
    with pytest.raises(ValueError, match="line 4 has 'nan' in place of a label"):
        read_labelled(file("text,label\na,1.0\nb,0.0\nc,nan\n"))
    with pytest.raises(ValueError, match="line 2 has an empty label"):
        read_labelled(file('{"text": "a", "label": 1}\n{"text": "b", "label": null}'))
    with pytest.raises(ValueError, match="line 4 has '#N/A' in place of a label"):
        read_labelled(file("text,label\na,good\nb,bad\nc,#N/A\n"))


def test_rows_that_run_on_into_unnamed_columns(file):
    content = "v1,v2,,,\n" + "ham,see you,,,\nspam,win now,,,\n" * 3 + "ham,well,so,be it,\n"
    with pytest.raises(ValueError, match=r"line 8 runs on.*extra_cells='join'"):
        read_labelled(file(content))
    assert read_labelled(file(content), extra_cells="ignore")[0][-1] == "well"
    texts, labels = read_labelled(file(content), extra_cells="join")
    assert (texts[-2:], labels[-2:], len(texts)) == (
        ["win now", "well,so,be it"],
        ["spam", "ham"],
        7,
    )
    with pytest.raises(ValueError, match="line 3 has 3 cells"):
        read_labelled(file("text,label,\na b,1,\nc,d,0\ne f,0,\n"))


@pytest.mark.parametrize(
    "content",
    [
        "My pairs\nsource,target\nGo.,Ve.\n",
        "My pairs\n\nEnglish\tSpanish\nGo.\tVe.\n",
        "id,target,source\n1,Ve.,Go.\n",
        '{"translation": {"en": "Go.", "es": "Ve."}}',
    ],
)
def test_headers_of_pairs(file, content):
    assert read_pairs(file(content)) == (["Go."], ["Ve."])


@pytest.mark.parametrize("option", [{"delimiter": ";"}, {"decimal": ",", "thousands": "."}])
def test_a_spreadsheets_numbers_are_not_spelled(file, option):
    path = file(as_xlsx([["a"], [1.234]]), "a.xlsx")
    assert Matrix.load(path) == [[1.234]]
    with pytest.raises(ValueError, match="not for a spreadsheet"):
        Matrix.load(path, **option)
