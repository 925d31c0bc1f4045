"""The lines and the tables that the commands read."""

import bz2
import gzip
import io
import json

import pytest

from fwmatrix import Matrix
from transformer import CrossEncoder, SentenceEncoder, TextClassifier

TABLE = 'id,text\r\n1,"good\r\nfine"\r\n2,\r\n\r\n4,poor\rdull\r\n5,"café, très bon"\r\n'
TEXTS = ["good\nfine", "", "", "poor dull", "café, très bon"]
ANSWERS = 0, "yes\n\n\nno\nsí\n", ""


def pipe(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_a_line_for_each_row_of_a_table(run, folder):
    (folder / "new.csv").write_bytes(TABLE.encode("utf-8-sig"))
    assert run("predict model new.csv") == ANSWERS
    (folder / "new.csv.gz").write_bytes(gzip.compress(TABLE.encode()))
    assert run("predict model new.csv.gz") == ANSWERS
    (folder / "new.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in TEXTS))
    assert run("predict model new.jsonl") == ANSWERS


def test_the_column_is_asked_for_and_makes_any_input_a_table(run, refused, folder, monkeypatch):
    (folder / "new.csv").write_bytes(table := TABLE.replace("text", "said").encode())
    assert "--text" in refused("predict model new.csv")
    assert run("predict model new.csv --text said") == ANSWERS
    pipe(monkeypatch, table)
    assert run("predict model --text 1 --header") == ANSWERS


def test_a_lone_return_adds_no_line(run, folder):
    (folder / "lines.txt").write_bytes(b"good\rfine\npoor\r\n")
    assert run("predict model lines.txt")[1] == "yes\nno\n"


@pytest.mark.parametrize(
    ("name", "blank"),
    [
        ("bert", {"vector": None}),
        ("bert-reranker", {"score": None}),
        ("distilbert", {"label": None, "probabilities": {}}),
        ("xlm-roberta", {"entities": []}),
        ("gpt2", {"continuation": ""}),
        ("t5", {"translation": ""}),
    ],
)
def test_blank_for_blank(run, folder, published, name, blank):
    published(name)
    (folder / "lines.txt").write_text("\nthe cat" + "\tsat" * ("reranker" in name) + "\n \t\n")
    command = f"predict {name} lines.txt" + " --max-new-tokens 3" * (name in ("gpt2", "t5"))
    assert run(command)[1].split("\n")[::2] == ["", ""]
    first, answer, last = map(json.loads, run(command, "--json")[1].splitlines())
    assert first == last == blank and answer.keys() == blank.keys()


def test_compressed_text(run, folder, small):
    (folder / "lines.txt.bz2").write_bytes(bz2.compress(b"good\npoor\n"))
    assert run("predict model lines.txt.bz2") == (0, "yes\nno\n", "")
    (folder / "text.txt").write_bytes(text := b"ab\ncd\n" * 50)
    (folder / "text.txt.gz").write_bytes(gzip.compress(text))
    assert run("train generate text.txt.gz -o writer --epochs 1", *small)[0] == 0
    assert run("evaluate writer text.txt.gz") == run("evaluate writer text.txt")


def test_compressed_conversations_are_not_prose(refused, folder):
    (folder / "talks.jsonl.gz").write_bytes(gzip.compress(b'{"said": "hello"}\n'))
    assert '"messages"' in refused("train generate talks.jsonl.gz -o new")


def test_embed_and_search_read_a_table(run, folder, published):
    encoder = SentenceEncoder.from_pretrained(published("bert"))
    (folder / "new.csv").write_bytes(TABLE.encode())
    assert run("embed bert new.csv -o vectors.npy")[0] == 0
    assert Matrix.load("vectors.npy").tolist() == encoder.encode(TEXTS).tolist()
    assert run("search bert new.csv --top 1", "good fine")[1] == "1.000  line 2: good fine\n"
    assert run("search bert new.csv --top 1", "poor dull")[1] == "1.000  line 6: poor dull\n"


def test_a_reranker_reads_two_columns(run, refused, folder, published, monkeypatch):
    ranker = CrossEncoder.from_pretrained(published("bert-reranker"))
    first, last = ranker.predict([("cat", "the cat sat"), ("good film", "bad")]).tolist()
    (folder / "new.csv").write_bytes(table := b"id,p,q\n1,the cat sat,cat\n,,\n3,bad,good\tfilm\n")
    command = "predict bert-reranker --query q --text p"
    assert run(command, "new.csv")[1] == f"{first}\n\n{last}\n"
    pipe(monkeypatch, table)
    assert run(command)[1] == f"{first}\n\n{last}\n"
    assert "--query and --text" in refused("predict bert-reranker new.csv")
    assert "--query 'x'" in refused("predict bert-reranker new.csv --query x --text p")


def test_an_error_names_the_line_of_the_file(refused, folder, published):
    published("t5")
    (folder / "new.csv").write_text('text\n"the\ncat"\n\n' + "cat " * 600)
    assert "line 5 has" in refused("predict t5 new.csv --max-new-tokens 2")


def test_max_seq_len_cuts(run, folder, published):
    published("distilbert")
    (folder / "lines.txt").write_text("the cat sat good\nthe cat sat bad\n")
    (folder / "words.txt").write_text("good poor dull bad\n")
    assert len({*run("predict distilbert lines.txt --json")[1].splitlines()}) == 2
    assert len({*run("predict distilbert lines.txt --json --max-seq-len 5")[1].splitlines()}) == 1
    assert run("predict model words.txt")[1] == "no\n"
    assert run("predict model words.txt --max-seq-len 1")[1] == "yes\n"


def test_a_sheet_by_name_or_number(run, refused, folder):
    pytest.importorskip("python_calamine")
    book = pytest.importorskip("openpyxl").Workbook()
    for name, rows in ("2023", [["text", "label"], ["good", "yes"]]), ("2024", [[1, 2], [3, 4]]):
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(folder / "years.xlsx")
    for command in "predict model", "evaluate model", "view", "train translate -o new":
        assert "pass --sheet with" in refused(command, "years.xlsx")
    assert run("predict model years.xlsx --sheet 2023")[1] == "yes\n"
    assert "accuracy 1.000" in run("evaluate model years.xlsx --sheet 1")[1]
    assert "3  4" in run("view years.xlsx --sheet 2024")[1]


def test_extra_cells(run, refused, folder):
    (folder / "sms.csv").write_text("label,text,\nyes,good,\nyes,fine,\nno,good,poor dull bad\n")
    assert "--extra-cells 'join'" in refused("evaluate model sms.csv")
    assert "accuracy 1.000" in run("evaluate model sms.csv --extra-cells join")[1]
    assert "accuracy 0.667" in run("evaluate model sms.csv --extra-cells ignore")[1]


def test_advice_can_be_typed(run, refused, folder):
    (folder / "rain.csv").write_text("1,a,2\n3,b,4\n")
    assert "pass --usecols 0,2;" in refused("view rain.csv")
    assert "3  4" in run("view rain.csv --usecols 0,2")[1]


@pytest.mark.parametrize("spelled", [("True", "False"), (True, False)])
def test_evaluate_knows_excels_spelling_of_a_label(run, folder, spelled):
    classifier = TextClassifier(d_model=16, seed=0).fit(["good", "bad"], spelled, verbose=False)
    classifier.save("truth")
    (folder / "excel.csv").write_text("text,label\ngood,TRUE\nbad,FALSE\n")
    assert "accuracy 1.000" in run("evaluate truth excel.csv")[1]
