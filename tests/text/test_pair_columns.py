"""read_pairs takes the right two columns and rows, or asks."""

import pytest

from transformer import read_pairs

pytestmark = pytest.mark.filterwarnings("error")
ROWS, TURNED = "Go on.,Weiter.\nI see.,Ach so.\n", "Weiter.,Go on.\nAch so.,I see.\n"
PAIRS = ["Go on.", "I see."], ["Weiter.", "Ach so."]


@pytest.mark.parametrize(
    "content",
    [
        "target_text,source_text\n" + TURNED,
        "Translation,Czech\n" + TURNED,
        "target (de),source (en)\n" + TURNED,
        "en-US,de-DE\n" + ROWS,
        "eng_Latn,deu_Latn\n" + ROWS,
        "English,German,notes\n" + ROWS.replace("\n", ",a note\n"),
        ROWS.replace("\n", ",0.9\n"),
    ],
)
def test_columns_that_leave_no_doubt(file, content):
    header = True if "Czech" in content or "(" in content else None
    assert read_pairs(file(content), header=header) == PAIRS


@pytest.mark.parametrize(
    "header", ["English,Czech", "Welsh,Basque", "question,answer", "cs,sk", "Czech text,Welsh text"]
)
def test_a_first_row_that_may_be_a_header(file, header):
    with pytest.raises(ValueError, match=r"whether line 1.*header=True or header=False"):
        read_pairs(file(f"{header}\n{ROWS}"))
    assert read_pairs(file(f"{header}\n{ROWS}"), header=True) == PAIRS


def test_a_list_of_words(file):
    assert read_pairs(file("cat,Katze\ndog,Hund\n")) == (["cat", "dog"], ["Katze", "Hund"])
    with pytest.raises(ValueError, match="header or a pair"):
        read_pairs(file("Welsh,Basque\ncath,katu\nci,txakur\n"))


@pytest.mark.parametrize("header", ["id,English,German\n", "key,a,b\n", ""])
@pytest.mark.parametrize("ids", [("A1", "A2"), ("greeting", "reply")])
def test_a_first_column_that_is_no_side(file, header, ids):
    path = file(header + "".join(map("{},{}\n".format, ids, ROWS.splitlines())))
    for has_header in (None, bool(header)):
        with pytest.raises(ValueError, match="source= and target="):
            read_pairs(path, header=has_header)
    assert read_pairs(path, source=1, target=2, header=bool(header)) == PAIRS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"English,German\n{ROWS}" * 2, "line 4 repeats the header"),
        (f"\ufeffen,de\n{ROWS}" * 2, "line 4 repeats the header"),
        (ROWS + "Why?,#N/A\n", "line 3 has '#N/A' in place of its target"),
        (ROWS + "original,translation\nYes.,Ja.\n", "line 1 looks like a pair, but is above"),
        ("src,source_text,target\na,b,c\n", "several columns may hold the source"),
    ],
)
def test_rows_that_are_no_pairs_or_would_be_lost(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_pairs(file(content))
