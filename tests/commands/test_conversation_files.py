"""Every command knows conversations by their content, in a file or on standard input."""

import io
import json

import pytest

import transformer

TALKS = [
    [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]
    for ask, answer in [("cat", "dog"), ("good", "bad")]
]
ALPACA = json.dumps(
    [{"instruction": a["content"], "output": b["content"]} for a, b in TALKS], indent=1
)
SHARED = "\n".join(
    json.dumps({"conversations": [{"from": m["role"], "value": m["content"]} for m in talk]})
    for talk in TALKS
)


@pytest.fixture
def give(folder, monkeypatch):
    def give(name, text):
        (folder / name).write_text(text)
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))

    return give


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", ALPACA), ("-", ALPACA), ("a.txt", SHARED)], ids=range(3)
)
def test_they_are_read_alike(run, folder, published, give, name, text):
    llm = transformer.TextGenerator.from_pretrained(published("llama"), seed=0, verbose=False)
    give(name, text)
    expected = f"loss {llm.loss(TALKS):.4f} nats a token of the assistant's\n"
    assert run(f"evaluate llama {name}") == (0, expected, "")
    give(name, text)
    status, out, _ = run(f"predict llama {name} --json --max-new-tokens 5")
    replies = [json.loads(line)["reply"] for line in out.splitlines()]
    assert (status, replies) == (0, llm.chat(["cat", "good"], 5))
    give(name, text)
    assert run(f"train generate {name} --from llama -o new --epochs 2 --seed 0 --quiet")[0] == 0
    assert transformer.load(folder / "new").loss(TALKS) == llm.fit(TALKS, epochs=2).loss(TALKS)


@pytest.mark.parametrize(
    ("line", "text", "message"),
    [
        ("train generate - -o new", SHARED, "need a model with a chat template"),
        ("evaluate llama -", SHARED[:-5], "line 2 is not one JSON"),
        ("chat llama", SHARED, "predict replies"),
    ],
    ids=range(3),
)
def test_they_are_never_prose(refused, published, give, line, text, message):
    published("llama")
    give("-", text)
    assert message in refused(line)
