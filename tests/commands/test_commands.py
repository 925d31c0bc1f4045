"""The `fwmatrix` command, on models that are trained here."""

import json
import os
import re
import subprocess
import sys

import pytest

from transformer.models.seq2seq import Seq2Seq

COMMAND = [sys.executable, "-m", "transformer"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_out_for_each_line_in(run, folder, encoding, ending):
    lines = ["great", "", "dull\x85 bad", "très bon"] * 100
    (folder / "lines.txt").write_bytes(ending.join(lines).encode(encoding))
    expected = ["yes", "", "no", "sí"] * 100
    assert run("predict model lines.txt") == (0, "\n".join([*expected, ""]), "")
    answers = list(map(json.loads, run("predict model --json lines.txt")[1].splitlines()))
    assert [answer["label"] or "" for answer in answers] == expected
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)


def test_evaluate_info_and_going_on(run):
    assert "accuracy 1.000" in run("evaluate model rows.csv")[1]
    assert "labels: no, sí, yes" in run("info model")[1]
    assert "in int4" in run("info model --precision int4")[1]
    assert "instruction set" in run("info")[1]
    status, out, err = run("train classify rows.csv --from model -o more --held-out .3 --minutes 1")
    assert (status, out.splitlines()[0]) == (0, "held-out accuracy: 100.0% of 9 texts")
    assert err.endswith("saved more\n")


def test_a_translator_and_a_generator(run, folder, small):
    (folder / "pairs.tsv").write_text("a b c d\tw x y z\nd c b a\tz y x w\n", "utf-8")
    (folder / "in.txt").write_text("a b c d\n\n" + "a " * 300, "utf-8")
    assert run("train translate pairs.tsv -o pairs --epochs 100", *small) == (0, "", "")
    assert run("evaluate pairs pairs.tsv")[1] == "BLEU 100.0\n"
    assert run("predict pairs in.txt")[2].startswith("error: line 3 has a sentence of over 256")
    (folder / "in.txt").write_text("a b c d\n\n", "utf-8")
    assert run("predict pairs in.txt") == (0, "w x y z\n\n", "")

    (folder / "text.txt").write_text("ab\ncd\n" * 200, "utf-8")
    assert run("train generate text.txt -o text --epochs 60", *small)[0] == 0
    greedy = "--temperature=0", "--max-new-tokens=4"
    assert run("generate text --prompt a", *greedy)[1] == "ab\ncd\n"
    assert run("predict text text.txt", *greedy)[1].count("\n") == 400
    assert float(run("evaluate text text.txt")[1].split()[1]) < 0.5
    assert "no chat template" in run("chat text")[2]


def test_a_translation_that_never_ends(run, refused, folder, small, monkeypatch):
    def endless(self, engine, sources, limits, **_):
        return [[5] * limit for limit in limits]

    monkeypatch.setattr(Seq2Seq, "_generate", endless)
    (folder / "pairs.tsv").write_text("a b c d\tw x y z\nd c b a\tz y x w\n", "utf-8")
    status, out, _ = run("train translate pairs.tsv -o pairs --epochs 1 --held-out .5", *small)
    assert status == 0 and "BLEU" in out and out.endswith("-> (no whole translation)\n")
    (folder / "in.txt").write_text("\n\na b\n", "utf-8")
    assert re.search("did not end.*line 3.*--max-new-tokens", refused("predict pairs in.txt"))
    assert run("predict pairs in.txt --max-new-tokens 2")[0] == 0


def test_view(run, folder):
    (folder / "rain.csv").write_text("1,5;2\n3;4,25\n", "utf-8")
    assert "3.0  4.2" in run("view rain.csv --fmt .1f --delimiter ; --decimal ,")[1]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("predict model latin.txt", "--encoding"),
        ("predict model latin.txt --encoding latin-99", "--encoding"),
        ("predict model latin.txt --beam-size 2", "--beam-size"),
        ("predict model rows.csv --unknown x", "--threshold"),
        ("predict model missing.txt", "missing.txt"),
        ("predict missing.safetensors", "missing.safetensors"),
        ("predict rows.csv", "not a safetensors file"),
        ("predict model --precision int2", "--precision"),
        ("evaluate model latin.txt", "--encoding"),
        ("train classify rows.csv", "-o"),
        ("train classify rows.csv -o ./rows.csv", "another -o"),
        ("train classify rows.csv -o new --checkpoint rows.csv", "another --checkpoint"),
        ("train classify rows.csv -o model --from model", "another -o"),
        ("train classify rows.csv -o nowhere/model", "-o"),
        ("train classify rows.csv -o new --from model --d-model 8", "--d-model"),
        ("train classify rows.csv -o new --lora 4", "--from"),
        ("train classify rows.csv -o new --minutes -1", "--minutes"),
        ("train classify rows.csv -o new --epochs 0", "--epochs"),
        ("train translate rows.csv --header -o new --from model", "Translator"),
        ("embed model rows.csv -o vectors.pdf", "-o"),
        ("search model rows.csv good", "SentenceEncoder"),
        ("transmogrify", "--help"),
    ],
)
def test_a_mistake_gets_one_line(refused, line, named):
    assert named in refused(line)


def test_it_answers_each_line_as_it_comes_and_is_quiet_at_a_closed_pipe(folder):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(
        [*COMMAND, "predict", folder / "model"], env=environment, **pipes
    ) as child:
        child.stdin.write("très bon\n".encode())
        child.stdin.flush()
        assert child.stdout.readline().decode().strip() == "sí"
        child.stdout.close()
        child.stdin.write(b"great\n")
        child.stdin.close()
        assert child.stderr.read() == b""


def test_the_prompt():
    typed = "A = Matrix([[2, 0], [0, 4]])\nA.inv()[1, 1]\n"
    assert subprocess.run(COMMAND, input=typed, capture_output=True, text=True).stdout == "0.25\n"


def test_the_prompt_shows_a_mistake_as_one_line():
    typed = [
        "A = Matrix(np.ones((2, 2)))", "A.inv()", "A.trac()", "Matirx", "A[0 1]",
        "try: {}[0]\nexcept KeyError: 1 / 0\n", "print(cos(pi))",
    ]  # fmt: skip
    run = subprocess.run(COMMAND, input="\n".join([*typed, ""]), capture_output=True, text=True)
    singular, attribute, name, syntax, chained = run.stderr.strip().splitlines()
    assert "singular" in singular
    assert attribute.endswith("Did you mean: 'trace'?") and name.endswith("Did you mean: 'Matrix'?")
    assert syntax.startswith("SyntaxError: ") and chained.startswith("ZeroDivisionError: ")
    assert run.stdout == "-1.0\n"
