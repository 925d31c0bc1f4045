"""When two spellings are one class, and what is no label."""

import pytest

from transformer import read_labelled
from transformer.text.labels import known_spellings, usual_spellings

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(file):
    def read(labels, last="so"):
        texts = ["a b"] * (len(labels) - 1) + [last]
        rows = (f"{text};{label}\n" for text, label in zip(texts, labels, strict=True))
        return read_labelled(file("text;label\n" + "".join(rows)))[1]

    return read


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("spam", "Spam"),
        ("café", "cafe\u0301"),
        ("True", "TRUE"),
        ("not spam", "Not_Spam"),
        (">50K", ">50K."),
        ("1.0", "1.00"),
    ],
)
def test_spellings_of_one_class(read, usual, other):
    assert read([other, usual, usual]) == [usual] * 3
    assert usual_spellings([other, usual, usual]) == {usual: usual, other: usual}
    assert known_spellings([other], ["else", usual]) == {other: usual}


def test_whole_numbers_are_one_class_however_they_are_written(read):
    assert read(["1", "1.0", "0.0", "+1", "1,0"]) == [1, 1, 0, 1, 1]


@pytest.mark.parametrize(
    "labels", [["C", "C++", "C#"], ["1", "-1"], ["1.5", "15"], ["+", "-", "."]]
)
def test_classes_that_stay_apart(read, labels):
    assert list(map(str, read(labels * 2))) == labels * 2


@pytest.mark.parametrize("pair", [("a", "A"), ("1", "01"), ("1.1", "1.10"), ("1", "1,000")])
def test_what_may_be_one_class_or_two_is_refused(read, pair):
    with pytest.raises(ValueError, match=r"line 3: .* may be one class or two"):
        read(pair)
    with pytest.raises(ValueError, match="may be one class or two"):
        usual_spellings(pair)


def test_labels_are_matched_to_a_models_classes():
    assert known_spellings(["TRUE", 0], [False, True]) == {"TRUE": True, 0: False}
    assert known_spellings([1, 2.0], ["01", "02"]) == {1: "01", 2: "02"}
    assert known_spellings(["Spam"], ["spam", "Spam"]) == {"Spam": "Spam"}
    assert known_spellings(["HAM", "new"], ["ham"], allow_new=True) == {"HAM": "ham", "new": "new"}
    with pytest.raises(ValueError, match="may be any of the classes"):
        known_spellings(["SPAM"], ["spam", "Spam"])
    with pytest.raises(ValueError, match="'new' is not among the training labels"):
        known_spellings(["ham", "new"], ["ham"])
    with pytest.raises(ValueError, match="'WAHR' is not among the training labels"):
        known_spellings(["WAHR", "FALSCH"], [False, True], allow_new=True)


@pytest.mark.parametrize("mark", ["#N/A", "#NV", "#¡REF!", "NA", "nan", "NULL"])
def test_a_gap_among_words(read, mark):
    with pytest.raises(ValueError, match=f"line 3 has '{mark}' in place of a label"):
        read(["good", mark, "bad"])


def test_a_lone_word_among_numbers(read):
    with pytest.raises(ValueError, match="line 3 has 'l' in place of a label"):
        read([1, "l", 0])


@pytest.mark.parametrize(
    ("labels", "last"),
    [
        ([1, 1, 2], "Total"),
        ([0, 2, 2], "Sum"),
        (["a", "b", 2], "Grand total:"),
        (["a", "b", "Total"], "2"),
        ([0, 1, 0.5], "Average"),
        ([1, 1, 0, 1, 1, 4], "Razem"),
    ],
)
def test_a_last_row_of_totals(read, labels, last):
    with pytest.raises(ValueError, match=f"line {len(labels) + 1} looks like a total"):
        read(labels, last)


def test_rows_that_are_no_totals(read):
    assert read([3, 5, 3], "Average") == [3, 5, 3]
    assert read(["#AI", "none", "#AI"], "Total") == ["#AI", "none", "#AI"]
