"""read_labelled, on files as spreadsheets save them and people type them."""

import csv
import io
import random
from collections import Counter

import pytest

from transformer.text import read_labelled

pytestmark = pytest.mark.filterwarnings("error")

TEXTS = ["Good, très bon", "Bad film", "Dull and long"]
LABELS = [1, 0, 0]
ROWS = '"Good, très bon",1\nBad film,0\nDull and long,0\n'
PLAIN = "text,label\n" + ROWS


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "DATA.CSV"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labelled(path, **options)

    return read


SAME_TABLE = {
    "plain": PLAIN,
    "no header": ROWS,
    "no last newline": PLAIN.rstrip(),
    "byte-order mark": "\ufeff" + PLAIN,
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "semicolons": "text;label\nGood, très bon;1\nBad film;0\nDull and long;0\n",
    "tabs": "Good, très bon\t1\nBad film\t0\nDull and long\t0\n",
    "bars": "1|Good, très bon\n0|Bad film\n0|Dull and long\n",
    "spaces": "1 Good, très bon\n0 Bad film\n0  Dull and long\n",
    "sep line": "sep=:\ntext:label\nGood, très bon:1\nBad film:0\nDull and long:0\n",
    "empty rows": "\n,\n" + PLAIN.replace("\n", "\n\n , \n"),
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "one trailing comma": PLAIN.replace("film,0", "film,0,"),
    "title": "Reviews\n\n" + PLAIN,
    "title in cells": "Reviews, March,\nExported,2024-03-01\n" + PLAIN,
    "header spelling": " Review_Text , LABEL \n" + ROWS,
    "unusual header": "Satz,Note\n" + ROWS,
    "numbered header": "0,1\n" + ROWS,
    "aligned": 'label , text\n1     , "Good, très bon"  \n0     , Bad film\n0, Dull and long\n',
    "index": ',text,label\n0,"Good, très bon",1\n1,Bad film,0\n2,Dull and long,0\n',
    "id": 'row_id,Satz,Note\n7,"Good, très bon",1\n8,Bad film,0\n9,Dull and long,0\n',
    "unnamed text": ",label\n" + ROWS,
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_forms_of_one_table(read, form):
    assert read(SAME_TABLE[form]) == (TEXTS, LABELS)


def test_columns_by_name_or_number(read):
    content = "Tickets\nSubject,Body,Queue\nHi,It broke,support\nBill,Too high,billing\n"
    expected = (["It broke", "Too high"], ["support", "billing"])
    assert read(content, text="body", label=" QUEUE") == expected
    assert read(content, text=1, label=2, header=True) == expected
    assert read(content, label="Queue") == expected
    assert read(content, text="subject", label=2)[0] == ["Hi", "Bill"]


def test_columns_are_told_apart_by_their_contents(read):
    texts = [f"sentence number {n}" for n in range(30)]
    labels = ["very good", "very bad", "so so"] * 10
    content = "".join(f"{n}\t{labels[n]}\t{texts[n]}\n" for n in range(30))
    assert read(content) == (texts, labels)


def test_commas_in_every_text_do_not_hide_the_delimiter(read):
    assert read("Gut, ja;1\nNein, nie;0\n") == (["Gut, ja", "Nein, nie"], [1, 0])
    assert read("Good; yes,1\nNo; never,0\n") == (["Good; yes", "No; never"], [1, 0])


def test_header_settles_a_doubtful_first_row(read):
    content = "so it goes,odd\ngood film,pos\nfine film,pos\n"
    with pytest.raises(ValueError, match=r"line 1.* header=True or header=False"):
        read(content)
    assert read(content, header=False)[1] == ["odd", "pos", "pos"]
    assert read(content, header=True)[1] == ["pos", "pos"]


def test_a_space_as_delimiter_takes_any_label(read):
    assert read("pos so good\nneg bad\npos ok\n", delimiter=" ")[1] == ["pos", "neg", "pos"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_csv_writes_is_read_back(read, delimiter, quoting):
    generator = random.Random(0)
    pieces = ["word", " ", ",", ";", '"', '" ,', "\n", "'", "\x85", "\u2028", "é", "\\"]
    texts = [f"a{''.join(generator.choices(pieces, k=8))}z" for _ in range(300)]
    labels = generator.choices(["spam", "ham"], k=300)
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows([("text", "label"), *zip(texts, labels, strict=True)])
    assert read(file.getvalue()) == (texts, labels)


def test_a_long_cell_is_read_and_the_limit_of_csv_put_back(read):
    limit = csv.field_size_limit()
    text = "word, " * limit + "end"
    assert read(f'text,label\n"{text}",1\n,0\n') == ([text, ""], [1, 0])
    assert csv.field_size_limit() == limit


def test_quotes_are_ordinary_in_tab_separated_text(read):
    texts = ['"Never closed', "a\x85b", '"Yes," he said', '"Whole"']
    assert read("".join(f"{text}\t1\n" for text in texts)) == (texts, [1] * 4)


@pytest.mark.parametrize("delimiter", ",\t")
def test_quoted_settles_stray_quotes_that_pair_up(read, delimiter):
    content = 'text,label\n"Great,1\nbad,0\nsize 5",1\nok,0\n'.replace(",", delimiter)
    with pytest.raises(ValueError, match=r"line 2 opens a quote that runs to line 4.*quoted="):
        read(content)
    assert read(content, quoted=False) == (['"Great', "bad", 'size 5"', "ok"], [1, 0, 1, 0])
    assert read(content, quoted=True)[1] == [1, 0]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["10", "2", "-1"], [10, 2, -1]),
        (["+1", "-1"], [1, -1]),
        (["+1", "1"], [1, 1]),
        (["01", "02"], ["01", "02"]),
        (["1.0", "0.0"], ["1.0", "0.0"]),
        (["1.5", "1_0"], ["1.5", "1_0"]),
        (["none", "mild"], ["none", "mild"]),
    ],
)
def test_label_types(read, written, expected):
    assert read("text,label\n" + "".join(f"a,{label}\n" for label in written))[1] == expected


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_must_be_named(read, encoding):
    content = PLAIN.encode(encoding)
    with pytest.raises(ValueError, match=r"line \d .*encoding="):
        read(content)
    assert read(content, encoding=encoding) == (TEXTS, LABELS)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n \n", {}, "DATA.CSV: the file is empty"),
        ("text,label\n", {}, "no rows below the header on line 1"),
        ("just words\nand more\n", {}, "line 1 has only one cell.*delimiter="),
        ("text,label\na\0,1\n", {}, "line 2 holds a NUL"),
        (PLAIN + '"open,1\nb,0\n', {}, "line 5 opens a quote.*quoted=False"),
        (PLAIN + '"open,1\n"b, c",0\n', {}, "line 5 opens a quote"),
        ('label,text\n0,ok\n1,"a\n0,b, c\n1,d"\n', {}, "line 3 opens a quote that runs to line 5"),
        ('"a ""b"""\t1\n"open\t0\nc\t1\n', {}, "line 2 opens a quote"),
        (PLAIN + "no label\n", {}, "line 5 has 1 cell.* line 1 has 2"),
        ("no label\n" + ROWS, {}, "line 1 has 1 cell"),
        ('sep=,\ntext,label\n"a\nb",1\n\nc,d,0\n', {}, "line 6 has 3 cells.* double quotes"),
        ("label,text,note\n1,a,\n0,b, c,\n1,d,\n", {}, "line 3 has 4 cells"),
        (PLAIN + "a,\n", {}, "line 5 has an empty label"),
        ("a b,\n" + ROWS, {}, "line 1 has an empty label"),
        (PLAIN + "a,NA\n", {}, "line 5 has 'NA' in place of a label"),
        (PLAIN + "a,#REF!\n", {}, "line 5 has '#REF!' in place of a label"),
        ("text,label\n,1\n,0\n", {}, "text column.* is empty"),
        (PLAIN + PLAIN, {}, "line 5 repeats the header"),
        (ROWS + PLAIN, {}, "line 1 looks like data"),
        ("1 a b\n0 c d\nno label here\n1 e f\n", {}, "line 3 does not start with a number"),
        ("Great,NA\n" + ROWS, {}, "line 1.* a header or data"),
        ("review,1\n" + ROWS, {}, "line 1.* a header or data"),
        ("What did you think?,Your mark\n" + ROWS, {"label": 1}, "line 1.* a header or data"),
        ("a b,pos\nc d,neg\ne f,pos\n", {"label": "pos"}, "line 1.* a header or data"),
        (PLAIN, {"text": "body"}, r"no column matches text='body'.*\['text', 'label'\]"),
        (PLAIN, {"label": 2}, "no column matches label=2.* 0 to 1"),
        (PLAIN, {"text": 1, "label": "label"}, "both give column 1"),
        ("a,a,label\nx,y,1\n", {"text": "a"}, "more than one column matches text='a'"),
        ("text,topic,sentiment\na,b,c\n", {}, "holds the label.*'topic', 'sentiment'.* label="),
        ("q,a,label\nx y,z w,1\n", {}, "holds the text;.* text= with"),
        ("id,text\n1,a b\n2,c d\n", {}, "holds the label;"),
        (PLAIN, {"text": "text", "header": False}, "as numbers"),
        (PLAIN, {"delimiter": "::"}, "one character"),
    ],
)
def test_errors_name_the_line_and_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize("options", [{"header": 0}, {"text": 1.0}, {"label": True}])
def test_options_of_the_wrong_type(read, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        read(PLAIN, **options)


@pytest.mark.parametrize("site", ["amazon_cells", "imdb", "yelp"])
def test_uci_sentiment(shared_data, site):
    path = shared_data / "uci-sentiment" / f"{site}_labelled.txt"
    texts, labels = read_labelled(path)
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    assert texts == [line[:-2].strip() for line in lines]
    assert Counter(labels) == {0: 500, 1: 500}


@pytest.mark.parametrize(("name", "count"), [("train", 701), ("dev", 99)])
def test_german_topics(shared_data, name, count):
    path = shared_data / "german-topics" / f"{name}.tsv"
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) == count
    assert read_labelled(path) == ([r["text"].strip() for r in rows], [r["category"] for r in rows])


@pytest.mark.parametrize(("name", "count"), [("train", 6920), ("dev", 872)])
def test_sst2(shared_data, name, count):
    path = shared_data / "sst2" / f"stsa.binary.{name}"
    lines = path.read_text(encoding="utf-8").rstrip("\n").split("\n")
    assert len(lines) == count
    assert read_labelled(path) == ([line[2:] for line in lines], [int(line[0]) for line in lines])
