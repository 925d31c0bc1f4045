"""fwmatrix.tables.read_lines and read_text."""

import gzip
import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fwmatrix.tables import is_table, read_lines, read_text


def lines_of(file, **options):
    return [line for batch in read_lines(file, **options) for line in batch]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", []),
        ("\n", [""]),
        ("\ufeffa\r\n\r\nb", ["a", "", "b"]),
        ("a\rb\nc\x85d\u2028e\rf", ["a\rb", "c\x85d\u2028e\rf"]),
        ("a\r\rb\r", ["a", "", "b"]),
        ("上\n" * 600, ["上"] * 600),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_lines(file, content, expected):
    assert lines_of(file(content)) == lines_of(io.BytesIO(content.encode())) == expected
    assert lines_of(file(gzip.compress(content.encode()), "a.txt.gz")) == expected
    assert lines_of(file(content.encode("utf-16")), encoding="utf-16") == expected


def test_a_files_lines_come_in_full_batches(file):
    assert list(map(len, read_lines(file(("word " * 50 + "\n") * 600)))) == [256, 256, 88]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_pipes_lines_come_without_waiting_for_more(encoding):
    reading, writing = os.pipe()
    with (
        open(reading, "rb") as stream,
        ThreadPoolExecutor(1) as pool,
        open(writing, "wb", 0) as pipe,
    ):
        batches = read_lines(stream, encoding=encoding)
        for sent, expected in [("上\n", "上"), ("b\r\nbeg", "b"), ("un\n", "begun")]:
            pipe.write(sent.encode(encoding))
            assert pool.submit(next, batches).result(timeout=30) == [expected]


def test_lines_that_have_arrived_come_together():
    reading, writing = os.pipe()
    with open(reading, "rb") as stream:
        with open(writing, "wb") as pipe:
            pipe.write(b"a\nb\nc\n")
        assert list(read_lines(stream)) == [["a", "b", "c"]]
        assert not stream.closed


@pytest.mark.parametrize("read", [lines_of, read_text])
@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"a\n" * 9000 + b"\xe9\nb\n", {}, "a.csv: line 9001 is not utf-8 text.*encoding="),
        (b"a\nb\0\n", {}, "line 2 holds a NUL"),
        (b"a\n", {"encoding": "nonsense"}, "encoding='nonsense' is not known"),
    ],
    ids=["bytes", "nul", "name"],
)
def test_faults(file, read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(file(content), **options)


def test_a_whole_text_and_the_names_of_tables(file):
    assert read_text(file(gzip.compress(b"a\r\nb\rc\n"), "a.gz")) == "a\nb\nc\n"
    assert [is_table(name) for name in ("A.CSV.gz", "a.xlsx", "a.txt")] == [True, True, False]
