"""The files that the commands may replace, and what reaches a terminal."""

import json
import sys
from types import SimpleNamespace

import pytest

from fwmatrix import Matrix
from transformer import TextClassifier, TextGenerator
from transformer.tasks.replies import Delta, Reply

CLEAR, SPELLED = "\x1b[2J", r"\x1b[2J"


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ("-o latin.txt", "not a model"),
        ("-o bert/model.safetensors", "not a model"),
        ("-o new --checkpoint latin.txt", "not a model"),
        ("-o new.gguf", "GGUF"),
        ("-o new.onnx", "ONNX"),
        ("-o new/", "folder"),
        ("-o new --checkpoint job/", "folder"),
        ("-o model", "read-only"),
    ],
)
def test_an_output_is_refused_before_training(refused, folder, published, output, named):
    """Training would have written its progress."""
    published("bert")
    (folder / "model").chmod(0o444)
    assert named in refused(f"train classify rows.csv {output}")


def test_training_replaces_a_model_or_an_empty_file(run, folder, small):
    (folder / "empty").touch()
    for name in "model", "empty":
        assert run(f"train classify rows.csv --epochs 1 -o {name}", *small, "--d-model=8")[0] == 0
        assert "d_model=8" in run(f"info {name}")[1]


@pytest.mark.parametrize("old", ["text,label\ngood,yes\n", "1,2\n3,4\n", "a title\n{row}\n"])
def test_embed_keeps_a_file_of_data(refused, folder, published, old):
    width = json.loads((published("bert") / "config.json").read_text())["hidden_size"]
    (folder / "data.csv").write_text(old.format(row=",".join("1" * width)))
    assert "would be lost" in refused("embed bert rows.csv -o data.csv")


@pytest.mark.parametrize("name", ["vectors.npy", "vectors.csv", "vectors.tsv", "vectors.txt"])
def test_embed_replaces_its_own(run, folder, published, name):
    published("bert")
    for count in 0, 1, 3, 2:
        (folder / "lines").write_text("good film\n" * count)
        assert run(f"embed bert lines -o {name}") == (0, "", "")
        assert Matrix.load(name).shape[0] == count


@pytest.mark.parametrize(
    ("line", "output"),
    [("predict model f.txt", "f.txt"), ("predict model", "f.txt"), ("info model", "model")],
)
def test_answers_are_not_appended_to_an_input(refused, folder, monkeypatch, line, output):
    (folder / "f.txt").write_text("good")
    with open("f.txt") as read, open(output, "a") as appended, monkeypatch.context() as patch:
        patch.setattr("sys.stdin", read)
        patch.setattr("sys.stdout", appended)
        patch.setattr(appended, "write", lambda _: pytest.fail("it feeds on itself"))
        assert "both an input and the output" in refused(line)


@pytest.fixture
def on_terminal(run, monkeypatch):
    def on_terminal(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            return "".join(run(*arguments)[1:])

    return on_terminal


def reply_with(monkeypatch, pieces):
    reply = Reply("".join(pieces))
    reply.finish_reason = "stop"
    stream = SimpleNamespace(deltas=lambda: map(Delta, pieces), reply=reply)
    for method in "chat", "stream":
        monkeypatch.setattr(TextGenerator, method, lambda *_, **__: stream)


@pytest.fixture
def odd(folder):
    """A classifier whose labels hold an escape code and a tab."""
    classifier = TextClassifier(d_model=16, seed=0)
    classifier.fit(["good", "bad"], [f"a{CLEAR}", "b\tc"], verbose=False).save(folder / "odd")
    (folder / "odd.csv").write_text(f"text,label\ngood,a{CLEAR}\nbad,b\tc\n")


def test_labels_are_spelled_out(run, on_terminal, odd):
    assert on_terminal("predict odd odd.csv") == f"a{SPELLED}\nb\\tc\n"
    assert run("predict odd odd.csv")[1] == f"a{CLEAR}\nb\\tc\n"
    assert f"labels: a{SPELLED}, b\\tc\n" in on_terminal("info odd")
    table = on_terminal("evaluate odd odd.csv").splitlines()[:3]
    assert [line.split()[0] for line in table[1:]] == [f"a{SPELLED}", "b\\tc"]
    assert len(set(map(len, table))) == 1


@pytest.mark.parametrize(
    "line",
    [
        f"predict model missing{CLEAR}",
        f"predict model rows.csv --{CLEAR}",
        f"train classify rows.csv --epochs 1 -o new{CLEAR}",
        f"generate qwen2 --prompt a{CLEAR}",
        "chat qwen2 --prompt a",
        "search bert lines.txt good",
        "train translate pairs.tsv -o new --epochs 1 --d-model 16 --held-out 0",
    ],
)
def test_no_escape_code_reaches_the_terminal(on_terminal, folder, published, monkeypatch, line):
    if sys.platform == "win32" and f"new{CLEAR}" in line:
        pytest.skip("no file can have that name")
    published("bert"), published("qwen2")
    (folder / "lines.txt").write_text(f"good{CLEAR}\x9b\n", "utf-8")
    (folder / "pairs.tsv").write_text(f"a b{CLEAR}\tw x\nb a\tx w\n")
    reply_with(monkeypatch, ["\x1b", "[2J"])
    shown = on_terminal(line)
    assert SPELLED in shown and not {"\x1b", "\x9b"} & set(shown)


def test_a_reply_keeps_its_layout_and_its_script(on_terminal, published, monkeypatch):
    published("qwen2")
    reply = "if x:\n\tنمی\u200cدانم\xa0👩\u200d💻"
    reply_with(monkeypatch, reply)
    assert on_terminal("chat qwen2 --prompt a") == f"{reply}\n"
