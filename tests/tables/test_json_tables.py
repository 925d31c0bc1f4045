"""JSON lines and whole JSON files, as tables."""

import json

import pytest

from fwmatrix import Matrix
from transformer import read_labelled, read_pairs

pytestmark = pytest.mark.filterwarnings("error")
RECORDS = [{"text": "so, good", "label": 1}, {"text": "bad", "label": 0}]


def test_every_nested_column_is_read_in_order(file):
    path = file('{"a":{"x":1,"y":2},"b":{"x":3,"y":4},"c":{"d":{"e":5}}}', "a.jsonl")
    assert Matrix.load(path) == [[1, 2, 3, 4, 5]]
    assert Matrix.load(file('{"a":{"x":1,"y":2},"b":{"x":3,"y":4}}', "a.jsonl")) == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"source": {"en": "Go."}, "target": {"es": "Ve."}}, {}),
        ({"target": {"text": "Ve."}, "source": {"text": "Go."}}, {}),
        ({"t": {"es": "Ve.", "en": "Go."}}, {"source": "en", "target": "es"}),
        ({"b": {"x": "Ve."}, "a": {"x": "Go."}}, {"source": "a.x", "target": "b.x"}),
    ],
)
def test_nested_pairs(file, record, options):
    assert read_pairs(file(json.dumps(record), "a.jsonl"), **options) == (["Go."], ["Ve."])


def test_a_last_part_serves_only_if_it_is_unique(file):
    path = file('{"a": {"text": "x"}, "b": {"text": "y"}, "meta": {"label": 1}}', "a.jsonl")
    assert read_labelled(path, text="b.text") == (["y"], [1])
    with pytest.raises(ValueError, match="more than one column matches text='text'"):
        read_labelled(path, text="text")


@pytest.mark.parametrize("name", ["a.json", "a.txt"])
@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_of_records(file, name, indent):
    def saved(value):
        return file(json.dumps(value, indent=indent), name)

    assert read_labelled(saved(RECORDS)) == (["so, good", "bad"], [1, 0])
    assert read_pairs(saved([["Go.", "Ve."], ["Hi.", "Hola."]]))[1] == ["Ve.", "Hola."]
    assert Matrix.load(saved([[1, 2.5], [3, 4]])) == [[1, 2.5], [3, 4]]


@pytest.mark.parametrize("read", [Matrix.load, read_labelled, read_pairs])
@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ('{"a":{"0":1,"1":2},"b":{"0":3,"1":4}}', "a.txt", "JSON .*orient='records'"),
        ('{"0":{"a":1,"b":2},"1":{"a":3,"b":4}}', "a.txt", "JSON .*orient='records'"),
        ('{"a":{"r":1,"s":2},"b":{"r":3,"s":4}}', "a.json", "JSON .*orient='records'"),
        ('{"a": 1, "a": 2}', "a.jsonl", "the key 'a' twice"),
        ('{"a": {"b": 1}, "a.b": 2}', "a.jsonl", "the key 'a.b' twice"),
        ('[{"a": 1}, ', "a.json", "line 1 is not one JSON"),
        ("[" * 100_000, "a.json", "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_other_json_is_refused_as_json(file, read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(file(content, name))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ('{"label": 1}', "line 2 has no text"),
        ("{}", "line 2 has no text"),
        ('{"text": null, "label": 1}', "line 2 has no text"),
        ('{"text": NaN, "label": 1}', "line 2 has no text"),
        ('{"text": ["a"], "label": 1}', "line 2 has a list in place of its text"),
        ('{"text": "a", "label": [{"b": 1}]}', "line 2 has labels that are neither"),
    ],
)
def test_no_text_or_label_is_invented(file, record, message):
    with pytest.raises(ValueError, match=message):
        read_labelled(file(f"{json.dumps(RECORDS[0])}\n{record}", "a.jsonl"))


@pytest.mark.parametrize("first", ['"x", "b": "y"', 'null, "b": null', '"# c", "b": 1', "1e999"])
def test_no_record_of_numbers_is_skipped(file, first):
    with pytest.raises(ValueError, match="line 1, column 1"):
        Matrix.load(file(f'{{"a": {first}}}\n{{"a": 1, "b": 2}}', "a.jsonl"))
