"""read_texts gives one text for each row."""

import pytest

from transformer import read_texts

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('id,text\n1,"a, b\nc"\n\n3,\n4,d; e\n', {}),
        ('Tickets\n\nid;Body;x\r\n1;"a, b\r\nc";\r\n;;\r\n3;;7\r\n4;"d; e";8', {}),
        ('text\n"a, b\nc"\n\n""\nd; e\n', {}),
        ('Satz\r"a, b\nc"\r\r\rd; e\r', {"text": "satz"}),
        ('n,Satz\n1,"a, b\nc"\n\n3,\n4,d;\re\n', {"text": 1, "header": True}),
        ('"a, b\nc",\n\n,3\nd; e,4\n', {"text": 0, "header": False}),
        ('{"text": "a, b\\nc"}\n{}\n{"text": null}\n{"text": "d; e"}\n', {}),
        ('{"text": "a, b\\nc"}\n\n{"text": ""}\n{"text": "d; e"}\n', {}),
    ],
)
def test_blanks_and_wrapped_cells_keep_their_places(file, content, options):
    assert read_texts(file(content), **options) == ["a, b\nc", "", "", "d; e"]


def test_one_column_is_not_split_and_a_header_alone_has_no_rows(file):
    assert read_texts(file("text\nyes, it is\n1 or 2, no\n")) == ["yes, it is", "1 or 2, no"]
    assert read_texts(file("id,text\n")) == []


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Satz\nso it is\n", {}, "whether line 1.* is a header or data; pass text="),
        ("body,message\na,b\n", {}, "which column holds the text"),
        ("a,b\nc,d\n", {"text": "e"}, "no column matches text='e'"),
        ("id,text\n1,a, b\n2,c\n", {}, "line 2 has 3 cells"),
        ('id,text\n1,"a\n2,b\n3,c"\n', {}, "line 2 opens a quote"),
    ],
)
def test_what_would_shift_a_row_is_refused(file, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_texts(file(content), **options)
